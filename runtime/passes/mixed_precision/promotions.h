// The steps that the searches of search.h share. Private to this directory.
#pragma once

#include "runtime/passes/mixed_precision/search.h"

// A possible cost reduction, in the units of LayerLevels.cost, that justifies no further
// evaluation.
static constexpr double small_saving = 0.01;
// The cap on a measured error, which replaces a non-finite one. An all-zero output has error 1.
static constexpr double non_finite_error = 1e6;

typedef struct Promotion {
    size_t layer;
    int level;
    double error_reduction, efficiency; // efficiency = error_reduction / cost
    double cost;
    double remaining_error; // predicted, after this promotion and all earlier ones
} Promotion;
typedef Vec(Promotion) Promotions;

// promotions.c

// Returns the promotions that take every layer from `initial_levels` to float, the most efficient
// first.
Promotions plan_promotions(const PrecisionSearch *search);
// Sets `levels` to `initial_levels` with the first `count` promotions.
void apply_promotions(const PrecisionSearch *search, Promotions promotions, size_t count,
                      int *levels);
// The cost of `levels` relative to level 0.
double compute_added_cost(const PrecisionSearch *search, const int *levels);
double predict_error(Promotions promotions, size_t count);
Promotions skip_promotions(Promotions promotions, size_t count);
double sum_promotion_costs(Promotions promotions, size_t first, size_t end);
// The ratio of a measured `error` to the prediction for `count` promotions.
double compute_correction(Promotions promotions, size_t count, double error);
// Returns the smallest count from `first` on whose predicted error, times `correction`, meets
// `max_error`; `end` if there is none before it.
size_t estimate_required_count(const PrecisionSearch *search, Promotions promotions,
                               double correction, size_t first, size_t end);

// sensitivity.c

// Fills in `search->sensitivity` with about `max_runs` subset evaluations. `full_error` is the
// error at `initial_levels`.
bool analyze_sensitivity(PrecisionSearch *search, double full_error, double max_runs);

// demotion.c

// `levels` meets `max_error`, and `applied` are the promotions that the search chose. Replaces it
// with a cheaper candidate that also meets `max_error`, if one is found. Both lists start with
// their most important promotion.
bool demote_layers(PrecisionSearch *search, Promotions applied, Promotions unapplied, int *levels);
