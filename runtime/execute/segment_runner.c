#include "runtime/execute/segment_runner.h"

#include <math.h>

enum { STORE_MEMORY_BUDGET = 32 << 20 };

SegmentRunner *segment_runner_new(RunPlan plan, Arena *arena) {
    // The state of --carry passes through the whole model between two samples.
    if (plan.samples && samples_are_stateful(plan.samples))
        plan.segmentation.weight_budget = INFINITY;
    size_t sample_count = plan.samples ? samples_get_count(plan.samples) : plan.input_count;
    return BOX(arena, SegmentRunner, .plan = plan, .arena = arena,
               .partition =
                   partition_model(plan.model, arena, plan.segmentation, plan.options.optimize),
               .sample_count = sample_count, .selected_count = sample_count);
}

size_t segment_runner_find_cut(const SegmentRunner *runner) {
    return partition_find_cut(&runner->partition, runner->checkpoint.node_index,
                              runner->partition.nodes.count);
}

bool segment_runner_is_segmented(const SegmentRunner *runner) {
    size_t node_count = runner->partition.nodes.count;
    return partition_find_cut(&runner->partition, 0, node_count) < node_count;
}

// Checkpoints -------------------------------------------------------------------------------------

ArrayStore *segment_runner_create_store(const SegmentRunner *runner, size_t value_count,
                                        Arena *arena) {
    return array_store_new(runner->plan.model->context, arena, value_count * runner->selected_count,
                           STORE_MEMORY_BUDGET);
}

size_t segment_runner_get_key(const SegmentRunner *runner, size_t value_index,
                              size_t sample_index) {
    return value_index * runner->selected_count + (sample_index - runner->first_sample);
}

static Checkpoint create_checkpoint(const SegmentRunner *runner, size_t node_index) {
    Arena *arena = arena_new(runner->arena);
    Values live_values = partition_get_live_values(&runner->partition, node_index, arena);
    return (Checkpoint){.node_index = node_index,
                        .live_values = live_values,
                        .arena = arena,
                        .store = segment_runner_create_store(runner, live_values.count, arena)};
}

static void replace_checkpoint(SegmentRunner *runner, Checkpoint checkpoint) {
    if (runner->checkpoint.arena != runner->saved_checkpoint.arena)
        arena_free(runner->checkpoint.arena);
    runner->checkpoint = checkpoint;
}

void segment_runner_save_checkpoint(SegmentRunner *runner) {
    runner->saved_checkpoint = runner->checkpoint;
}

void segment_runner_restore_checkpoint(SegmentRunner *runner) {
    replace_checkpoint(runner, runner->saved_checkpoint);
    runner->saved_checkpoint = (Checkpoint){};
}

void segment_runner_restart(SegmentRunner *runner, size_t first, size_t count) {
    segment_runner_unload(runner);
    replace_checkpoint(runner, (Checkpoint){});
    runner->first_sample = first;
    runner->selected_count = count;
}

static bool read_checkpoint(const SegmentRunner *runner, size_t sample_index, Arena *arena,
                            Arrays *arrays) {
    Values values = runner->checkpoint.live_values;
    for (size_t i = 0; i < values.count; i++) {
        Array array;
        if (!array_store_get(runner->checkpoint.store,
                             segment_runner_get_key(runner, i, sample_index), arena, &array))
            return false;
        array.name = values.items[i]->name;
        PUSH(arena, *arrays, array);
    }
    return true;
}

static void write_next_checkpoint(const SegmentRunner *runner, size_t sample_index,
                                  Arrays live_arrays, Arrays outputs) {
    const Checkpoint *checkpoint = &runner->segment->next_checkpoint;
    for (size_t i = 0; i < checkpoint->live_values.count; i++) {
        const char *name = checkpoint->live_values.items[i]->name;
        const Array *output = arrays_find(outputs, name);
        array_store_put(checkpoint->store, segment_runner_get_key(runner, i, sample_index),
                        output ? output : arrays_find(live_arrays, name));
    }
}

// Loading -----------------------------------------------------------------------------------------

// Removes from the declaration of `input` whatever `shape` contradicts.
static void relax_declared_shape(Model *model, Value *input, Shape shape) {
    if (input->type.rank != shape.rank) input->type.rank = UNKNOWN_RANK;
    for (int axis = 0; axis < input->type.rank; axis++) {
        if (input->dims[axis] < 0 || input->dims[axis] == shape.dims[axis]) continue;
        int64_t *dims =
            arena_copy(model->arena, input->dims, (size_t)shape.rank * sizeof *input->dims);
        dims[axis] = -1;
        input->dims = dims;
    }
}

// The runtime tolerates a wrong declared shape of an inner value, but not that of an input.
static void relax_live_inputs(const SegmentRunner *runner, Model *model) {
    Values values = runner->checkpoint.live_values;
    EACH (input, model->graph->inputs) {
        size_t index = 0;
        while (index < values.count && !string_equal(values.items[index]->name, input->name))
            index++;
        for (size_t i = 0; index < values.count && i < runner->selected_count; i++) {
            size_t key = segment_runner_get_key(runner, index, runner->first_sample + i);
            relax_declared_shape(model, input,
                                 array_store_get_shape(runner->checkpoint.store, key));
        }
    }
}

static void forward_probe(void *user, const ProbeEvent *event) {
    const LoadedSegment *segment = user;
    ProbeEvent translated = *event;
    translated.value_index = segment->probe_indices.items[event->value_index];
    translated.sample_index = segment->sample_index + event->run_index;
    segment->probes.callback(segment->probes.user, &translated);
}

static Values select_probed_values(const Partition *partition, LoadedSegment *segment,
                                   bool probes_inputs) {
    Values all = segment->probes.values, probed = {};
    Segment range = {.first = probes_inputs ? 0 : segment->range.first, .end = segment->range.end};
    for (size_t i = 0; i < all.count; i++) {
        if (!segment_contains(partition, range, all.items[i])) continue;
        PUSH(segment->arena, probed, all.items[i]);
        PUSH(segment->arena, segment->probe_indices, i);
    }
    return probed;
}

// Whether the executor reads the samples itself, as --carry and concurrent runs require.
static bool runs_whole_samples(const SegmentRunner *runner) {
    return runner->plan.samples && runner->segment->executor &&
           segment_is_whole_model(&runner->partition, runner->segment->range);
}

static bool load_executor(const SegmentRunner *runner, SegmentOptions options, Values outputs,
                          Values probed) {
    LoadedSegment *segment = runner->segment;
    Model *model = extract_segment(&runner->partition, segment->range, outputs, probed);
    relax_live_inputs(runner, model);
    model_finalize(model);
    EACH (input, model->graph->inputs)
        if (!input->constant)
            PUSH(segment->arena, segment->input_names, format(segment->arena, "%s", input->name));

    ExecutorOptions executor_options = runner->plan.options;
    executor_options.profile_prefix = options.profile_prefix;
    executor_options.overlap = options.overlap &&
                               segment_is_whole_model(&runner->partition, segment->range) &&
                               !samples_are_stateful(runner->plan.samples);
    ProbeSet probes = {.values = probed, .callback = forward_probe, .user = segment};
    segment->executor =
        probed.count ? executor_new_with_probes(model, segment->arena, probes, executor_options)
                     : executor_new(model, segment->arena, executor_options);
    arena_free(model->arena);
    return segment->executor;
}

bool segment_runner_load(SegmentRunner *runner, SegmentOptions options) {
    const Partition *partition = &runner->partition;
    Arena *arena = arena_new(runner->arena);
    LoadedSegment *segment = runner->segment =
        BOX(arena, LoadedSegment, .arena = arena,
            .range = {.first = runner->checkpoint.node_index, .end = options.end},
            .probes = options.probes, .next_index = SIZE_MAX);
    Values probed = select_probed_values(partition, segment, options.probes_inputs), outputs = {};
    if (!options.is_final && options.end < partition->nodes.count)
        segment->next_checkpoint = create_checkpoint(runner, options.end);
    if (segment->next_checkpoint.store || options.returns_outputs)
        outputs = segment_get_outputs(partition, segment->range, options.returns_outputs, arena);
    if ((!outputs.count && !probed.count) || load_executor(runner, options, outputs, probed))
        return true;
    segment_runner_unload(runner);
    return false;
}

void segment_runner_unload(SegmentRunner *runner) {
    if (!runner->segment) return;
    arena_free(runner->segment->next_checkpoint.arena);
    arena_free(runner->segment->arena);
    runner->segment = nullptr;
}

bool segment_runner_advance(SegmentRunner *runner) {
    Checkpoint next_checkpoint = runner->segment->next_checkpoint;
    runner->segment->next_checkpoint = (Checkpoint){};
    segment_runner_unload(runner);
    if (next_checkpoint.store) replace_checkpoint(runner, next_checkpoint);
    return next_checkpoint.store;
}

// Running -----------------------------------------------------------------------------------------

static bool read_sample(const SegmentRunner *runner, size_t index, Arena *arena, Arrays *sample) {
    if (runner->plan.samples) return samples_read(runner->plan.samples, index, arena, sample);
    *sample = runner->plan.inputs[index];
    return true;
}

// Takes each input of the segment from `live_arrays`, or else from the sample, which is read only
// then.
static bool select_inputs(const SegmentRunner *runner, Arrays live_arrays, Arrays *inputs) {
    const LoadedSegment *segment = runner->segment;
    Arrays sample = {};
    EACH (name, segment->input_names) {
        const Array *array = arrays_find(live_arrays, name);
        if (!array && !sample.count &&
            !read_sample(runner, segment->sample_index, segment->run_arena, &sample))
            return false;
        if (!array) array = arrays_find(sample, name);
        if (array) PUSH(segment->run_arena, *inputs, *array);
    }
    return true;
}

static bool run_executor(const SegmentRunner *runner, Arrays live_arrays, Arrays *outputs) {
    const LoadedSegment *segment = runner->segment;
    Arrays inputs = {};
    if (!select_inputs(runner, live_arrays, &inputs)) return false;
    if (executor_run(segment->executor, segment->run_arena, inputs, outputs)) return true;
    Samples *samples = runner->plan.samples;
    return samples &&
           prefix_error(runner->plan.model->context,
                        samples_get_name(samples, segment->sample_index, segment->run_arena));
}

static bool start_executor(const SegmentRunner *runner, size_t sample_index) {
    LoadedSegment *segment = runner->segment;
    segment->sample_index = sample_index;
    bool is_started = segment->next_index == sample_index;
    segment->next_index = SIZE_MAX;
    return is_started ||
           executor_start(segment->executor, samples_slice(runner->plan.samples, sample_index,
                                                           runner->sample_count - sample_index));
}

bool segment_runner_run(SegmentRunner *runner, size_t sample_index, Arrays *outputs) {
    LoadedSegment *segment = runner->segment;
    *outputs = (Arrays){};
    if (runs_whole_samples(runner)) {
        if (!start_executor(runner, sample_index) || !executor_run_next(segment->executor, outputs))
            return false;
        segment->next_index = sample_index + 1;
        return true;
    }
    arena_free(segment->run_arena);
    segment->run_arena = arena_new(segment->arena);
    segment->sample_index = sample_index;
    Arrays live_arrays = {};
    if (!read_checkpoint(runner, sample_index, segment->run_arena, &live_arrays) ||
        (segment->executor && !run_executor(runner, live_arrays, outputs)))
        return false;
    write_next_checkpoint(runner, sample_index, live_arrays, *outputs);
    return true;
}

size_t segment_runner_run_batch(SegmentRunner *runner, size_t sample_index, size_t max_count) {
    if (!runs_whole_samples(runner))
        return segment_runner_run(runner, sample_index, &(Arrays){}) ? 1 : 0;
    if (!start_executor(runner, sample_index)) return 0;
    size_t run_count = executor_run_batch(runner->segment->executor, max_count);
    if (run_count) runner->segment->next_index = sample_index + run_count;
    return run_count;
}
