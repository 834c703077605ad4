// How close one value of a quantized model is to that of the float model, over some samples.
#pragma once

#include "runtime/passes/evaluate/channel_variance.h"
#include "runtime/passes/evaluate/sample_error.h"

// Only a projection to at least this many classes may be logits whatever its name.
enum { MIN_UNNAMED_CLASSES = 1000 };

// What a value's elements mean, which determines its metric.
typedef enum ValueKind {
    VALUE_SIGNAL,
    VALUE_POSSIBLE_LOGITS, // VALUE_LOGITS if their softmax has a clear peak; otherwise a signal
    VALUE_LOGITS,          // class scores that define a softmax distribution
    VALUE_KL_ONLY,         // logits that the user wants evaluated by KL divergence alone
    VALUE_CLASS_SCORES,    // only the differences within a row matter
    VALUE_DISTRIBUTION,    // the probabilities of exclusive classes
    VALUE_PROBABILITIES,   // independent ones
} ValueKind;

// The threshold applies only to the first.
typedef enum ScoreRole {
    SCORE_EVALUATED,
    SCORE_PROXIED, // other values are evaluated instead
    SCORE_CACHE,
    SCORE_UNSELECTED,
} ScoreRole;

// Initialize the first group of fields.
typedef struct Score {
    const char *name;
    ScoreRole role;
    ValueKind kind;
    int class_axis;        // -1 for the last
    const char *proxy_for; // the output that this inner value is evaluated for, or nullptr

    bool is_float;
    size_t sample_count, shape_mismatch_count;
    SampleError total;        // sums, or maxima for peaks and `size_change`; `mean` is not set
    Vec(SampleError) samples; // as many as score_reserve made room for
    ChannelVariance
        *channel_variance; // variance of the float model's value; nullptr if it is not tracked
} Score;
typedef Vec(Score) Scores;

// A score with the first group of fields of `specification`, which can record `sample_count`
// samples. One without records has only the pooled figures at the end of this file.
Score score_reserve(Arena *arena, const Score *specification, size_t sample_count);

// Allocates only if the score tracks its channel variance. `actual` and `padding_mask` may be
// nullptr.
void score_add(Score *score, const Array *expected, const Array *actual, const Array *padding_mask);
// Like score_add, for the logits of a language model on `tokens`, which may be nullptr.
void score_add_predictions(Score *score, const Array *expected, const Array *actual,
                           const Array *padding_mask, const Array *tokens);
void score_add_error(Score *score, const SampleError *error);

const Score *scores_find(Scores scores, const char *name); // nullptr if not found

// The kind, with VALUE_POSSIBLE_LOGITS resolved from the samples.
ValueKind score_get_kind(const Score *score);
bool score_has_classes(const Score *score);
bool score_has_divergence(const Score *score);
// Whether the float model gave no finite element, or both models gave only zeros.
bool score_is_blank(const Score *score);

// Pooled over all samples.
double score_get_sqnr(const Score *score); // in dB
double score_get_cosine(const Score *score);
double score_get_agreement(const Score *score); // top-1 agreement, or equal fraction of integers
double score_get_divergence(const Score *score);

typedef struct Perplexities {
    double original, quantized;
} Perplexities;
bool score_has_perplexities(const Score *score);
Perplexities score_get_perplexities(const Score *score);

// Between dB and the ratio of noise power to signal power.
double error_to_decibels(double error);
double decibels_to_error(double decibels);
