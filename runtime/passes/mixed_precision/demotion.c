// Undoes the promotions that a passing candidate does not need.
//
// The sensitivity analysis assumes that errors add up. They do not if a sample is at a
// discontinuity of the float model, where any layer's noise may or may not cause the whole error. A
// promotion can also make earlier ones unnecessary, or cost more than several that would suffice.
// So these candidates are measured, and not predicted.
#include "runtime/passes/mixed_precision/promotions.h"

#include <math.h>
#include <string.h>

enum { PREFIX_COUNT = 8, MAX_FULL_RUNS = 3 };

typedef struct Demotion {
    int *levels;
    double cost;
} Demotion;
typedef Vec(Demotion) Demotions;

static int compare_demotions(const void *left, const void *right) {
    const Demotion *a = left, *b = right;
    return a->cost < b->cost ? -1 : a->cost > b->cost;
}

// Adds prefixes of `promotions` that cost at most `max_cost`. Their lengths grow geometrically.
static void add_prefixes(const PrecisionSearch *search, Promotions promotions, double max_cost,
                         Demotions *demotions) {
    size_t max_count = 0, count = 0;
    for (double cost = 0; max_count < promotions.count; max_count++)
        if ((cost += promotions.items[max_count].cost) > max_cost) break;
    for (int step = 0; step < PREFIX_COUNT && count < max_count; step++) {
        double length = round(pow((double)max_count, step / (PREFIX_COUNT - 1.0)));
        count = (size_t)fmax((double)count + 1, length);
        int *levels = NEW_ARRAY(search->arena, int, search->layer_count);
        apply_promotions(search, promotions, count, levels);
        Demotion demotion = {.levels = levels, .cost = compute_added_cost(search, levels)};
        if (demotion.cost <= max_cost) PUSH(search->arena, *demotions, demotion);
    }
}

// Returns candidates without the costliest applied promotion, and others that start with it; the
// cheapest first.
static Demotions list_demotions(const PrecisionSearch *search, Promotions applied,
                                Promotions unapplied, double max_cost) {
    const Promotion *costliest = applied.items;
    EACH_REF (promotion, applied)
        if (promotion->cost > costliest->cost) costliest = promotion;
    Promotions reordered = {};
    PUSH(search->arena, reordered, *costliest);
    EACH_REF (promotion, applied)
        if (promotion != costliest) PUSH(search->arena, reordered, *promotion);
    EACH (promotion, unapplied) PUSH(search->arena, reordered, promotion);

    Demotions demotions = {};
    add_prefixes(search, skip_promotions(reordered, 1), max_cost, &demotions);
    add_prefixes(search, reordered, max_cost, &demotions);
    SORT(demotions, compare_demotions);
    return demotions;
}

// A candidate gets a full evaluation only if it passes on the samples that failed last.
bool demote_layers(PrecisionSearch *search, Promotions applied, Promotions unapplied, int *levels) {
    if (!applied.count) return true;
    search->initial_levels = NEW_ARRAY(search->arena, int, search->layer_count);
    Demotions demotions = list_demotions(search, applied, unapplied,
                                         compute_added_cost(search, levels) - small_saving);
    if (demotions.count) search->start_round(search->user, demotions.count + MAX_FULL_RUNS);
    size_t full_run_count = 0;
    EACH (demotion, demotions) {
        double error;
        if (!search->evaluate(search->user, demotion.levels, false, &error)) return false;
        if (!(error <= search->max_error)) continue;
        if (!search->evaluate(search->user, demotion.levels, true, &error)) return false;
        if (error <= search->max_error) {
            memcpy(levels, demotion.levels, search->layer_count * sizeof *levels);
            break;
        }
        if (++full_run_count == MAX_FULL_RUNS) break;
        search->select_worst_samples(search->user);
    }
    return true;
}
