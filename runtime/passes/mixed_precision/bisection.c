// The search for a test that is too slow to rank layers, such as a task metric.
#include "runtime/passes/mixed_precision/promotions.h"

#include <math.h>

// The bisection halves the ratio of two costs, each plus `cost_offset`, and ends when they differ
// by this fraction. So it is finer among cheap candidates.
static constexpr double cost_resolution = 0.1;
static constexpr double cost_offset = small_saving / cost_resolution;

static double compute_offset_cost(Promotions promotions, size_t count) {
    return cost_offset + fmax(sum_promotion_costs(promotions, 0, count), 0);
}

// Returns the count of promotions to test next, or 0 if the search is complete.
static size_t choose_middle_count(Promotions promotions, size_t failing_count,
                                  size_t passing_count) {
    size_t count = failing_count + 1;
    if (count >= passing_count) return 0;
    double cost = compute_offset_cost(promotions, count),
           passing_cost = compute_offset_cost(promotions, passing_count),
           middle_cost = sqrt(compute_offset_cost(promotions, failing_count) * passing_cost);
    if (passing_count < promotions.count && passing_cost < cost * (1 + cost_resolution)) return 0;
    while (count + 1 < passing_count && (cost += promotions.items[count].cost) <= middle_cost)
        count++;
    return count;
}

bool precision_search_bisect(PrecisionSearch *search, Bisection *bisection, int *levels) {
    search->initial_levels =
        arena_copy(search->arena, levels, search->layer_count * sizeof *levels);
    search->start_round(search->user, search->max_subset_runs);
    if (!analyze_sensitivity(search, bisection->initial_error, (double)search->max_subset_runs))
        return false;
    Promotions promotions = plan_promotions(search);
    bisection->has_passed = false;
    if (promotions.count < 2) return true;

    size_t failing_count = 0, passing_count = promotions.count;
    size_t count = estimate_required_count(
        search, promotions, compute_correction(promotions, 0, bisection->initial_error), 1,
        promotions.count - 1);
    for (size_t test_count = 0; count && test_count < bisection->max_test_count; test_count++) {
        bool passes;
        apply_promotions(search, promotions, count, levels);
        if (!bisection->test(search->user, levels, &passes)) return false;
        if (passes)
            passing_count = count;
        else
            failing_count = count;
        count = choose_middle_count(promotions, failing_count, passing_count);
    }
    bisection->has_passed = passing_count < promotions.count;
    apply_promotions(search, promotions, passing_count, levels);
    return true;
}
