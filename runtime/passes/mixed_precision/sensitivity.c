// Attributes the error to layers, by quantizing groups of them in isolation.
#include "runtime/passes/mixed_precision/promotions.h"

#include <math.h>

// A group with at most this fraction of `max_error` is not bisected.
static constexpr double negligible_fraction = 0.03;
// Below this fraction of `max_error`, an error comes from float arithmetic, not from quantization.
static constexpr double float_noise_fraction = 1e-7;

// A group with a non-finite error must fall back as a whole, so isolating the cause may take more
// runs: each counts as this fraction of a run.
static constexpr double non_finite_run_cost = 0.25;

// Adjacent layers at one level, with the error that they cause while all other layers are float.
typedef struct LayerGroup {
    int level;
    const size_t *layers;
    size_t count;
    double error;
} LayerGroup;

typedef struct SensitivityAnalysis {
    PrecisionSearch *search;
    double full_error; // at `initial_levels`
    int *levels;       // scratch space
    double runs;       // counted against PrecisionSearch.max_subset_runs
    Vec(LayerGroup) groups;
} SensitivityAnalysis;

static bool evaluate_group(SensitivityAnalysis *analysis, LayerGroup *group, double run_cost) {
    const PrecisionSearch *search = analysis->search;
    analysis->runs += run_cost;
    for (size_t i = 0; i < search->layer_count; i++) analysis->levels[i] = search->level_count;
    for (size_t i = 0; i < group->count; i++) analysis->levels[group->layers[i]] = group->level;
    if (!search->evaluate(search->user, analysis->levels, false, &group->error)) return false;
    group->error = group->error < float_noise_fraction * search->max_error
                       ? 0
                       : fmin(group->error, non_finite_error);
    return true;
}

static bool is_duplicate_level(const PrecisionSearch *search, size_t layer, int level) {
    return level > search->initial_levels[layer] && search->layer_levels[layer].is_duplicate[level];
}

static bool add_level_group(SensitivityAnalysis *analysis, int level) {
    const PrecisionSearch *search = analysis->search;
    size_t *layers = NEW_ARRAY(search->arena, size_t, search->layer_count);
    LayerGroup group = {.level = level, .layers = layers};
    for (size_t i = 0; i < search->layer_count; i++)
        if (level >= search->initial_levels[i] && !search->layer_levels[i].is_exact[level] &&
            !is_duplicate_level(search, i, level))
            layers[group.count++] = i;
    if (!group.count) return true;
    if (!evaluate_group(analysis, &group, 1)) return false;
    PUSH(search->arena, analysis->groups, group);
    return true;
}

// Divides the error of `group` among its layers: in proportion to their errors at the previous
// level if all of those are known, and otherwise evenly.
static void attribute_group_error(const PrecisionSearch *search, const LayerGroup *group) {
    double previous_error = 0;
    for (size_t i = 0; i < group->count; i++)
        previous_error += group->level > search->initial_levels[group->layers[i]]
                              ? search->sensitivity[group->layers[i]][group->level - 1]
                              : NAN;
    for (size_t i = 0; i < group->count; i++) {
        double *sensitivity = search->sensitivity[group->layers[i]];
        sensitivity[group->level] =
            group->error * (previous_error > 0 ? sensitivity[group->level - 1] / previous_error
                                               : 1 / (double)group->count);
    }
}

static void update_sensitivity(const SensitivityAnalysis *analysis) {
    const PrecisionSearch *search = analysis->search;
    for (int level = 0; level < search->level_count; level++) {
        EACH_REF (group, analysis->groups)
            if (group->level == level) attribute_group_error(search, group);
        for (size_t i = 0; i < search->layer_count; i++)
            if (is_duplicate_level(search, i, level))
                search->sensitivity[i][level] = search->sensitivity[i][level - 1];
    }
}

static bool has_promoted_layer(const SensitivityAnalysis *analysis, const LayerGroup *group) {
    for (size_t i = 0; i < group->count; i++)
        if (analysis->levels[group->layers[i]] > analysis->search->initial_levels[group->layers[i]])
            return true;
    return false;
}

// Returns the group with the largest error among those that the current plan promotes, or nullptr
// if a finer analysis cannot save much.
static LayerGroup *find_group_to_bisect(SensitivityAnalysis *analysis) {
    const PrecisionSearch *search = analysis->search;
    update_sensitivity(analysis);
    Promotions promotions = plan_promotions(search);
    if (!promotions.count) return nullptr;
    size_t required_count = estimate_required_count(
        search, promotions, compute_correction(promotions, 0, analysis->full_error), 1,
        promotions.count);
    if (sum_promotion_costs(promotions, 0, required_count) < small_saving) return nullptr;
    apply_promotions(search, promotions, required_count, analysis->levels);

    LayerGroup *worst = nullptr;
    EACH_REF (group, analysis->groups)
        if (group->count > 1 && group->error > negligible_fraction * search->max_error &&
            (!worst || group->error > worst->error ||
             (group->error == worst->error && group->count > worst->count)) &&
            has_promoted_layer(analysis, group))
            worst = group;
    return worst;
}

// Layers that are profitable only together stay float when evaluated in isolation. So the error of
// `whole` that the halves do not account for is attributed to the halves with zero error.
static void distribute_residual_error(const LayerGroup *whole, LayerGroup *first,
                                      LayerGroup *second) {
    double residual = fmax(whole->error - first->error - second->error, 0);
    size_t zero_error_count =
        (first->error == 0 ? first->count : 0) + (second->error == 0 ? second->count : 0);
    if (first->error == 0)
        first->error = residual * (double)first->count / (double)zero_error_count;
    if (second->error == 0)
        second->error = residual * (double)second->count / (double)zero_error_count;
}

// The error of the second half is derived by subtraction, unless the difference is too small to
// distinguish from noise.
static bool bisect_group(SensitivityAnalysis *analysis, LayerGroup *whole) {
    LayerGroup first = {.level = whole->level, .layers = whole->layers, .count = whole->count / 2};
    LayerGroup second = {.level = whole->level,
                         .layers = whole->layers + first.count,
                         .count = whole->count - first.count};
    double run_cost = whole->error >= non_finite_error ? non_finite_run_cost : 1;
    if (!evaluate_group(analysis, &first, run_cost)) return false;
    second.error = whole->error - first.error;
    if ((second.error < whole->error / 4 || first.error == 0) &&
        !evaluate_group(analysis, &second, run_cost))
        return false;
    distribute_residual_error(whole, &first, &second);
    *whole = first;
    PUSH(analysis->search->arena, analysis->groups, second);
    return true;
}

bool analyze_sensitivity(PrecisionSearch *search, double full_error, double max_runs) {
    SensitivityAnalysis analysis = {.search = search,
                                    .full_error = full_error,
                                    .levels = NEW_ARRAY(search->arena, int, search->layer_count)};
    search->sensitivity =
        arena_alloc(search->arena, search->layer_count, sizeof *search->sensitivity);
    for (int level = 0; level < search->level_count; level++)
        if (!add_level_group(&analysis, level)) return false;
    for (LayerGroup *group; (group = find_group_to_bisect(&analysis)) && analysis.runs < max_runs;)
        if (!bisect_group(&analysis, group)) return false;
    return true;
}
