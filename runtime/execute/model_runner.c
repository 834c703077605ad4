#include "runtime/execute/model_runner.h"

// The samples for which each segment is loaded once.
enum { MAX_CHUNK_SIZE = 32 };

struct ModelRunner {
    SegmentRunner *segments;
    bool is_segmented, has_load_error;
    const char *task;
    Arena *arena, *chunk_arena, *output_arena;
    ArrayStore *early_outputs; // of the segments before the last; nullptr if there is no chunk
};

ModelRunner *model_runner_new(RunPlan plan, const char *task, Arena *arena) {
    SegmentRunner *segments = segment_runner_new(plan, arena);
    return BOX(arena, ModelRunner, .segments = segments,
               .is_segmented = segment_runner_is_segmented(segments), .task = task, .arena = arena);
}

bool model_runner_is_segmented(const ModelRunner *runner) {
    return runner->is_segmented;
}

bool model_runner_has_load_error(const ModelRunner *runner) {
    return runner->has_load_error;
}

static bool load_next_segment(ModelRunner *runner) {
    SegmentOptions options = {.end = segment_runner_find_cut(runner->segments),
                              .returns_outputs = true};
    runner->has_load_error = !segment_runner_load(runner->segments, options);
    return !runner->has_load_error;
}

// Chunks ------------------------------------------------------------------------------------------

static void store_early_outputs(const ModelRunner *runner, size_t sample_index, Arrays outputs) {
    const Graph *graph = runner->segments->plan.model->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Array *output = arrays_find(outputs, graph->outputs.items[i]->value->name);
        if (output && output->data)
            array_store_put(runner->early_outputs,
                            segment_runner_get_key(runner->segments, i, sample_index), output);
    }
}

static bool run_early_segment(ModelRunner *runner) {
    SegmentRunner *segments = runner->segments;
    if (!load_next_segment(runner)) return false;
    for (size_t i = 0; i < segments->selected_count; i++) {
        Arrays outputs;
        if (!segment_runner_run(segments, segments->first_sample + i, &outputs)) return false;
        store_early_outputs(runner, segments->first_sample + i, outputs);
    }
    segment_runner_advance(segments);
    return true;
}

// The progress counts the nodes that each sample has passed.
static void report_chunk_progress(const ModelRunner *runner, size_t node_index) {
    const SegmentRunner *segments = runner->segments;
    size_t node_count = segments->partition.nodes.count;
    if (runner->task)
        report_progress(segments->plan.model->context, runner->task,
                        segments->first_sample * node_count + segments->selected_count * node_index,
                        segments->sample_count * node_count);
}

static bool compute_chunk(ModelRunner *runner, size_t first) {
    SegmentRunner *segments = runner->segments;
    size_t remaining_count = segments->sample_count - first,
           node_count = segments->partition.nodes.count;
    segment_runner_restart(segments, first,
                           remaining_count < MAX_CHUNK_SIZE ? remaining_count : MAX_CHUNK_SIZE);
    arena_free(runner->chunk_arena);
    runner->chunk_arena = arena_new(runner->arena);
    runner->early_outputs = segment_runner_create_store(
        segments, segments->plan.model->graph->outputs.count, runner->chunk_arena);
    while (segment_runner_find_cut(segments) < node_count) {
        report_chunk_progress(runner, segments->checkpoint.node_index);
        if (run_early_segment(runner)) continue;
        segment_runner_unload(segments);
        runner->early_outputs = nullptr;
        return false;
    }
    report_chunk_progress(runner, node_count);
    return true;
}

static bool has_chunk_for_sample(const ModelRunner *runner, size_t index) {
    const SegmentRunner *segments = runner->segments;
    return runner->early_outputs && index >= segments->first_sample &&
           index - segments->first_sample < segments->selected_count;
}

// Running -----------------------------------------------------------------------------------------

bool model_runner_load(ModelRunner *runner, size_t index) {
    runner->has_load_error = false;
    if (runner->is_segmented && !has_chunk_for_sample(runner, index) &&
        !compute_chunk(runner, index))
        return false;
    return runner->segments->segment || load_next_segment(runner);
}

// An output of a type that DType does not list is in neither source, and has no data.
static bool collect_outputs(ModelRunner *runner, size_t sample_index, Arrays last_outputs,
                            Arrays *outputs) {
    const Graph *graph = runner->segments->plan.model->graph;
    Arena *arena = runner->output_arena = arena_new(runner->arena);
    *outputs = (Arrays){};
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const char *name = graph->outputs.items[i]->value->name;
        const Array *last_output = arrays_find(last_outputs, name);
        size_t key = segment_runner_get_key(runner->segments, i, sample_index);
        Array output = last_output ? *last_output : (Array){};
        if (array_store_contains(runner->early_outputs, key) &&
            !array_store_get(runner->early_outputs, key, arena, &output))
            return false;
        output.name = name;
        PUSH(arena, *outputs, output);
    }
    return true;
}

static void release_outputs(ModelRunner *runner) {
    arena_free(runner->output_arena);
    runner->output_arena = nullptr;
}

bool model_runner_run(ModelRunner *runner, size_t index, Arrays *outputs) {
    release_outputs(runner);
    return model_runner_load(runner, index) &&
           segment_runner_run(runner->segments, index, outputs) &&
           (!runner->is_segmented || collect_outputs(runner, index, *outputs, outputs));
}

void model_runner_unload(ModelRunner *runner) {
    release_outputs(runner);
    segment_runner_unload(runner->segments);
}
