#include "runtime/passes/evaluate/score.h"

#include <math.h>

// An exact result is reported as this, which no rounded one reaches.
static constexpr double max_decibels = 200;

// Trained logits put at least this probability on the top class, on average, and have at most this
// standard deviation. An embedding fails the first test, and a regression output usually either.
static constexpr double min_top_probability = 0.05;
static constexpr double max_logit_deviation = 20;

Score score_reserve(Arena *arena, const Score *specification, size_t sample_count) {
    return (Score){
        .name = specification->name,
        .role = specification->role,
        .kind = specification->kind,
        .class_axis = specification->class_axis,
        .proxy_for = specification->proxy_for,
        .samples = {.items = NEW_ARRAY(arena, SampleError, sample_count), .capacity = sample_count},
    };
}

void score_add_error(Score *score, const SampleError *error) {
    score->sample_count++;
    score->shape_mismatch_count += error->has_shape_mismatch;
    if (score->samples.count < score->samples.capacity)
        score->samples.items[score->samples.count++] = *error;

    SampleError *total = &score->total;
    total->size_change = fmax(total->size_change, error->size_change);
    total->peak_noise = fmax(total->peak_noise, error->peak_noise);
    total->peak_gap_noise = fmax(total->peak_gap_noise, error->peak_gap_noise);
    total->signal += error->signal;
    total->noise += error->noise;
    total->energy += error->energy;
    total->element_count += error->element_count;
    total->variation += error->variation;
    total->unmasked_noise += error->unmasked_noise;
    total->row_variation += error->row_variation;
    total->row_noise += error->row_noise;
    total->row_count += error->row_count;
    total->disagreement_count += error->disagreement_count;
    total->divergence += error->divergence;
    total->top_probability += error->top_probability;
    total->prediction_count += error->prediction_count;
    total->float_loss += error->float_loss;
    total->loss += error->loss;
}

void score_add(Score *score, const Array *expected, const Array *actual,
               const Array *padding_mask) {
    score_add_predictions(score, expected, actual, padding_mask, nullptr);
}

void score_add_predictions(Score *score, const Array *expected, const Array *actual,
                           const Array *padding_mask, const Array *tokens) {
    SampleErrorOptions options = {
        .class_axis = score->class_axis,
        .computes_divergence = score->kind == VALUE_POSSIBLE_LOGITS ||
                               score->kind == VALUE_LOGITS || score->kind == VALUE_KL_ONLY,
        .padding_mask = padding_mask,
        .tokens = tokens,
    };
    SampleError error = compute_sample_error(expected, actual, options);
    score->is_float = dtype_is_float(expected->type);
    score_add_error(score, &error);
    if (score->channel_variance && score->is_float && expected->data)
        channel_variance_add(score->channel_variance, expected);
}

const Score *scores_find(Scores scores, const char *name) {
    EACH_REF (score, scores)
        if (string_equal(score->name, name)) return score;
    return nullptr;
}

ValueKind score_get_kind(const Score *score) {
    const SampleError *total = &score->total;
    bool has_one_class = total->row_count && total->element_count == (double)total->row_count;
    switch (score->kind) {
    case VALUE_POSSIBLE_LOGITS:
        return total->element_count >= MIN_UNNAMED_CLASSES * (double)total->row_count &&
                       total->top_probability > min_top_probability * (double)total->row_count &&
                       sqrt(total->row_variation / total->element_count) <= max_logit_deviation
                   ? VALUE_LOGITS
                   : VALUE_SIGNAL;
    case VALUE_LOGITS:
    case VALUE_CLASS_SCORES: return has_one_class ? VALUE_SIGNAL : score->kind;
    default: return score->kind;
    }
}

bool score_has_classes(const Score *score) {
    ValueKind kind = score_get_kind(score);
    return score->is_float && kind != VALUE_SIGNAL && kind != VALUE_PROBABILITIES;
}

bool score_has_divergence(const Score *score) {
    ValueKind kind = score_get_kind(score);
    return score->is_float && (kind == VALUE_LOGITS || kind == VALUE_KL_ONLY);
}

bool score_is_blank(const Score *score) {
    return score->is_float && !score->shape_mismatch_count && score->total.signal == 0 &&
           score->total.noise == 0;
}

double score_get_sqnr(const Score *score) {
    const SampleError *total = &score->total;
    if (score->shape_mismatch_count || isnan(total->noise)) return -INFINITY;
    return error_to_decibels(total->noise > 0 ? total->noise / total->signal : 0);
}

double score_get_cosine(const Score *score) {
    const SampleError *total = &score->total;
    double product = (total->signal + total->energy - total->noise) / 2;
    return total->noise == 0 ? 1 : product / sqrt(total->signal * total->energy);
}

// A sample of another shape counts as an average one in which nothing agrees.
double score_get_agreement(const Score *score) {
    const SampleError *total = &score->total;
    if (!score->sample_count) return 0;
    double disagreement = (double)total->disagreement_count / fmax((double)total->row_count, 1);
    return (1 - disagreement) *
           (1 - (double)score->shape_mismatch_count / (double)score->sample_count);
}

double score_get_divergence(const Score *score) {
    return score->total.divergence / fmax((double)score->total.row_count, 1);
}

bool score_has_perplexities(const Score *score) {
    return score->total.prediction_count && !score->shape_mismatch_count;
}

Perplexities score_get_perplexities(const Score *score) {
    double count = (double)score->total.prediction_count;
    return (Perplexities){.original = exp(score->total.float_loss / count),
                          .quantized = exp(score->total.loss / count)};
}

double error_to_decibels(double error) {
    return fmin(-10 * log10(error), max_decibels);
}

double decibels_to_error(double decibels) {
    return pow(10, -decibels / 10);
}
