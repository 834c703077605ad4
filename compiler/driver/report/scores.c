// Formats accuracy and speed measurements, as text and as JSON.
#include "compiler/driver/driver.h"

#include <math.h>

// A confidence interval that is wider than this, in dB, is reported along with the mean.
static constexpr double max_unreported_interval_width = 2;

static const char *const kind_names[] = {
    [VALUE_SIGNAL] = "signal",
    [VALUE_LOGITS] = "logits",
    [VALUE_KL_ONLY] = "logits",
    [VALUE_CLASS_SCORES] = "class scores",
    [VALUE_DISTRIBUTION] = "distribution",
    [VALUE_PROBABILITIES] = "probabilities",
};

double compute_score_decibels(Arena *arena, const Score *score) {
    return error_to_decibels(estimate_error(arena, score, nullptr).mean);
}

bool score_has_agreement(const Score *score) {
    return !score->is_float || score_has_classes(score);
}

static double compute_relative_change(Perplexities perplexities) {
    return perplexities.quantized / perplexities.original - 1;
}

// Text --------------------------------------------------------------------------------------------

const char *format_score_name(Arena *arena, const Score *score) {
    return score->proxy_for ? format(arena, "%s (for %s)", score->name, score->proxy_for)
                            : score->name;
}

const char *format_score_remarks(Arena *arena, const Score *score) {
    Text text = {.arena = arena};
    if (score_has_divergence(score) && !score->shape_mismatch_count)
        text_add(&text, "; KL %.3g", score_get_divergence(score));
    if (score_has_perplexities(score)) {
        Perplexities perplexities = score_get_perplexities(score);
        text_add(&text, "; perplexity %.2f -> %.2f (%+.1f%%)", perplexities.original,
                 perplexities.quantized, 100 * compute_relative_change(perplexities));
    }
    if (score->shape_mismatch_count)
        text_add(&text, "; shape mismatch in %zu of %zu sample%s", score->shape_mismatch_count,
                 score->sample_count, get_plural_suffix(score->sample_count));
    if (score->total.size_change > 0)
        text_add(&text, ", longer or shorter by up to %.2g%%", 100 * score->total.size_change);
    if (score->role != SCORE_EVALUATED)
        text_add(&text, "; %snot evaluated", score->role == SCORE_CACHE ? "a cache, " : "");
    return text_get_string(&text);
}

const char *format_score(Arena *arena, const Score *score) {
    Text text = {.arena = arena};
    text_add(&text, "%s: ", format_score_name(arena, score));
    if (score_is_blank(score))
        text_add(&text, "no signal");
    else if (score->is_float && score->shape_mismatch_count)
        text_add(&text, "not comparable");
    else if (score->is_float && !isfinite(compute_score_decibels(arena, score)))
        text_add(&text, "not finite");
    else if (score->is_float)
        text_add(&text, "%.1f dB", compute_score_decibels(arena, score));
    if (score_has_agreement(score))
        text_add(&text, score->is_float ? ", %.1f%% top-1 agreement" : "%.1f%% equal",
                 100 * score_get_agreement(score));
    text_add(&text, "%s", format_score_remarks(arena, score));
    return text_get_string(&text);
}

const char *format_accuracy(Arena *arena, const Evaluation *evaluation) {
    if (!evaluation->worst) return "no float output to evaluate";
    const ErrorEstimate *error = &evaluation->error;
    double mean = error_to_decibels(error->mean), low = error_to_decibels(error->high),
           high = error_to_decibels(error->low);
    if (!(high - low > max_unreported_interval_width)) return format(arena, "%.1f dB", mean);
    return format(arena, "%.1f to %.1f dB (mean %.1f dB)", low, high, mean);
}

static const char *format_milliseconds(Arena *arena, double seconds) {
    return seconds < 0.1 ? format(arena, "%.3g ms", 1000 * seconds)
                         : format(arena, "%.0f ms", 1000 * seconds);
}

static const char *format_timing(Arena *arena, double float_seconds, double seconds,
                                 const char *setting) {
    return format(arena, "%.2fx the float model %s (%s vs %s)", float_seconds / seconds, setting,
                  format_milliseconds(arena, seconds), format_milliseconds(arena, float_seconds));
}

Strings format_speed(Arena *arena, Speed speed) {
    static constexpr char machine[] = "in ONNX Runtime on this machine";
    Strings rows = {};
    if (speed.step_seconds > 0)
        PUSH(arena, rows,
             format_timing(arena, speed.float_step_seconds, speed.step_seconds,
                           format(arena, "for a one-token step, %s", machine)));
    const char *setting = machine;
    if (speed.prefill_length)
        setting = format(arena, "for a prefill of %zu token%s%s%s", speed.prefill_length,
                         get_plural_suffix(speed.prefill_length), rows.count ? "" : ", ",
                         rows.count ? "" : machine);
    PUSH(arena, rows, format_timing(arena, speed.float_seconds, speed.seconds, setting));
    return rows;
}

// JSON --------------------------------------------------------------------------------------------

static void describe_score(Arena *arena, cJSON *json, const Score *score) {
    cJSON_AddStringToObject(json, "name", score->name);
    if (score->proxy_for) cJSON_AddStringToObject(json, "stands_for", score->proxy_for);
    cJSON_AddBoolToObject(json, "judged", score->role == SCORE_EVALUATED);
    if (score->role == SCORE_CACHE) cJSON_AddTrueToObject(json, "cache");
    if (score_has_agreement(score))
        cJSON_AddNumberToObject(json, "agreement", score_get_agreement(score));
    if (score->shape_mismatch_count) {
        cJSON_AddNumberToObject(json, "shape_mismatches", (double)score->shape_mismatch_count);
        cJSON_AddNumberToObject(json, "size_change", score->total.size_change);
    }
    if (!score->is_float) return;
    cJSON_AddStringToObject(json, "kind", kind_names[score_get_kind(score)]);
    cJSON_AddNumberToObject(json, "accuracy", compute_score_decibels(arena, score));
    cJSON_AddNumberToObject(json, "sqnr", score_get_sqnr(score));
    cJSON_AddNumberToObject(json, "cosine", score_get_cosine(score));
    if (score_has_divergence(score))
        cJSON_AddNumberToObject(json, "kl", score_get_divergence(score));
    if (!score_has_perplexities(score)) return;
    Perplexities perplexities = score_get_perplexities(score);
    cJSON_AddNumberToObject(json, "float_perplexity", perplexities.original);
    cJSON_AddNumberToObject(json, "perplexity", perplexities.quantized);
    cJSON_AddNumberToObject(json, "perplexity_change", compute_relative_change(perplexities));
}

static void describe_speed(cJSON *json, Speed speed) {
    cJSON_AddNumberToObject(json, "float_seconds", speed.float_seconds);
    cJSON_AddNumberToObject(json, "seconds", speed.seconds);
    if (speed.prefill_length)
        cJSON_AddNumberToObject(json, "prefill_tokens", (double)speed.prefill_length);
    if (speed.step_seconds > 0) {
        cJSON_AddNumberToObject(json, "float_step_seconds", speed.float_step_seconds);
        cJSON_AddNumberToObject(json, "step_seconds", speed.step_seconds);
    }
}

void describe_accuracy(Arena *arena, cJSON *json, const Accuracy *accuracy) {
    const Evaluation *evaluation = &accuracy->evaluation;
    cJSON *measured = cJSON_AddObjectToObject(json, "accuracy");
    cJSON_AddNumberToObject(measured, "samples", (double)samples_get_count(accuracy->samples));
    cJSON_AddBoolToObject(measured, "validated", accuracy->is_validated);
    cJSON_AddNumberToObject(measured, "raised", (double)accuracy->fallbacks.count);
    if (isfinite(accuracy->min_sqnr))
        cJSON_AddNumberToObject(measured, "floor", accuracy->min_sqnr);
    if (evaluation->worst) {
        double interval[] = {error_to_decibels(evaluation->error.high),
                             error_to_decibels(evaluation->error.low)};
        cJSON_AddNumberToObject(measured, "worst", error_to_decibels(evaluation->error.mean));
        cJSON_AddItemToObject(measured, "interval", cJSON_CreateDoubleArray(interval, 2));
    }
    describe_speed(measured, accuracy->speed);
    cJSON *scores = cJSON_AddArrayToObject(measured, "scores");
    EACH_REF (score, evaluation->comparison.scores)
        describe_score(arena, json_append_object(scores), score);
}
