// Runs a model in segments, so that only one segment's weights are loaded at a time: all samples
// pass through one segment before the next is loaded, and a checkpoint stores the values between
// the two. A model within the weight budget is a single segment, and needs no checkpoint.
//
// The caller chooses the cuts, and repeats segment_runner_load, segment_runner_run for each sample,
// and segment_runner_advance. model_runner.h and probe_runner.h do so for the common cases.
// Functions return false or 0 after `fail`.
#pragma once

#include "runtime/execute/array_store.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/partition.h"

// A model to run, and its inputs. The pointers are borrowed.
typedef struct RunPlan {
    const Model *model; // legalized (see legalize.h), with inferred types
    Segmentation segmentation;
    ExecutorOptions options;
    Samples *samples;     // with --carry, the model is a single segment
    const Arrays *inputs; // of each sample, if `samples` is nullptr
    size_t input_count;
} RunPlan;

// The values that are live before one node, for each selected sample.
typedef struct Checkpoint {
    size_t node_index;
    Values live_values;
    Arena *arena;
    ArrayStore *store;
} Checkpoint;

typedef struct SegmentOptions {
    size_t end;           // node index
    bool is_final;        // no later node will run, so the segment writes no checkpoint
    bool returns_outputs; // those of the model's outputs that the segment contains
    ProbeSet probes;      // those outside the segment are ignored
    bool probes_inputs;   // the probes also see the values that are computed before the segment
    bool overlap;         // see ExecutorOptions; applies only to a whole model
    const char *profile_prefix; // see ExecutorOptions
} SegmentOptions;

typedef struct LoadedSegment {
    Arena *arena;
    Segment range;
    ProbeSet probes;
    Vec(size_t) probe_indices; // of the values of `probes` that this segment observes
    Executor *executor;        // nullptr if the segment has neither an output nor a probe
    Strings input_names;
    Checkpoint next_checkpoint;

    Arena *run_arena;    // of the last run
    size_t sample_index; // of the current run, or of the first in the current batch
    size_t next_index;   // of the sample at which `executor` is started; SIZE_MAX if it is not
} LoadedSegment;

// Callers may read the fields.
typedef struct SegmentRunner {
    RunPlan plan;
    Arena *arena;
    Partition partition;
    size_t sample_count;                 // of the plan
    size_t first_sample, selected_count; // the selected samples
    Checkpoint checkpoint, saved_checkpoint;
    LoadedSegment *segment; // nullptr unless one is loaded
} SegmentRunner;

// The runner is at node 0, with every sample selected. It is valid until `arena` is freed.
SegmentRunner *segment_runner_new(RunPlan plan, Arena *arena);
// Returns to node 0, and selects `count` samples from index `first`.
void segment_runner_restart(SegmentRunner *runner, size_t first, size_t count);

// Returns the end of the segment that starts at the checkpoint; see partition_find_cut.
size_t segment_runner_find_cut(const SegmentRunner *runner);
// Whether the model has more than one segment.
bool segment_runner_is_segmented(const SegmentRunner *runner);

// Loads the nodes from the checkpoint on. No other segment may be loaded.
bool segment_runner_load(SegmentRunner *runner, SegmentOptions options);
// Runs the loaded segment on a selected sample. `outputs` is valid until the next run.
bool segment_runner_run(SegmentRunner *runner, size_t sample_index, Arrays *outputs);
// Runs up to `max_count` samples from `sample_index` for the probes, and returns their count.
size_t segment_runner_run_batch(SegmentRunner *runner, size_t sample_index, size_t max_count);
// Releases the loaded segment, if there is one. The checkpoint stays at its start.
void segment_runner_unload(SegmentRunner *runner);
// Releases the loaded segment, which has run every selected sample. Unless the segment is final,
// the checkpoint moves to its end. Returns whether nodes remain to be run.
bool segment_runner_advance(SegmentRunner *runner);

// Keeps the current checkpoint, until segment_runner_restore_checkpoint returns to it.
void segment_runner_save_checkpoint(SegmentRunner *runner);
void segment_runner_restore_checkpoint(SegmentRunner *runner);

// Creates a store with the memory budget of a checkpoint, for `value_count` arrays of each selected
// sample. segment_runner_get_key gives its keys.
ArrayStore *segment_runner_create_store(const SegmentRunner *runner, size_t value_count,
                                        Arena *arena);
size_t segment_runner_get_key(const SegmentRunner *runner, size_t value_index, size_t sample_index);
