// Computes the outputs of a model, one sample at a time, with one segment loaded at a time.
//
// A chunk of samples first passes through all segments but the last. Each sample then runs the last
// segment when its outputs are requested, so that large outputs, such as logits, are never stored.
#pragma once

#include "runtime/execute/segment_runner.h"

typedef struct ModelRunner ModelRunner;

// `task` is for progress reports, or nullptr. The runner is valid until `arena` is freed.
ModelRunner *model_runner_new(RunPlan plan, const char *task, Arena *arena);
bool model_runner_is_segmented(const ModelRunner *runner);

// Loads the model for sample `index`, unless it is loaded. False after `fail`.
bool model_runner_load(ModelRunner *runner, size_t index);
// Loads the model if necessary, and stores its outputs for sample `index`, in order, in `outputs`,
// which is valid until the next call. Sequential access is fastest. False after `fail`.
bool model_runner_run(ModelRunner *runner, size_t index, Arrays *outputs);
// Whether the last failure was that the runtime could not load a segment.
bool model_runner_has_load_error(const ModelRunner *runner);

// Releases the session. The results of the earlier segments for the current chunk are kept.
void model_runner_unload(ModelRunner *runner);
