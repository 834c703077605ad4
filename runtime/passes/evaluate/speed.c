#include "runtime/passes/evaluate/speed.h"

#include "runtime/execute/segment_runner.h"
#include "runtime/passes/evaluate/segment_speed.h"
#include "runtime/passes/evaluate/slow_layers.h"
#include "runtime/support/resources.h"

#include <math.h>

// A round runs each model once. The first round is slow, since it allocates the activations.
enum { MIN_ROUNDS = 2, PREFERRED_ROUNDS = 5, MAX_ROUNDS = 100 };
// The CPU seconds after which no further round starts, before and after PREFERRED_ROUNDS.
static constexpr double early_rounds_budget = 1;
static constexpr double later_rounds_budget = 0.1;

enum { MAX_INTERLEAVED_ACTIVATION_SIZE = 192 << 20 }; // in bytes

// A smaller slowdown may be noise, or the fixed cost of calling a few more kernels.
static constexpr double min_slowdown_ratio = 1.15;
static constexpr double min_slowdown_seconds = 100e-6;

static bool needs_another_round(size_t round_count, double total_seconds) {
    double budget = round_count < PREFERRED_ROUNDS ? early_rounds_budget : later_rounds_budget;
    return round_count < MIN_ROUNDS || (round_count < MAX_ROUNDS && total_seconds < budget);
}

typedef struct TimedModel {
    const Model *model;
    Samples *sample;
    Arena *arena;
    Executor *executor; // nullptr until it is loaded
    size_t run_count;
    double min_seconds, total_seconds;
} TimedModel;

static bool load_timed_model(TimedModel *timed) {
    if (timed->executor) return true;
    timed->executor = executor_new(timed->model, timed->arena,
                                   (ExecutorOptions){.optimize = true, .is_single_threaded = true});
    return timed->executor && executor_start(timed->executor, timed->sample);
}

static bool time_run(TimedModel *timed) {
    if (!load_timed_model(timed) ||
        (timed->run_count ? !executor_repeat_run(timed->executor)
                          : !executor_run_next(timed->executor, &(Arrays){})))
        return false;
    double seconds = executor_get_seconds(timed->executor);
    timed->min_seconds = timed->run_count++ ? fmin(timed->min_seconds, seconds) : seconds;
    timed->total_seconds += seconds;
    return true;
}

static void report_runs(const TimedModel *original, const TimedModel *quantized) {
    size_t done = original->run_count + quantized->run_count, total = (size_t)MIN_ROUNDS * 2;
    if (done <= total) report_progress(original->model->context, "measuring speed", done, total);
}

// A session keeps the memory of its activations. If that is large, the models are timed one after
// the other, so that only one is loaded at a time.
static bool time_models(TimedModel *original, TimedModel *quantized) {
    report_runs(original, quantized);
    if (!load_timed_model(original)) return false;
    size_t initial_size = get_resident_size();
    if (!time_run(original)) return false;
    bool is_interleaved = get_resident_size() < initial_size + MAX_INTERLEAVED_ACTIVATION_SIZE;
    if (!is_interleaved) {
        while (needs_another_round(original->run_count, 2 * original->total_seconds))
            if (!time_run(original)) return false;
        arena_free(original->arena);
    }
    for (;;) {
        report_runs(original, quantized);
        if (!time_run(quantized)) return false;
        report_runs(original, quantized);
        if (quantized->run_count < original->run_count) continue;
        if (!is_interleaved ||
            !needs_another_round(original->run_count,
                                 original->total_seconds + quantized->total_seconds))
            return true;
        if (!time_run(original)) return false;
    }
}

static bool has_bfloat16_activations(const Model *model) {
    Arena *arena = arena_new(model->arena);
    Values values = model_collect_values(model, arena);
    bool has_any = false;
    EACH (value, values) has_any |= !value->constant && value->type.element == DTYPE_BF16;
    arena_free(arena);
    return has_any;
}

// f16 and bf16 are emulated, so that their time says nothing about hardware with such kernels.
static bool is_clearly_slower(const Model *quantized, double float_seconds, double seconds) {
    return seconds > min_slowdown_ratio * float_seconds &&
           seconds > float_seconds + min_slowdown_seconds && !has_float16_activations(quantized) &&
           !has_bfloat16_activations(quantized);
}

static void warn_about_slowdown(Context *context, double speedup, const char *details) {
    warn_user(context, "the quantized model runs at %.2fx the float model's speed here%s", speedup,
              details);
}

// Generating text consists mostly of one-token steps.
static void check_language_speed(const Model *quantized, Speed speed) {
    bool has_step = speed.step_seconds > 0;
    double float_seconds = has_step ? speed.float_step_seconds : speed.float_seconds,
           seconds = has_step ? speed.step_seconds : speed.seconds;
    if (is_clearly_slower(quantized, float_seconds, seconds))
        warn_about_slowdown(quantized->context, float_seconds / seconds,
                            has_step ? ", in a one-token step" : "");
}

// `run_count` receives the number of runs of each model.
static bool time_whole_models(const Model *original, const Model *quantized, Samples *sample,
                              Speed *speed, size_t *run_count) {
    Arena *arena = arena_new(original->context->arena);
    TimedModel timed_original = {.model = original, .sample = sample, .arena = arena_new(arena)},
               timed_quantized = {.model = quantized, .sample = sample, .arena = arena_new(arena)};
    bool succeeded = time_models(&timed_original, &timed_quantized);
    *speed = (Speed){.float_seconds = timed_original.min_seconds,
                     .seconds = timed_quantized.min_seconds};
    *run_count = timed_quantized.run_count;
    arena_free(arena);
    return succeeded;
}

static bool is_segmented(const Model *model, Segmentation segmentation, Samples *samples) {
    Arena *arena = arena_new(model->arena);
    RunPlan plan = {.model = model,
                    .segmentation = segmentation,
                    .options = {.optimize = true},
                    .samples = samples};
    bool result = segment_runner_is_segmented(segment_runner_new(plan, arena));
    arena_free(arena);
    return result;
}

bool measure_speed(Engine *engine, const Model *original, const Model *quantized, Samples *samples,
                   Speed *speed) {
    Segmentation segmentation = get_segmentation(engine);
    bool warns_if_slower = get_bool_option(engine, OPTION_WARNS_IF_SLOWER);
    if (samples_get_language_model(samples)) {
        if (!measure_language_speed(original, quantized, segmentation, samples, speed))
            return false;
        if (warns_if_slower) check_language_speed(quantized, *speed);
        return true;
    }
    // With --carry, the first sample has only the initial state, which is not typical.
    size_t sample_index = samples_are_stateful(samples) && samples_get_count(samples) > 1 ? 1 : 0;
    Samples *sample = samples_slice(samples, sample_index, 1);
    size_t run_count = 0;
    bool succeeded = is_segmented(original, segmentation, sample)
                         ? measure_segment_speed(original, quantized, segmentation, sample, speed)
                         : time_whole_models(original, quantized, sample, speed, &run_count);
    if (succeeded && warns_if_slower &&
        is_clearly_slower(quantized, speed->float_seconds, speed->seconds))
        warn_about_slowdown(
            engine->context, speed->float_seconds / speed->seconds,
            describe_slow_layers(original, quantized, segmentation, sample,
                                 run_count < PREFERRED_ROUNDS ? 1 : PREFERRED_ROUNDS));
    return succeeded;
}
