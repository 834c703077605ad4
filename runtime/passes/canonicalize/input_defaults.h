// Graph inputs that have an initializer. From IR version 4 on, the initializer is a default value
// that the caller may override, but some exporters also list every weight as an input.
#pragma once

#include "runtime/engine/engine.h"

// Classifies each such input of the engine's model, by the options of
// rules/config/input_defaults.qrule. A weight becomes a plain initializer; any other input gets a
// `default_value`. Does nothing unless the rules declare `weight_operands`. False after `fail`.
bool resolve_input_defaults(Engine *engine);

// Makes each input of `target` overridable that is overridable in `source`.
void copy_input_defaults(const Model *source, Model *target);
