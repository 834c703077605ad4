// The arithmetic of scores and of the metric, against closed-form values.
#include "runtime/passes/evaluate/metric.h"
#include "tests/unit/tap.h"

#include <math.h>

#define FLOATS(rows, ...)                                                                          \
    (&(Array){.name = "",                                                                          \
              .type = DTYPE_F32,                                                                   \
              .shape = {2, {rows, (int64_t)COUNT_OF(((float[]){__VA_ARGS__})) / (rows)}},          \
              .data = (float[]){__VA_ARGS__}})

static bool is_near(double actual, double expected) {
    return fabs(actual - expected) <= 1e-5 * fmax(1e-3, fabs(expected));
}

static Score make_score(Arena *arena, ValueKind kind, const Array *expected, const Array *actual) {
    Score score = score_reserve(arena, &(Score){.name = "y", .kind = kind, .class_axis = -1}, 64);
    score_add(&score, expected, actual, nullptr);
    return score;
}

static double compute_error(Arena *arena, ValueKind kind, const Array *expected,
                            const Array *actual) {
    Score score = make_score(arena, kind, expected, actual);
    return estimate_error(arena, &score, nullptr).mean;
}

static void test_pooled_metrics(Arena *arena) {
    Score score = make_score(arena, VALUE_SIGNAL, FLOATS(1, 6, 8), FLOATS(1, 6, 7));
    OK(is_near(score_get_sqnr(&score), 20), "a relative error of 0.1 is 20 dB");
    OK(is_near(score_get_cosine(&score), 92 / (10 * sqrt(85))), "cosine");
    score_add(&score, FLOATS(1, 0, 30), FLOATS(1, 3, 30), nullptr);
    OK(is_near(score_get_sqnr(&score), 20), "samples are pooled by their energy");

    score = make_score(arena, VALUE_LOGITS, FLOATS(2, 1, 2, 4, 3), FLOATS(2, 1, 5, 3, 4));
    OK(score_get_agreement(&score) == 0.5, "top-1 agreement is computed per row");
    score = make_score(arena, VALUE_LOGITS, FLOATS(1, 2, 2), FLOATS(1, 1, 2));
    OK(score_get_agreement(&score) == 1, "either class of an exact tie agrees");
    score = make_score(arena, VALUE_SIGNAL, FLOATS(1, 1, 2), FLOATS(1, 1, 2));
    OK(score_get_sqnr(&score) == 200 && score_get_cosine(&score) == 1,
       "an exact result is finite in dB");
    OK(is_near(compute_error(arena, VALUE_SIGNAL, FLOATS(1, 3e38F, 3e38F), FLOATS(1, 3e38F, 0)),
               0.5),
       "the largest floats do not overflow");
}

static void test_rows(Arena *arena) {
    Array expected = array_new(arena, "", DTYPE_F16, (Shape){1, {3000}}),
          actual = array_new(arena, "", DTYPE_F32, expected.shape);
    array_set(&expected, 2500, 4);
    array_set(&actual, 2500 - 1024, 3);
    Score score = make_score(arena, VALUE_LOGITS, &expected, &actual);
    OK(is_near(score_get_sqnr(&score), error_to_decibels(25.0 / 16)) &&
           score_get_agreement(&score) == 0,
       "a long row in another float type");

    score = (Score){.kind = VALUE_LOGITS, .class_axis = 0};
    score_add(&score, FLOATS(2, 1, 2, 3, 5, 0, 0), FLOATS(2, 3, 2, 1, 5, 0, 2), nullptr);
    OK(is_near(score_get_agreement(&score), 2.0 / 3), "classes along the first axis");

    score = (Score){.class_axis = -1};
    Array mask = {.type = DTYPE_S64, .shape = {1, {2}}, .data = (int64_t[]){1, 0}};
    score_add(&score, FLOATS(2, 6, 8, 900, 900), FLOATS(2, 6, 7, 900, 0), &mask);
    OK(is_near(score_get_sqnr(&score), 20), "padding rows are ignored");
}

static void test_failures(Arena *arena) {
    const struct {
        const char *description;
        const Array *expected, *actual;
    } failures[] = {
        {"NaN", FLOATS(1, 1, 2), FLOATS(1, 1, NAN)},
        {"infinity", FLOATS(1, 1, 2), FLOATS(1, 1, INFINITY)},
        {"another shape", FLOATS(1, 1, 2), FLOATS(2, 1, 2)},
        {"a missing result", FLOATS(1, 1, 2), nullptr},
    };
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        bool always_fails = true;
        for (ValueKind kind = VALUE_SIGNAL; kind <= VALUE_PROBABILITIES; kind++)
            always_fails &=
                compute_error(arena, kind, failures[i].expected, failures[i].actual) == INFINITY;
        OK(always_fails, "%s never passes", failures[i].description);
    }
    OK(compute_error(arena, VALUE_SIGNAL, FLOATS(1, 0, 0), FLOATS(1, 0, 1)) == INFINITY,
       "noise with a zero signal never passes");
    Score score = make_score(arena, VALUE_SIGNAL, FLOATS(1, NAN), FLOATS(1, NAN));
    OK(score_is_blank(&score), "a score without a finite element is blank");
}

static void test_masks_and_offsets(Arena *arena) {
    const float masks[] = {-INFINITY, -3e38F, -1e9F, -1e4F, 1e9F};
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        OK(is_near(compute_error(arena, VALUE_SIGNAL, FLOATS(1, masks[i], 6, -8),
                                 FLOATS(1, masks[i], 6, -7)),
                   0.01),
           "a mask value of %g is excluded from the signal", masks[i]);
    OK(is_near(compute_error(arena, VALUE_SIGNAL, FLOATS(1, 1, 1000), FLOATS(1, 2, 1000)), 1e-6),
       "large positive data is not treated as a mask");
    OK(is_near(compute_error(arena, VALUE_SIGNAL, FLOATS(2, 99, 101, 99, 101, 99, 101, 99, 101),
                             FLOATS(2, 99, 101, 99, 101, 99, 101, 99, 103)),
               0.5),
       "a constant offset is excluded from the signal");
    OK(is_near(compute_error(arena, VALUE_LOGITS, FLOATS(1, 1, 2, -INFINITY),
                             FLOATS(1, 1001, 1002, -INFINITY)),
               0),
       "a shift of logits is excluded from the noise");
}

static void test_sample_weights(Arena *arena) {
    Score score =
        make_score(arena, VALUE_SIGNAL, FLOATS(2, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1),
                   FLOATS(2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    const Array *large = FLOATS(2, 99, -99, 99, -99, 99, -99, 99, -99, 99, -99, 99, -99);
    score_add(&score, large, large, nullptr);
    OK(is_near(estimate_error(arena, &score, nullptr).mean, 0.5) && score_get_sqnr(&score) > 39,
       "a large sample does not dominate the per-sample error");

    score = make_score(arena, VALUE_SIGNAL, FLOATS(1, 0), FLOATS(1, 0.1F));
    for (int sign = -1; sign <= 1; sign += 2)
        score_add(&score, FLOATS(1, (float)sign), FLOATS(1, (float)sign + 0.1F), nullptr);
    OK(is_near(estimate_error(arena, &score, nullptr).mean, 0.015),
       "a scalar sample of 0 is normalized by the median power");
}

static void test_classes(Arena *arena) {
    OK(is_near(compute_error(arena, VALUE_KL_ONLY, FLOATS(1, 0, 0), FLOATS(1, logf(3), 0)),
               log(0.5 / 0.75) + log(0.5 / 0.25)),
       "the KL error is twice the divergence");
    OK(compute_error(arena, VALUE_DISTRIBUTION, FLOATS(1, 0.501F, 0.499F),
                     FLOATS(1, 0.499F, 0.501F)) == 0.25,
       "a changed top class counts despite a high SQNR");
}

static void test_integers(Arena *arena) {
    const int64_t large = (int64_t)1 << 60;
    Score score = make_score(
        arena, VALUE_SIGNAL,
        &(Array){.name = "", .type = DTYPE_S64, .shape = {1, {2}}, .data = (int64_t[]){7, large}},
        &(Array){
            .name = "", .type = DTYPE_S64, .shape = {1, {2}}, .data = (int64_t[]){7, large + 1}});
    OK(!score.is_float && score_get_agreement(&score) == 0.5,
       "integers agree only if they are equal");
    score_add(&score,
              &(Array){.name = "", .type = DTYPE_S64, .shape = {1, {1}}, .data = (int64_t[]){7}},
              &(Array){.name = "", .type = DTYPE_S64, .shape = {1, {2}}, .data = (int64_t[]){7, 7}},
              nullptr);
    OK(score_get_agreement(&score) == 0.25 && score.total.size_change == 1,
       "a sample of a different length has zero agreement");
}

// The ratio of the upper bound to the mean, where only the first sample has the amplitude `first`.
static double compute_margin(Arena *arena, size_t sample_count, float first) {
    Score score = make_score(arena, VALUE_PROBABILITIES, FLOATS(1, 1), FLOATS(1, 1 - first));
    while (score.sample_count < sample_count)
        score_add(&score, FLOATS(1, 1), FLOATS(1, 0.99F), nullptr);
    ErrorEstimate estimate = estimate_error(arena, &score, nullptr);
    return estimate.high / estimate.mean;
}

static void test_margins(Arena *arena) {
    OK(compute_margin(arena, 64, 0.01F) < 1.05, "many equal samples need almost no margin");
    OK(compute_margin(arena, 3, 0.01F) > 1.5 && compute_margin(arena, 1, 0.01F) > 3,
       "fewer samples increase the margin");
    OK(compute_margin(arena, 64, 0.5F) > 5, "a heavy tail increases the margin");

    Score confident = make_score(arena, VALUE_DISTRIBUTION, FLOATS(1, 1, 0), FLOATS(1, 1, 0));
    Score logits = make_score(arena, VALUE_CLASS_SCORES, FLOATS(1, 30, -30), FLOATS(1, 29, -29));
    OK(estimate_error(arena, &confident, nullptr).high == 0 &&
           estimate_error(arena, &confident, &logits).high > 0.1,
       "the upper bound includes the logit noise of saturated probabilities");
}

void run_tests(Context *context) {
    test_pooled_metrics(context->arena);
    test_rows(context->arena);
    test_failures(context->arena);
    test_masks_and_offsets(context->arena);
    test_sample_weights(context->arena);
    test_classes(context->arena);
    test_integers(context->arena);
    test_margins(context->arena);
}
