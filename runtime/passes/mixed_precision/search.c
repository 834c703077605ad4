#include "runtime/passes/mixed_precision/search.h"

#include "runtime/passes/mixed_precision/promotions.h"

#include <math.h>
#include <string.h>

// The limits on full evaluations are for all rounds together, and apply once a candidate has
// passed.
enum { TARGET_FULL_RUNS = 6, MAX_FULL_RUNS = 10, MAX_ROUNDS = 3 };

// A round ends if a candidate that was predicted to pass exceeds `max_error` by this factor. A
// result that is below `max_error` by this factor may have unnecessary promotions.
static constexpr double misprediction_factor = 2;
// A possible cost reduction that justifies more than TARGET_FULL_RUNS full evaluations.
static constexpr double large_saving = 0.05;

// What the rounds have established so far.
typedef struct SearchHistory {
    size_t round_count, full_run_count;
    double error;     // of the last full evaluation
    int *best_levels; // the cheapest passing candidate, or nullptr
    double best_error;
    Promotions applied;   // those of the latest round first
    Promotions unapplied; // of the latest round
} SearchHistory;

// The counts of promotions that are known to fail and to pass. Applying all of them is assumed to
// pass.
typedef struct Bracket {
    Promotions promotions;
    size_t failing_count, passing_count;
    size_t evaluated_count, run_count; // the count in the last evaluation, and their number
} Bracket;

static bool has_passing_candidate(const Bracket *bracket) {
    return bracket->passing_count < bracket->promotions.count;
}

// Returns the count of promotions to evaluate next, or 0 if the round is complete.
static size_t choose_next_count(const PrecisionSearch *search, const SearchHistory *history,
                                const Bracket *bracket) {
    size_t first = bracket->failing_count + 1, end = bracket->passing_count;
    if (first >= end) return 0;
    // The latest evaluation corrects the predictions. After two estimates, bisection is safer.
    double correction =
        compute_correction(bracket->promotions, bracket->evaluated_count, history->error);
    size_t count = estimate_required_count(search, bracket->promotions, correction, first, end);
    if (has_passing_candidate(bracket)) {
        double saving = sum_promotion_costs(bracket->promotions, first, end);
        bool is_expected_to_pass = count < end && history->full_run_count < TARGET_FULL_RUNS;
        if (saving < small_saving || history->full_run_count >= MAX_FULL_RUNS ||
            (saving <= large_saving && !is_expected_to_pass))
            return 0;
        if (bracket->run_count >= 2) count = (bracket->failing_count + end) / 2;
    } else if (bracket->run_count >= 2) {
        double stride = exp2((double)bracket->run_count - 1);
        count = (size_t)fmax((double)count, (double)bracket->failing_count + stride);
    }
    return count < end ? count : end - 1;
}

static void record_promotions(const PrecisionSearch *search, SearchHistory *history,
                              Promotions promotions, size_t count) {
    Promotions applied = {};
    for (size_t i = 0; i < count; i++) PUSH(search->arena, applied, promotions.items[i]);
    EACH (promotion, history->applied) PUSH(search->arena, applied, promotion);
    history->applied = applied;
    history->unapplied = skip_promotions(promotions, count);
}

static void record_passing_candidate(const PrecisionSearch *search, SearchHistory *history,
                                     const int *levels, double error) {
    if (history->best_levels &&
        compute_added_cost(search, levels) > compute_added_cost(search, history->best_levels))
        return;
    history->best_levels = arena_copy(search->arena, levels, search->layer_count * sizeof *levels);
    history->best_error = error;
}

// Whether the last evaluation, for which `predicted_error` was expected, calls for a new analysis.
static bool is_misprediction(const PrecisionSearch *search, const SearchHistory *history,
                             const Bracket *bracket, double predicted_error) {
    if (history->round_count == MAX_ROUNDS ||
        history->error <= misprediction_factor * search->max_error)
        return false;
    return !has_passing_candidate(bracket) ||
           (history->error > misprediction_factor * predicted_error &&
            history->full_run_count < TARGET_FULL_RUNS &&
            sum_promotion_costs(bracket->promotions, bracket->failing_count + 1,
                                bracket->passing_count) > large_saving);
}

// Finds how many promotions are required. If it sets `has_mispredicted`, then `levels` holds the
// candidate that failed.
static bool apply_required_promotions(const PrecisionSearch *search, SearchHistory *history,
                                      int *levels, bool *has_mispredicted) {
    Promotions promotions = plan_promotions(search);
    Bracket bracket = {.promotions = promotions, .passing_count = promotions.count};
    *has_mispredicted = false;
    for (size_t count;
         !*has_mispredicted && (count = choose_next_count(search, history, &bracket));) {
        double predicted_error =
            predict_error(promotions, count) *
            compute_correction(promotions, bracket.evaluated_count, history->error);
        apply_promotions(search, promotions, count, levels);
        if (!search->evaluate(search->user, levels, true, &history->error)) return false;
        history->full_run_count++;
        bracket.run_count++;
        bracket.evaluated_count = count;
        if (history->error <= search->max_error) {
            bracket.passing_count = count;
            record_passing_candidate(search, history, levels, history->error);
        } else {
            bracket.failing_count = count;
            search->select_worst_samples(search->user);
            *has_mispredicted = is_misprediction(search, history, &bracket, predicted_error);
        }
    }
    size_t count = *has_mispredicted ? bracket.failing_count : bracket.passing_count;
    apply_promotions(search, promotions, count, levels);
    record_promotions(search, history, promotions, count);
    return true;
}

static bool run_round(PrecisionSearch *search, SearchHistory *history, int *levels,
                      bool *has_mispredicted) {
    size_t max_subset_runs = search->max_subset_runs / ++history->round_count;
    search->start_round(search->user, max_subset_runs + TARGET_FULL_RUNS);
    if (!analyze_sensitivity(search, history->error, (double)max_subset_runs)) return false;
    if (history->round_count == 1) search->select_worst_samples(search->user);
    return apply_required_promotions(search, history, levels, has_mispredicted);
}

bool precision_search_run(PrecisionSearch *search, double initial_error, int *levels) {
    size_t size = search->layer_count * sizeof *levels;
    SearchHistory history = {.error = initial_error};
    memset(levels, 0, size);
    for (bool has_mispredicted = true; has_mispredicted;) {
        search->initial_levels = arena_copy(search->arena, levels, size);
        if (!run_round(search, &history, levels, &has_mispredicted)) return false;
    }
    if (!history.best_levels) return true; // every layer is float
    memcpy(levels, history.best_levels, size);
    bool is_near_limit = history.best_error * misprediction_factor >= search->max_error;
    return (is_near_limit && history.round_count == 1) ||
           demote_layers(search, history.applied, history.unapplied, levels);
}
