// Running a model on samples. Calibration, weight rounding, evaluation and rule tests all use this,
// and no other code uses runtime/backend. Functions return false, nullptr or 0 after `fail`.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/support/parallel.h"

typedef struct Executor Executor;

typedef struct ExecutorOptions {
    bool optimize;              // enable the runtime's graph optimizer
    bool rounds_float16;        // round every f16 tensor to f16, as hardware with f16 kernels does
    bool overlap;               // executor_run_batch may run two samples at once; not with --carry
    bool is_single_threaded;    // runs on the calling thread only
    const char *profile_prefix; // for profile.c; otherwise nullptr
    bool frees_activations;     // slower, but holds no memory for activations between runs
} ExecutorOptions;

// Loads a finalized model that the host can run (see legalize.h). The model may be changed or freed
// afterwards. The executor is valid until `arena` is freed.
Executor *executor_new(const Model *model, Arena *arena, ExecutorOptions options);

// One computed tensor of a probed value. It is valid only during the callback.
typedef struct ProbeEvent {
    size_t value_index;  // in ProbeSet.values
    size_t run_index;    // index of the sample in its batch; 0 outside executor_run_batch
    size_t sample_index; // set only by a SegmentRunner
    const Array *array;
    const Workers *workers;
} ProbeEvent;

typedef struct ProbeSet {
    Values values; // in execution order, in any subgraph; those that are not tensors are ignored
    // Concurrent runs may call this in parallel. It runs inside the runtime, and so must not use an
    // arena.
    void (*callback)(void *user, const ProbeEvent *event);
    void *user;
} ProbeSet;

// Like executor_new, but adds the probes to `model` and finalizes it. The model may then only be
// freed.
Executor *executor_new_with_probes(Model *model, Arena *arena, ProbeSet probes,
                                   ExecutorOptions options);

// Runs the model on the named `inputs`. Stores every output of the main graph in `outputs`,
// allocated in `arena`, which must not outlive the executor.
bool executor_run(Executor *executor, Arena *arena, Arrays inputs, Arrays *outputs);

// Makes the functions below run `samples` in order. With --carry, each run feeds its state outputs
// to the next, and the samples that a slice or selection omits are run too, without probes.
bool executor_start(Executor *executor, Samples *samples);
// Runs the next sample. `outputs` is valid until the next call.
bool executor_run_next(Executor *executor, Arrays *outputs);
// Runs up to `max_count` samples for the probes, and returns their count.
size_t executor_run_batch(Executor *executor, size_t max_count);
// Runs the inputs of the last executor_run or executor_run_next again, which must still be valid,
// and discards the outputs.
bool executor_repeat_run(Executor *executor);
// Returns the calling thread's CPU time in the last run, except for executor_run_batch.
double executor_get_seconds(const Executor *executor);

// Whether `rounds_float16` changes how `model` is run, and so makes it slower.
bool has_float16_activations(const Model *model);
