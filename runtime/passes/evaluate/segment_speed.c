#include "runtime/passes/evaluate/segment_speed.h"

#include "runtime/dataset/text_model.h"
#include "runtime/execute/segment_runner.h"

#include <math.h>

// Segments ----------------------------------------------------------------------------------------

enum { MIN_TIMED_RUNS = 2, MAX_TIMED_RUNS = 100 };
// The CPU seconds of one segment after which no further timed run starts.
static constexpr double timing_budget = 0.02;

// Adds the time of the loaded segment to `seconds`. The first run is slow, since it allocates the
// activations.
static bool time_segment(SegmentRunner *runner, size_t sample_index, double *seconds) {
    if (!segment_runner_run(runner, sample_index, &(Arrays){})) return false;
    Executor *executor = runner->segment->executor;
    if (!executor) return true;
    double min_seconds = executor_get_seconds(executor), total_seconds = min_seconds;
    for (int i = 1; i < MIN_TIMED_RUNS || (i < MAX_TIMED_RUNS && total_seconds < timing_budget);
         i++) {
        if (!executor_repeat_run(executor)) return false;
        min_seconds = fmin(min_seconds, executor_get_seconds(executor));
        total_seconds += executor_get_seconds(executor);
    }
    *seconds += min_seconds;
    return true;
}

static bool time_segments(SegmentRunner *runner, double *seconds) {
    do {
        SegmentOptions options = {.end = segment_runner_find_cut(runner), .returns_outputs = true};
        if (!segment_runner_load(runner, options)) return false;
        for (size_t i = 0; i < runner->sample_count; i++)
            if (!time_segment(runner, i, &seconds[i])) return false;
        report_progress(runner->plan.model->context, "measuring speed", options.end,
                        runner->partition.nodes.count);
    } while (segment_runner_advance(runner));
    return true;
}

// Stores the time of each sample of `plan` in `seconds`.
static bool time_model(RunPlan plan, const Model *model, double *seconds) {
    Arena *arena = arena_new(model->context->arena);
    plan.model = model;
    plan.options = (ExecutorOptions){.optimize = true, .is_single_threaded = true};
    SegmentRunner *runner = segment_runner_new(plan, arena);
    memset(seconds, 0, runner->sample_count * sizeof *seconds);
    bool succeeded = time_segments(runner, seconds);
    arena_free(arena);
    return succeeded;
}

bool measure_segment_speed(const Model *original, const Model *quantized, Segmentation segmentation,
                           Samples *sample, Speed *speed) {
    RunPlan plan = {.segmentation = segmentation, .samples = sample};
    *speed = (Speed){};
    return time_model(plan, original, &speed->float_seconds) &&
           time_model(plan, quantized, &speed->seconds);
}

// Language models ---------------------------------------------------------------------------------

// Enough tokens that a prefill is bound by arithmetic, whereas a step is bound by reading weights.
enum { MAX_PREFILL_LENGTH = 64 };

typedef enum Phase { PHASE_PREFILL, PHASE_STEP, PHASE_COUNT } Phase;

typedef struct Workload {
    Arrays inputs[PHASE_COUNT];
    size_t phase_count;
} Workload;

// Time does not depend on the contents of a cache, so it holds zeros. False after `fail`.
static bool create_inputs(const TextModel *model, const Array *tokens, size_t past_length,
                          size_t length, Arena *arena, Arrays *inputs) {
    TokenRow row = {.ids = NEW_ARRAY(arena, int32_t, length), .length = length};
    for (size_t i = 0; i < length; i++) row.ids[i] = (int32_t)array_get(tokens, past_length + i);
    TokenRows rows = {};
    while (rows.count < get_token_axis_size(model, 0, 1)) PUSH(arena, rows, row);
    *inputs = (Arrays){};
    PUSH(arena, *inputs, create_token_array(model, arena, rows, length, 0));
    add_zero_caches(model->inputs, (int64_t)past_length, arena, inputs);
    return add_derived_inputs(model->context, model->inputs, arena, inputs);
}

// Where a fixed shape allows no other length, the sample itself is the prefill.
static Workload create_workload(const TextModel *model, Arrays sample, Arena *arena) {
    const Array *tokens = arrays_find(sample, model->tokens->name);
    size_t length = (size_t)tokens->shape.dims[1];
    if (length > MAX_PREFILL_LENGTH) length = MAX_PREFILL_LENGTH;
    Workload workload = {.phase_count = PHASE_COUNT};
    if (model->tokens->shape.dims[1] == DYNAMIC_DIM && array_count(tokens) &&
        create_inputs(model, tokens, 0, length, arena, &workload.inputs[PHASE_PREFILL]) &&
        create_inputs(model, tokens, length - 1, 1, arena, &workload.inputs[PHASE_STEP]))
        return workload;
    clear_error(model->context);
    return (Workload){.inputs = {sample}, .phase_count = 1};
}

static bool time_workload(const Workload *workload, const Model *model, Segmentation segmentation,
                          double seconds[PHASE_COUNT]) {
    RunPlan plan = {.segmentation = segmentation,
                    .inputs = workload->inputs,
                    .input_count = workload->phase_count};
    seconds[PHASE_STEP] = 0;
    return time_model(plan, model, seconds);
}

// An exporter may have traced the model for the shapes of the samples only, whatever it declares.
static bool time_float_model(Workload *workload, Arrays sample, const Model *model,
                             Segmentation segmentation, double seconds[PHASE_COUNT]) {
    if (time_workload(workload, model, segmentation, seconds)) return true;
    if (workload->phase_count == 1) return false;
    clear_error(model->context);
    *workload = (Workload){.inputs = {sample}, .phase_count = 1};
    return time_workload(workload, model, segmentation, seconds);
}

static bool time_language_models(const TextModel *model, const Model *original,
                                 const Model *quantized, Segmentation segmentation, Arrays sample,
                                 Arena *arena, Speed *speed) {
    Workload workload = create_workload(model, sample, arena);
    double float_seconds[PHASE_COUNT], seconds[PHASE_COUNT];
    if (!time_float_model(&workload, sample, original, segmentation, float_seconds) ||
        !time_workload(&workload, quantized, segmentation, seconds))
        return false;
    *speed = (Speed){.float_seconds = float_seconds[PHASE_PREFILL],
                     .seconds = seconds[PHASE_PREFILL],
                     .prefill_length = array_count(
                         arrays_find(workload.inputs[PHASE_PREFILL], model->tokens->name)),
                     .float_step_seconds = float_seconds[PHASE_STEP],
                     .step_seconds = seconds[PHASE_STEP]};
    return true;
}

bool measure_language_speed(const Model *original, const Model *quantized,
                            Segmentation segmentation, Samples *samples, Speed *speed) {
    Arena *arena = arena_new(original->context->arena);
    Arrays sample;
    bool succeeded = samples_read(samples, 0, arena, &sample) &&
                     time_language_models(samples_get_language_model(samples), original, quantized,
                                          segmentation, sample, arena, speed);
    arena_free(arena);
    return succeeded;
}
