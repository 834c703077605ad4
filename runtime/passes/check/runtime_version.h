// The oldest release of ONNX Runtime that loads a model. The rules supply all facts, through the
// hooks that the options `runtime_format_hook` and `runtime_node_hook` name.
#pragma once

#include "runtime/engine/engine.h"

typedef struct RuntimeVersion {
    const char *release; // such as "1.23"; nullptr if the rules name no hook
    const char *cause;   // the IR version, opset or node that requires `release`; safe to print
} RuntimeVersion;

// `ir_version` is that of the file that holds the engine's model. False after `fail`.
bool find_runtime_version(Engine *engine, int ir_version, RuntimeVersion *version);
