#include "runtime/passes/evaluate/accuracy.h"

#include <math.h>

bool accuracy_check(Context *context, const Accuracy *accuracy, bool requires_measurement) {
    const Evaluation *evaluation = &accuracy->evaluation;
    double decibels = error_to_decibels(evaluation->error.mean);
    if (evaluation->comparison.run_error)
        return fail(context, "the quantized model does not run: %s",
                    evaluation->comparison.run_error);
    if (evaluation->worst && decibels < accuracy->min_sqnr)
        return fail_limit(context, "'%s' has an SQNR of %.1f dB, below --min-sqnr %g",
                          evaluation->worst->name, decibels, accuracy->min_sqnr);
    if (!requires_measurement || accuracy->min_sqnr == -INFINITY) return true;
    if (accuracy->unmeasurable.count)
        return fail_limit(context,
                          "--min-sqnr cannot be verified: output '%s' has no float signal to "
                          "evaluate; select other outputs with --judge",
                          accuracy->unmeasurable.items[0]);
    return evaluation->worst ||
           fail_limit(context,
                      "--min-sqnr cannot be verified: there is no float output to evaluate");
}

static const char *get_output_name(const Score *score) {
    return score->proxy_for ? score->proxy_for : score->name;
}

// A blank part of an output, such as an empty tensor, does not matter if another part has a signal.
void accuracy_add_blank_outputs(Arena *arena, Accuracy *accuracy) {
    Scores scores = accuracy->evaluation.comparison.scores;
    Map handled_outputs = {};
    EACH_REF (score, scores)
        if (score->role == SCORE_EVALUATED && !score_is_blank(score))
            map_put(arena, &handled_outputs, get_output_name(score), score);
    EACH_REF (score, scores) {
        if (score->role != SCORE_EVALUATED || map_get(&handled_outputs, get_output_name(score)))
            continue;
        map_put(arena, &handled_outputs, get_output_name(score), score);
        PUSH(arena, accuracy->unmeasurable, get_output_name(score));
    }
}

void report_accuracy_warnings(Context *context, const Accuracy *accuracy) {
    EACH (output, accuracy->unmeasurable)
        warn_user(context,
                  "the accuracy of output '%s' is unknown: it has no float signal to evaluate",
                  output);
    EACH_REF (score, accuracy->evaluation.comparison.scores)
        if (score->total.size_change > 0 && !score->proxy_for)
            warn_user(context,
                      "the length of output '%s' changes in %zu of %zu sample%s, by up to %.2g%%",
                      score->name, score->shape_mismatch_count, score->sample_count,
                      get_plural_suffix(score->sample_count), 100 * score->total.size_change);
}
