#include "runtime/passes/mixed_precision/promotions.h"

#include <math.h>

static int compare_promotions(const void *left, const void *right) {
    const Promotion *a = left, *b = right;
    if (a->efficiency != b->efficiency) return a->efficiency > b->efficiency ? -1 : 1;
    return a->layer != b->layer ? (a->layer < b->layer ? -1 : 1) : a->level - b->level;
}

// Promotes each layer up to float, always to the level with the highest `efficiency`, so that the
// later promotions of a layer are less efficient.
Promotions plan_promotions(const PrecisionSearch *search) {
    Promotions promotions = {};
    for (size_t layer = 0; layer < search->layer_count; layer++) {
        const double *sensitivity = search->sensitivity[layer],
                     *cost = search->layer_levels[layer].cost;
        for (int from = search->initial_levels[layer];
             from < search->level_count && !search->layer_levels[layer].is_exact[from];
             from = LAST(promotions).level) {
            Promotion best = {.efficiency = -INFINITY};
            for (int to = from + 1; to <= search->level_count; to++) {
                double error_reduction = sensitivity[from] - sensitivity[to],
                       efficiency = error_reduction / fmax(cost[to] - cost[from], 1e-9);
                bool is_distinct =
                    to == search->level_count || !search->layer_levels[layer].is_duplicate[to];
                if (is_distinct && efficiency > best.efficiency)
                    best = (Promotion){.layer = layer,
                                       .level = to,
                                       .error_reduction = error_reduction,
                                       .efficiency = efficiency,
                                       .cost = cost[to] - cost[from]};
            }
            PUSH(search->arena, promotions, best);
        }
    }
    SORT(promotions, compare_promotions);
    double remaining_error = 0;
    for (size_t i = promotions.count; i-- > 0;) {
        promotions.items[i].remaining_error = remaining_error;
        remaining_error += promotions.items[i].error_reduction;
    }
    return promotions;
}

void apply_promotions(const PrecisionSearch *search, Promotions promotions, size_t count,
                      int *levels) {
    for (size_t i = 0; i < search->layer_count; i++) levels[i] = search->initial_levels[i];
    for (size_t i = 0; i < count; i++)
        if (promotions.items[i].level > levels[promotions.items[i].layer])
            levels[promotions.items[i].layer] = promotions.items[i].level;
}

double compute_added_cost(const PrecisionSearch *search, const int *levels) {
    double cost = 0;
    for (size_t i = 0; i < search->layer_count; i++)
        cost += search->layer_levels[i].cost[levels[i]] - search->layer_levels[i].cost[0];
    return cost;
}

Promotions skip_promotions(Promotions promotions, size_t count) {
    return count < promotions.count
               ? (Promotions){.items = promotions.items + count, .count = promotions.count - count}
               : (Promotions){};
}

double predict_error(Promotions promotions, size_t count) {
    return count ? promotions.items[count - 1].remaining_error
                 : promotions.items[0].remaining_error + promotions.items[0].error_reduction;
}

double sum_promotion_costs(Promotions promotions, size_t first, size_t end) {
    double sum = 0;
    for (size_t i = first; i < end; i++) sum += promotions.items[i].cost;
    return sum;
}

size_t estimate_required_count(const PrecisionSearch *search, Promotions promotions,
                               double correction, size_t first, size_t end) {
    while (first < end && !(predict_error(promotions, first) * correction <= search->max_error))
        first++;
    return first;
}

double compute_correction(Promotions promotions, size_t count, double error) {
    return fmin(error, non_finite_error) / predict_error(promotions, count);
}
