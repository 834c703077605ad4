// Tests of the mixed-precision search, on synthetic layers with known errors.
#include "runtime/passes/mixed_precision/search.h"
#include "tests/unit/tap.h"

#include <math.h>

enum { LAYER_COUNT = 64, LEVEL_COUNT = 2, FLOAT_LEVEL = LEVEL_COUNT, MAX_SUBSET_RUNS = 40 };

typedef struct FakeModel {
    double errors[LAYER_COUNT][LEVEL_COUNT + 1];
    LayerLevels layer_levels[LAYER_COUNT];
    double full_error_factor; // the ratio of the full evaluation's error to the subset's
    double joint_error;       // added while at least three of the first four layers are at level 0
    // Added unless the last layer is float. A subset includes it only with `uses_worst_samples`.
    double hidden_error;
    bool uses_worst_samples;
    // Added for about half of the candidates in which any of the first 24 layers is quantized.
    double unstable_error;
    unsigned seed;
    size_t run_count, failing_run;
    size_t test_count;
    double test_limit; // the error up to which a test of the bisection passes
    int levels[LAYER_COUNT];
} FakeModel;

// A sample at a discontinuity fails at random, depending on the noise of the layers before it.
static double compute_unstable_error(const FakeModel *model, const int *levels) {
    enum { EARLY_LAYER_COUNT = 24 };
    unsigned short state[3] = {(unsigned short)model->seed};
    bool has_noise = false;
    for (size_t i = 0; i < EARLY_LAYER_COUNT; i++) {
        state[0] ^= (unsigned short)(nrand48(state) + levels[i]);
        has_noise |= levels[i] < FLOAT_LEVEL;
    }
    return has_noise && erand48(state) < 0.5 ? model->unstable_error : 0;
}

static double compute_true_error(const FakeModel *model, const int *levels) {
    double sum = !levels[0] + !levels[1] + !levels[2] + !levels[3] >= 3 ? model->joint_error : 0;
    for (size_t i = 0; i < LAYER_COUNT; i++) sum += model->errors[i][levels[i]];
    return sum * model->full_error_factor + compute_unstable_error(model, levels) +
           (levels[LAYER_COUNT - 1] < FLOAT_LEVEL ? model->hidden_error : 0);
}

static bool evaluate_candidate(void *user, const int *levels, bool is_full, double *error) {
    FakeModel *model = user;
    *error = compute_true_error(model, levels) / (is_full ? 1 : model->full_error_factor);
    if (!is_full && !model->uses_worst_samples && levels[LAYER_COUNT - 1] < FLOAT_LEVEL)
        *error -= model->hidden_error;
    return ++model->run_count != model->failing_run;
}

static void select_worst_samples(void *user) {
    FakeModel *model = user;
    model->uses_worst_samples = true;
}

static void start_round(void *, size_t) {
}

// Each layer has a small error at level 0, and a quarter of it at level 1.
static FakeModel make_uniform_model() {
    FakeModel model = {.full_error_factor = 1};
    for (size_t i = 0; i < LAYER_COUNT; i++) {
        model.errors[i][0] = 4e-5;
        model.errors[i][1] = 1e-5;
        model.layer_levels[i] = (LayerLevels){{1, 2, 8}};
    }
    return model;
}

static PrecisionSearch create_search(Context *context, FakeModel *model, double max_error) {
    return (PrecisionSearch){.arena = context->arena,
                             .layer_levels = model->layer_levels,
                             .layer_count = LAYER_COUNT,
                             .level_count = LEVEL_COUNT,
                             .max_error = max_error,
                             .max_subset_runs = MAX_SUBSET_RUNS,
                             .evaluate = evaluate_candidate,
                             .select_worst_samples = select_worst_samples,
                             .start_round = start_round,
                             .user = model};
}

static bool run_search(Context *context, FakeModel *model, double max_error) {
    PrecisionSearch search = create_search(context, model, max_error);
    return precision_search_run(&search, compute_true_error(model, (int[LAYER_COUNT]){}),
                                model->levels) &&
           compute_true_error(model, model->levels) <= max_error;
}

static size_t count_promoted(const FakeModel *model) {
    size_t count = 0;
    for (size_t i = 0; i < LAYER_COUNT; i++) count += model->levels[i] > 0;
    return count;
}

static void test_one_sensitive_layer(Context *context) {
    size_t found_count = 0, max_run_count = 0;
    for (size_t sensitive_layer = 0; sensitive_layer < LAYER_COUNT; sensitive_layer++) {
        FakeModel model = make_uniform_model();
        model.errors[sensitive_layer][0] = model.errors[sensitive_layer][1] = 0.5;
        found_count += run_search(context, &model, 0.01) &&
                       model.levels[sensitive_layer] == FLOAT_LEVEL && count_promoted(&model) == 1;
        if (model.run_count > max_run_count) max_run_count = model.run_count;
    }
    OK(found_count == LAYER_COUNT,
       "only the sensitive layer is promoted, at every index (%zu times)", found_count);
    OK(max_run_count < LAYER_COUNT, "the run count is below the layer count (%zu)", max_run_count);
}

static void test_error_of_rare_samples(Context *context) {
    FakeModel model = make_uniform_model();
    model.errors[3][0] = model.errors[3][1] = 0.5;
    model.hidden_error = 0.1;
    OK(run_search(context, &model, 0.01) && count_promoted(&model) == 2,
       "an error that the first subset misses is found in round 2");
}

static void test_demotion(Context *context) {
    FakeModel model = make_uniform_model();
    model.hidden_error = 0.1;
    OK(run_search(context, &model, 0.01) && count_promoted(&model) == 1,
       "the promotions of a mispredicted round are undone");

    model = make_uniform_model();
    model.errors[40][0] = model.errors[40][1] = 0.02;
    model.layer_levels[40] = (LayerLevels){{1, 1, 2000}};
    OK(run_search(context, &model, 0.01) && count_promoted(&model) == 1,
       "promotions that a later one makes unnecessary are undone");

    model = make_uniform_model();
    model.errors[40][0] = model.errors[40][1] = 0.008;
    model.layer_levels[40] = (LayerLevels){{1, 1, 100}};
    OK(run_search(context, &model, 0.01) && model.levels[40] < FLOAT_LEVEL,
       "a few cheap promotions replace one that is more efficient but costly");

    size_t failing_count = 0, costly_count = 0;
    for (unsigned seed = 0; seed < 100; seed++) {
        model = make_uniform_model();
        model.unstable_error = 0.04;
        model.seed = seed;
        model.layer_levels[0] = (LayerLevels){{10, 40, 100}};
        if (!compute_unstable_error(&model, model.levels)) continue;
        failing_count++;
        costly_count += !run_search(context, &model, 0.01) || model.levels[0] > 0;
    }
    OK(failing_count > 30 && costly_count <= failing_count / 10,
       "an unstable sample rarely promotes the costliest layer (%zu of %zu times)", costly_count,
       failing_count);
}

static void test_level_selection(Context *context) {
    FakeModel model = make_uniform_model();
    model.errors[20][0] = 0.5;
    OK(run_search(context, &model, 0.01) && model.levels[20] == 1 && count_promoted(&model) == 1,
       "a layer is promoted to the lowest sufficient level");

    model = make_uniform_model();
    model.errors[5][0] = model.errors[50][0] = 0.006;
    model.layer_levels[5] = (LayerLevels){{1, 20, 80}};
    OK(run_search(context, &model, 0.01) && model.levels[50] && !model.levels[5],
       "the cheaper of two sufficient layers is promoted");

    model = make_uniform_model();
    model.errors[9][0] = model.errors[9][1] = 0.5;
    model.layer_levels[9].is_duplicate[1] = true;
    OK(run_search(context, &model, 0.01) && model.levels[9] == FLOAT_LEVEL,
       "a duplicate precision level is skipped");

    model = make_uniform_model();
    model.errors[33][0] = model.errors[33][1] = INFINITY;
    OK(run_search(context, &model, 0.01) && count_promoted(&model) == 1,
       "an infinite error is attributed to its layer");

    model = make_uniform_model();
    model.joint_error = 0.5;
    for (size_t i = 0; i < 4; i++) model.errors[i][0] = model.errors[i][1] = 0;
    OK(run_search(context, &model, 0.01) && count_promoted(&model) <= 4,
       "a joint error that no isolated layer causes is attributed to its layers");
}

static void test_limits(Context *context) {
    FakeModel model = make_uniform_model();
    OK(run_search(context, &model, 0.00161) && count_promoted(&model) <= 36,
       "a uniform error promotes about the required 32 layers");

    model = make_uniform_model();
    model.full_error_factor = 3;
    OK(run_search(context, &model, 0.003),
       "max_error is met although the subset underestimates the error");

    model = make_uniform_model();
    OK(run_search(context, &model, 1e-9) && compute_true_error(&model, model.levels) == 0,
       "every layer falls back to float if max_error requires it");

    model = make_uniform_model();
    model.failing_run = 3;
    OK(!run_search(context, &model, 0.001) && model.run_count == 3,
       "a failed evaluation ends the search");
}

static void test_random_models(Context *context) {
    enum { MODEL_COUNT = 200 };
    unsigned short seed[3] = {1, 2, 3};
    size_t pass_count = 0, overshoot_count = 0;
    for (int i = 0; i < MODEL_COUNT; i++) {
        FakeModel model = make_uniform_model();
        model.full_error_factor = 0.5 + 2 * erand48(seed);
        for (size_t layer = 0; layer < LAYER_COUNT; layer++) {
            model.errors[layer][0] = pow(10, -1 - 5 * erand48(seed));
            model.errors[layer][1] = model.errors[layer][0] * erand48(seed);
            model.layer_levels[layer].cost[FLOAT_LEVEL] = 2 + 20 * erand48(seed);
        }
        bool passed = run_search(context, &model, 0.01);
        pass_count += passed;
        overshoot_count += compute_true_error(&model, model.levels) < 0.01 / 4;
    }
    OK(pass_count == MODEL_COUNT, "random models always meet max_error (%zu times)", pass_count);
    OK(overshoot_count <= MODEL_COUNT / 10,
       "at most 10%% of random models overshoot by more than 6 dB (%zu times)", overshoot_count);
}

static bool test_candidate(void *user, const int *levels, bool *passes) {
    FakeModel *model = user;
    model->test_count++;
    *passes = compute_true_error(model, levels) <= model->test_limit;
    return true;
}

// The first attempt always aims at a tenth of the error, whatever the test requires.
static void test_bisection(Context *context) {
    enum { MODEL_COUNT = 100, MAX_TEST_COUNT = 8 };
    unsigned short seed[3] = {4, 5, 6};
    size_t pass_count = 0, overshoot_count = 0;
    for (int i = 0; i < MODEL_COUNT; i++) {
        FakeModel model = make_uniform_model();
        for (size_t layer = 0; layer < LAYER_COUNT; layer++) {
            model.errors[layer][0] = pow(10, -2 - 3 * erand48(seed));
            model.errors[layer][1] = model.errors[layer][0] / 8;
            model.layer_levels[layer] = (LayerLevels){{0.004, 0.012, 0.024}};
        }
        double error = compute_true_error(&model, model.levels);
        model.test_limit = error * pow(10, -0.1 - 2 * erand48(seed));
        PrecisionSearch search = create_search(context, &model, error / 10);
        Bisection bisection = {
            .initial_error = error, .max_test_count = MAX_TEST_COUNT, .test = test_candidate};
        bool has_passed =
            precision_search_bisect(&search, &bisection, model.levels) && bisection.has_passed;
        error = compute_true_error(&model, model.levels);
        pass_count += has_passed && error <= model.test_limit && model.test_count <= MAX_TEST_COUNT;
        overshoot_count += error < model.test_limit / 2;
    }
    OK(pass_count == MODEL_COUNT, "a bisection passes within its tests (%zu times)", pass_count);
    OK(overshoot_count <= MODEL_COUNT / 20,
       "at most 5%% of bisections overshoot by more than 3 dB (%zu times)", overshoot_count);
}

void run_tests(Context *context) {
    test_one_sensitive_layer(context);
    test_error_of_rare_samples(context);
    test_demotion(context);
    test_level_selection(context);
    test_limits(context);
    test_random_models(context);
    test_bisection(context);
}
