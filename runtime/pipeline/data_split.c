#include "runtime/pipeline/data_split.h"

#include "runtime/dataset/sampling.h"
#include "runtime/dataset/text_model.h"
#include "runtime/passes/task_metric/task_metric.h"
#include "runtime/support/flag_usage.h"

#include <math.h>

enum {
    MIN_SAMPLES_TO_SPLIT = 8,
    SAMPLES_PER_VALIDATION_SAMPLE = 4,
    MAX_VALIDATION_SAMPLES = 32,
    MAX_REEVALUATED_SAMPLES = 96, // calibration samples that a full evaluation adds
    // For a language model, in which each token is an observation.
    VALIDATION_TOKENS = 512,
    REEVALUATED_TOKENS = 1024,
};

static bool check_evaluation_flags(const Compilation *compilation) {
    static constexpr char problem[] =
        "has no effect without validation samples: pass --calib PATH or --eval PATH";
    Context *context = compilation->engine->context;
    const Job *job = &compilation->job;
    bool sets_threshold = compilation->accuracy.min_sqnr > -INFINITY &&
                          configuration_has_flag(&job->configuration, OPTION_MIN_SQNR);
    if (compilation->accuracy.samples) return true;
    // Each graph of a directory must meet an explicit threshold, so none may go unmeasured.
    if (sets_threshold) return fail_usage(context, "--min-sqnr %s", problem);
    return !job->evaluated_outputs.count ||
           report_unused_flag(context, "--judge", "", "--judge %s", problem);
}

// Of the first sample, or 0 unless the model is a language model. This also generates synthetic
// text, while no other session is loaded. False after `fail`.
static bool count_sample_tokens(Context *context, Samples *samples, size_t *token_count) {
    const TextModel *model = samples_get_language_model(samples);
    *token_count = 0;
    if (!model) return true;
    Arena *arena = arena_new(context->arena);
    Arrays sample;
    bool succeeded = samples_read(samples, 0, arena, &sample);
    if (succeeded) *token_count = array_count(arrays_find(sample, model->tokens->name));
    arena_free(arena);
    return succeeded;
}

// Limits `max_count` to the samples that hold `token_budget` tokens. Two give a variance.
static size_t limit_sample_count(size_t max_count, size_t token_budget, size_t tokens_per_sample) {
    size_t count = tokens_per_sample ? (token_budget - 1) / tokens_per_sample + 1 : max_count;
    if (count < 2) count = 2;
    return count < max_count ? count : max_count;
}

static void hold_out_validation_samples(Compilation *compilation, size_t tokens_per_sample) {
    Arena *arena = compilation->engine->context->arena;
    Job *job = &compilation->job;
    size_t count = samples_get_count(job->calibration) / SAMPLES_PER_VALIDATION_SAMPLE;
    if (count > MAX_VALIDATION_SAMPLES) count = MAX_VALIDATION_SAMPLES;
    hold_out_samples(arena, job->calibration,
                     limit_sample_count(count, VALIDATION_TOKENS, tokens_per_sample),
                     &job->calibration, &compilation->accuracy.samples);
    compilation->accuracy.calibration_subset = select_spread_samples(
        arena, job->calibration,
        limit_sample_count(MAX_REEVALUATED_SAMPLES, REEVALUATED_TOKENS, tokens_per_sample));
}

bool split_samples(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Job *job = &compilation->job;
    Accuracy *accuracy = &compilation->accuracy;
    *accuracy = (Accuracy){.samples = job->evaluation, .is_validated = true};
    set_accuracy_goal(compilation);
    bool uses_calibration_samples =
        get_bool_option(engine, OPTION_CALIBRATES) || get_bool_option(engine, OPTION_USES_SAMPLES);
    bool has_budget = get_number_option(engine, OPTION_SIZE_BUDGET, INFINITY) < INFINITY;
    Samples *provided = job->calibration;
    if (!provided) return check_evaluation_flags(compilation);

    size_t tokens_per_sample = 0;
    if (uses_calibration_samples &&
        !count_sample_tokens(engine->context, provided, &tokens_per_sample))
        return false;
    if (!uses_calibration_samples) {
        if (job->evaluation || samples_are_random(provided))
            return fail_usage(engine->context,
                              "--calib has no effect: --mode %s does not use calibration samples",
                              job->configuration.mode);
        job->calibration = nullptr;
        if (!job->saves_statistics) accuracy->samples = provided;
    } else if (job->evaluation) {
        accuracy->is_validated = !samples_are_same(provided, job->evaluation);
    } else if ((accuracy->min_sqnr > -INFINITY || has_budget) && !job->saves_statistics &&
               !samples_are_random(provided)) {
        accuracy->samples = provided;
        accuracy->is_validated = samples_get_count(provided) >= MIN_SAMPLES_TO_SPLIT;
        if (accuracy->is_validated) hold_out_validation_samples(compilation, tokens_per_sample);
    } else if (job->metric && !samples_are_random(provided)) {
        // The metric validates the result, so these samples only rank the layers.
        accuracy->samples = select_spread_samples(
            engine->context->arena, provided,
            limit_sample_count(MAX_VALIDATION_SAMPLES, VALIDATION_TOKENS, tokens_per_sample));
        accuracy->is_validated = false;
    }
    return check_evaluation_flags(compilation);
}
