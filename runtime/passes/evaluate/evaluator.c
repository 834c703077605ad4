#include "runtime/passes/evaluate/evaluator.h"

#include <math.h>

// A validation error this many times the limit fails without further samples.
static constexpr double early_rejection_factor = 4;

// What a changed shape counts as in a subset. It is finite, since small errors of many layers cause
// it, and isolating one of them gains nothing.
static constexpr double mismatch_error = 1;

struct Evaluator {
    EvaluatorOptions options;
    const OutputSelection *selection;
    Arena *arena, *result_arena;
    Baseline *validation, *calibration;

    // Of the last evaluate_full.
    Scores validation_scores, calibration_scores; // the latter may be empty
    double *bounds;                               // for each score of the selection

    Baseline *subset;
    size_t subset_size;
    double *scales; // for each score, from its additive error on the subset to its bound
};

static bool is_evaluated(const Score *score) {
    return score->role == SCORE_EVALUATED && !score_is_blank(score);
}

static void include_estimate(Evaluation *evaluation, const Score *score, ErrorEstimate estimate) {
    ErrorEstimate *error = &evaluation->error;
    if (!evaluation->worst || estimate.mean > error->mean) evaluation->worst = score;
    error->mean = fmax(error->mean, estimate.mean);
    error->low = fmax(error->low, estimate.low);
    error->high = fmax(error->high, estimate.high);
}

void summarize_comparison(Arena *arena, Evaluation *evaluation) {
    *evaluation = (Evaluation){.comparison = evaluation->comparison};
    EACH_REF (score, evaluation->comparison.scores)
        if (is_evaluated(score))
            include_estimate(evaluation, score, estimate_error(arena, score, nullptr));
}

Evaluator *evaluator_new(EvaluatorOptions options, Arena *arena) {
    Evaluator *evaluator =
        BOX(arena, Evaluator, .options = options, .selection = options.baseline.selection,
            .arena = arena, .result_arena = options.baseline.model->context->arena,
            .validation = baseline_new(options.baseline, options.validation, arena));
    if (options.calibration)
        evaluator->calibration = baseline_new(options.baseline, options.calibration, arena);
    return baseline_load(evaluator->validation) ? evaluator : nullptr;
}

// Scoring -----------------------------------------------------------------------------------------

// The comparison has the scores of the selection, and then those of its logit sources.
static bool compare_with_baseline(const Evaluator *evaluator, Baseline *baseline,
                                  const Model *model, size_t sample_count, Comparison *comparison) {
    Scores specifications = {};
    EACH (score, evaluator->selection->scores) PUSH(evaluator->arena, specifications, score);
    EACH_REF (source, evaluator->selection->logit_sources)
        PUSH(evaluator->arena, specifications, source->score);
    return baseline_compare(baseline, model, specifications, sample_count, evaluator->result_arena,
                            comparison);
}

// nullptr if the score has no logit source.
static const Score *find_logits(const Evaluator *evaluator, Scores scores, size_t score_index) {
    const OutputSelection *selection = evaluator->selection;
    for (size_t i = 0; i < selection->logit_sources.count; i++)
        if (selection->logit_sources.items[i].score_index == score_index)
            return &scores.items[selection->scores.count + i];
    return nullptr;
}

static ErrorEstimate estimate_score(const Evaluator *evaluator, Scores scores, size_t index) {
    return estimate_error(evaluator->arena, &scores.items[index],
                          find_logits(evaluator, scores, index));
}

// Nearly all the error of probabilities comes from the few samples at a decision boundary, whereas
// every sample shows that of their logits.
static double get_additive_error(const Evaluator *evaluator, Scores scores, size_t index) {
    const Score *logits = find_logits(evaluator, scores, index), *score = &scores.items[index];
    double error = compute_additive_error(evaluator->arena, score);
    return logits && isfinite(error) ? compute_additive_error(evaluator->arena, logits) : error;
}

static Scores merge_scores(Arena *arena, Scores first, Scores second) {
    Scores merged = {.items = NEW_ARRAY(arena, Score, first.count), .count = first.count};
    for (size_t i = 0; i < first.count; i++) {
        const Score *a = &first.items[i], *b = &second.items[i];
        Score score = score_reserve(arena, a, a->sample_count + b->sample_count);
        score.is_float = a->is_float;
        score.channel_variance = (a->sample_count > b->sample_count ? a : b)->channel_variance;
        EACH_REF (sample, a->samples) score_add_error(&score, sample);
        EACH_REF (sample, b->samples) score_add_error(&score, sample);
        merged.items[i] = score;
    }
    return merged;
}

// Evaluating --------------------------------------------------------------------------------------

// `all` receives the scores of the logit sources too.
static bool score_validation(Evaluator *evaluator, const Model *model, Evaluation *evaluation,
                             Scores *all) {
    *evaluation = (Evaluation){};
    if (!compare_with_baseline(evaluator, evaluator->validation, model,
                               samples_get_count(evaluator->options.validation),
                               &evaluation->comparison))
        return false;
    *all = evaluation->comparison.scores;
    evaluation->comparison.scores.count = evaluator->selection->scores.count;
    for (size_t i = 0; i < evaluator->selection->scores.count; i++)
        if (is_evaluated(&all->items[i]))
            include_estimate(evaluation, &all->items[i], estimate_score(evaluator, *all, i));
    return true;
}

bool evaluate_validation(Evaluator *evaluator, const Model *model, Evaluation *evaluation) {
    return score_validation(evaluator, model, evaluation, &(Scores){});
}

// `scores` are of the last evaluate_full, on samples like those of the subset.
static void set_subset(Evaluator *evaluator, Baseline *subset, size_t size, Scores scores) {
    size_t score_count = evaluator->selection->scores.count;
    evaluator->subset = subset;
    evaluator->subset_size = size;
    evaluator->scales = NEW_ARRAY(evaluator->arena, double, score_count);
    for (size_t i = 0; i < score_count; i++) {
        if (!is_evaluated(&scores.items[i])) continue;
        double scale = evaluator->bounds[i] / get_additive_error(evaluator, scores, i);
        evaluator->scales[i] = isnormal(scale) ? scale : 1;
    }
}

// A language model is costly to run, and its interval is narrow even with few samples.
static bool needs_calibration_samples(const EvaluatorOptions *options, ErrorEstimate error) {
    if (!options->calibration) return false;
    return samples_get_language_model(options->validation)
               ? error.mean <= options->max_error && error.high > options->max_error
               : error.mean <= early_rejection_factor * options->max_error;
}

bool evaluate_full(Evaluator *evaluator, const Model *model, Evaluation *evaluation) {
    const EvaluatorOptions *options = &evaluator->options;
    Scores validation;
    if (!score_validation(evaluator, model, evaluation, &validation)) return false;
    Comparison calibration = {};
    if (needs_calibration_samples(options, evaluation->error) &&
        !compare_with_baseline(evaluator, evaluator->calibration, model,
                               samples_get_count(options->calibration), &calibration))
        return false;
    Scores merged = calibration.scores.count
                        ? merge_scores(evaluator->arena, validation, calibration.scores)
                        : validation;
    evaluator->validation_scores = validation;
    evaluator->calibration_scores = calibration.scores;
    evaluator->bounds = NEW_ARRAY(evaluator->arena, double, merged.count);

    evaluation->error.high = 0;
    for (size_t i = 0; i < evaluator->selection->scores.count; i++) {
        if (!is_evaluated(&merged.items[i])) continue;
        // A model fits its calibration samples better than new ones. So the margin comes from all
        // the samples, but it applies to the validation error if that is larger.
        ErrorEstimate estimate = estimate_score(evaluator, merged, i);
        double validation_error = estimate_score(evaluator, validation, i).mean;
        evaluator->bounds[i] = estimate.high + fmax(validation_error - estimate.mean, 0);
        evaluation->error.high = fmax(evaluation->error.high, evaluator->bounds[i]);
    }
    if (!evaluator->subset)
        set_subset(evaluator, evaluator->validation, samples_get_count(options->validation),
                   validation);
    return true;
}

// Subsets -----------------------------------------------------------------------------------------

bool evaluate_subset(Evaluator *evaluator, const Model *model, size_t sample_count, double *error) {
    Comparison comparison;
    if (sample_count > evaluator->subset_size) sample_count = evaluator->subset_size;
    if (!compare_with_baseline(evaluator, evaluator->subset, model, sample_count, &comparison))
        return false;
    *error = 0;
    for (size_t i = 0; i < evaluator->selection->scores.count; i++) {
        if (evaluator->scales[i] == 0) continue;
        *error = fmax(*error, comparison.scores.items[i].shape_mismatch_count
                                  ? mismatch_error
                                  : evaluator->scales[i] *
                                        get_additive_error(evaluator, comparison.scores, i));
    }
    return true;
}

static Score select_samples(Arena *arena, const Score *score, const size_t *indices, size_t count) {
    Score selected = score_reserve(arena, score, count);
    selected.is_float = score->is_float;
    for (size_t i = 0; i < count; i++)
        score_add_error(&selected, &score->samples.items[indices[i]]);
    return selected;
}

typedef struct RankedSample {
    size_t index;
    double error;
} RankedSample;
typedef Vec(RankedSample) Ranking;

static int compare_errors(const void *left, const void *right) {
    const RankedSample *a = left, *b = right;
    if (a->error != b->error) return a->error > b->error ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static int compare_indices(const void *left, const void *right) {
    return *(const size_t *)left < *(const size_t *)right ? -1 : 1;
}

// The samples of a score, in descending order of their own errors.
static Ranking rank_samples(Arena *arena, const Score *score) {
    size_t count = score->samples.count;
    Ranking ranking = {.items = NEW_ARRAY(arena, RankedSample, count), .count = count};
    for (size_t index = 0; index < count; index++) {
        Score single = select_samples(arena, score, &index, 1);
        ranking.items[index] =
            (RankedSample){.index = index, .error = compute_additive_error(arena, &single)};
    }
    SORT(ranking, compare_errors);
    return ranking;
}

void evaluator_focus(Evaluator *evaluator, size_t sample_count) {
    Arena *arena = evaluator->arena;
    size_t worst = 0;
    for (size_t i = 0; i < evaluator->selection->scores.count; i++)
        if (evaluator->bounds[i] > evaluator->bounds[worst]) worst = i;

    Scores scores = evaluator->validation_scores;
    Samples *samples = evaluator->options.validation;
    Ranking ranking = rank_samples(arena, &scores.items[worst]);
    if (evaluator->calibration_scores.count) {
        Ranking other = rank_samples(arena, &evaluator->calibration_scores.items[worst]);
        if (other.count >= sample_count && other.items[0].error > ranking.items[0].error) {
            scores = evaluator->calibration_scores;
            samples = evaluator->options.calibration;
            ranking = other;
        }
    }

    if (sample_count > ranking.count) sample_count = ranking.count;
    size_t *indices = NEW_ARRAY(arena, size_t, sample_count);
    for (size_t i = 0; i < sample_count; i++) indices[i] = ranking.items[i].index;
    qsort(indices, sample_count, sizeof *indices, compare_indices);
    Scores selected = {.items = NEW_ARRAY(arena, Score, scores.count), .count = scores.count};
    for (size_t i = 0; i < scores.count; i++)
        selected.items[i] = select_samples(arena, &scores.items[i], indices, sample_count);
    samples = samples_select(samples, indices, sample_count);
    set_subset(evaluator, baseline_new(evaluator->options.baseline, samples, arena), sample_count,
               selected);
}

const Model *evaluator_unload_baseline(Evaluator *evaluator) {
    if (evaluator->calibration) baseline_unload(evaluator->calibration);
    return baseline_unload(evaluator->validation);
}
