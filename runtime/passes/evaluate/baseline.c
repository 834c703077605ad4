#include "runtime/passes/evaluate/baseline.h"

#include "runtime/dataset/text_model.h"
#include "runtime/execute/model_runner.h"

#include <math.h>

// A model in segments keeps the input of its last segment, and so gains less from the cache.
enum { CACHE_BUDGET = 128 << 20, SEGMENTED_CACHE_BUDGET = 16 << 20 };

struct Baseline {
    RunPlan plan; // of the float model
    ModelRunner *runner;
    bool has_run;
    const OutputSelection *selection;
    bool stops_at_mismatch;
    Arena *arena;
    Vec(Arrays) cache; // the outputs of the first samples
    size_t cache_size;
};

Baseline *baseline_new(BaselineOptions options, Samples *samples, Arena *arena) {
    RunPlan plan = {.model = options.model,
                    .segmentation = options.segmentation,
                    .options = {.optimize = true,
                                .rounds_float16 = true,
                                .frees_activations = options.frees_activations ||
                                                     samples_get_language_model(samples)},
                    .samples = samples};
    // Loading a segment again would restart its random numbers; see compare_samples.
    if (options.selection->is_stochastic) plan.segmentation.weight_budget = INFINITY;
    return BOX(arena, Baseline, .plan = plan,
               .runner = model_runner_new(plan, "running the float model", arena),
               .selection = options.selection, .stops_at_mismatch = options.stops_at_mismatch,
               .arena = arena);
}

// The checkpoint before the last segment is all that a model in segments keeps between uses.
static void release_last_segment(const Baseline *baseline) {
    if (model_runner_is_segmented(baseline->runner)) model_runner_unload(baseline->runner);
}

bool baseline_load(Baseline *baseline) {
    if (!model_runner_load(baseline->runner, 0)) return false;
    release_last_segment(baseline);
    return true;
}

static void cache_outputs(Baseline *baseline, Arrays outputs) {
    EACH_REF (output, outputs)
        baseline->cache_size += output->data ? array_get_byte_size(output) : 0;
    if (baseline->cache_size >
        (model_runner_is_segmented(baseline->runner) ? SEGMENTED_CACHE_BUDGET : CACHE_BUDGET))
        return;
    Arrays copies = {};
    EACH_REF (output, outputs) {
        PUSH(baseline->arena, copies, output->data ? array_copy(baseline->arena, output) : *output);
        LAST(copies).name = format(baseline->arena, "%s", output->name);
    }
    PUSH(baseline->arena, baseline->cache, copies);
}

// Comparing ---------------------------------------------------------------------------------------

// Stores the tokens of sample `index`, if the model predicts them; otherwise nullptr.
static bool read_tokens(const Baseline *baseline, size_t index, Arena *arena,
                        const Array **tokens) {
    Samples *samples = baseline->plan.samples;
    const TextModel *model = samples_get_language_model(samples);
    Arrays sample;
    *tokens = nullptr;
    if (!model || samples_are_random(samples)) return true;
    if (!samples_read(samples, index, arena, &sample)) return false;
    *tokens = arrays_find(sample, model->tokens->name);
    return true;
}

static bool add_sample(const Baseline *baseline, size_t index, Scores scores, Arrays expected,
                       Arrays actual) {
    const char *mask_name = baseline->selection->padding_mask;
    const Array *mask = mask_name ? arrays_find(expected, mask_name) : nullptr, *tokens;
    Arena *arena = arena_new(baseline->arena);
    if (!read_tokens(baseline, index, arena, &tokens)) return false;
    const char *logits =
        tokens ? samples_get_language_model(baseline->plan.samples)->logits : nullptr;
    EACH_REF (score, scores)
        score_add_predictions(score, arrays_find(expected, score->name),
                              arrays_find(actual, score->name), mask,
                              logits && string_equal(score->name, logits) ? tokens : nullptr);
    arena_free(arena);
    return true;
}

static bool has_mismatch_in_last_sample(Scores scores) {
    EACH_REF (score, scores)
        if (LAST(score->samples).has_shape_mismatch) return true;
    return false;
}

static bool has_evaluated_mismatch(Scores scores) {
    EACH_REF (score, scores)
        if (score->role == SCORE_EVALUATED && score->shape_mismatch_count) return true;
    return false;
}

// A sample that the quantized model cannot run sets `run_error`, and gives no outputs.
static bool run_quantized_model(Context *context, ModelRunner *runner, size_t index,
                                Comparison *comparison, Arrays *outputs) {
    *outputs = (Arrays){};
    if (comparison->run_error || model_runner_run(runner, index, outputs)) return true;
    if (model_runner_has_load_error(runner)) return false;
    *outputs = (Arrays){};
    comparison->run_error = context->error;
    clear_error(context);
    return true;
}

// A seeded random operator continues its sequence from run to run. So two sessions draw the same
// numbers only if they have run the same samples since they were opened, with the same shapes.
static bool compare_samples(Baseline *baseline, ModelRunner *runner, size_t sample_count,
                            Comparison *comparison) {
    bool is_stochastic = baseline->selection->is_stochastic;
    bool reads_cache = !is_stochastic || sample_count <= baseline->cache.count, fills_cache = true;
    if (is_stochastic && baseline->has_run) model_runner_unload(baseline->runner);
    baseline->has_run = true;

    for (size_t index = 0; index < sample_count; index++) {
        Arrays expected, actual;
        if (reads_cache && index < baseline->cache.count)
            expected = baseline->cache.items[index];
        else if (!model_runner_run(baseline->runner, index, &expected))
            return false;
        if (fills_cache && index == baseline->cache.count) cache_outputs(baseline, expected);

        if (!run_quantized_model(baseline->plan.model->context, runner, index, comparison, &actual))
            return false;
        if (!add_sample(baseline, index, comparison->scores, expected, actual)) return false;
        if (baseline->stops_at_mismatch && has_evaluated_mismatch(comparison->scores)) break;
        if (is_stochastic && !comparison->run_error &&
            has_mismatch_in_last_sample(comparison->scores)) {
            model_runner_unload(runner);
            model_runner_unload(baseline->runner);
            reads_cache = fills_cache = false;
        }
    }
    return true;
}

bool baseline_compare(Baseline *baseline, const Model *model, Scores specifications,
                      size_t sample_count, Arena *arena, Comparison *comparison) {
    *comparison = (Comparison){};
    EACH_REF (specification, specifications) {
        PUSH(arena, comparison->scores, score_reserve(arena, specification, sample_count));
        if (specification->role == SCORE_EVALUATED && specification->kind != VALUE_LOGITS &&
            specification->kind != VALUE_DISTRIBUTION)
            LAST(comparison->scores).channel_variance = channel_variance_new(arena);
    }
    Arena *scratch = arena_new(baseline->arena);
    RunPlan plan = baseline->plan;
    plan.model = model;
    plan.samples = samples_slice(plan.samples, 0, sample_count);
    bool is_done = compare_samples(baseline, model_runner_new(plan, nullptr, scratch), sample_count,
                                   comparison);
    arena_free(scratch);
    release_last_segment(baseline);
    if (baseline->cache.count == samples_get_count(baseline->plan.samples))
        model_runner_unload(baseline->runner);
    return is_done;
}

const Model *baseline_unload(Baseline *baseline) {
    model_runner_unload(baseline->runner);
    return baseline->plan.model;
}
