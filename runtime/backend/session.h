// Running models on ONNX Runtime, which is loaded on first use (see ort_library.h). Only
// runtime/execute uses this directory.
#pragma once

#include "runtime/ir/graph.h"
#include "runtime/tensor/array.h"

typedef struct Session Session;

typedef struct SessionOptions {
    bool optimize;               // the runtime's graph optimizer, at its highest level
    const struct Probes *probes; // see probe.h; or nullptr
    bool overlap;                // session_run_each uses two concurrent runs, given two threads
    bool rounds_float16;         // at every f16 tensor; see float16_barrier.h
    bool is_single_threaded;     // ignores the context's thread count
    const char *profile_prefix;  // of the path of a profile, written on release; or nullptr
    bool frees_activations;      // at once, instead of keeping their memory for the next run
} SessionOptions;

// Loads a finished model, which may be changed or freed afterwards. The session uses the context's
// thread count, and is valid until `arena` is freed. nullptr after `fail`.
Session *session_open(const Model *model, Arena *arena, SessionOptions options);

// Writes the graph that the runtime would execute for the finished `model` to temporary files,
// which are removed with `arena`, and returns the model's path. With `fuses_signed_activations`,
// the optimizer treats s8 activations as on Arm, and otherwise as on x86. nullptr after `fail`.
const char *session_save_optimized_model(const Model *model, Arena *arena,
                                         bool fuses_signed_activations);

// Runs the model on the named `inputs`. Stores every output of the main graph, in order, in
// `outputs`, allocated in `arena`, which must not outlive the session's arena. array.h describes
// the outputs that are not numeric tensors.
bool session_run(Session *session, Arena *arena, Arrays inputs, Arrays *outputs);

// Sets whether subsequent runs call the probes (initially true). Returns the previous setting.
bool session_enable_probes(Session *session, bool enable);

// The maximum number of concurrent runs.
size_t session_get_max_concurrent_runs(const Session *session);

// Runs the model on each of `count` input sets to invoke its probes, and discards the outputs.
// After `fail`, `failed_index` is the index of the first failed run.
bool session_run_each(Session *session, Arena *arena, const Arrays *inputs, size_t count,
                      size_t *failed_index);
// In a probe callback, the index of the calling run in session_run_each; 0 under session_run.
size_t session_get_run_index();
