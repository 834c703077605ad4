#include "runtime/passes/evaluate/metric.h"

#include "runtime/passes/evaluate/median.h"

#include <math.h>

// Confidence intervals ----------------------------------------------------------------------------

typedef Vec(double) Series; // one number for each sample

// In standard errors. A search favors the candidates whose error was underestimated, so the bound
// is one-sided.
static constexpr double confidence = 2.5;

static ErrorEstimate make_exact_estimate(double error) {
    return (ErrorEstimate){.mean = error, .low = error, .high = error};
}

static ErrorEstimate select_worse_estimate(ErrorEstimate a, ErrorEstimate b) {
    return (ErrorEstimate){
        .mean = fmax(a.mean, b.mean), .low = fmax(a.low, b.low), .high = fmax(a.high, b.high)};
}

// In units of the squared mean. A sample is one observation, except that a window of text averages
// over many runs of correlated tokens.
static double get_prior_variance(const Score *score) {
    enum { CORRELATED_TOKEN_COUNT = 16 };
    double token_count = (double)score->total.prediction_count / (double)score->sample_count;
    return token_count > CORRELATED_TOKEN_COUNT ? CORRELATED_TOKEN_COUNT / token_count : 1;
}

// Few samples say little about the variance, so it includes one prior observation. A heavy tail
// means that the samples have probably missed a larger error, so the upper quantile gets the
// Cornish-Fisher correction for their skewness.
static ErrorEstimate estimate_mean(const Score *score, Series series) {
    double count = (double)series.count, mean = 0, squares = 0, cubes = 0;
    EACH (value, series) mean += value / count;
    if (!isfinite(mean)) return make_exact_estimate(INFINITY);
    if (mean <= 0) return make_exact_estimate(0);
    EACH (value, series) {
        double deviation = value / mean - 1;
        squares += deviation * deviation;
        cubes += deviation * deviation * deviation;
    }
    double variance = (squares + get_prior_variance(score)) / count,
           relative_error = sqrt(variance / count);
    double skewness = fmax(cubes / count / pow(variance, 1.5), 0);
    double quantile = confidence + skewness * (2 * confidence * confidence + 1) / 6 / sqrt(count);
    return (ErrorEstimate){.mean = mean,
                           .low = mean / (1 + confidence * relative_error),
                           .high = mean * (1 + quantile * relative_error)};
}

static double compute_noise_ratio(double noise, double signal) {
    return noise == 0 ? 0 : noise / signal;
}

// Criteria ----------------------------------------------------------------------------------------

// The terms are those of the delta method for a ratio of sums.
static ErrorEstimate estimate_pooled_error(Arena *arena, const Score *score) {
    double ratio = compute_noise_ratio(score->total.noise, score->total.signal);
    double mean_signal = score->total.signal / (double)score->samples.count;
    Series terms = {};
    EACH_REF (sample, score->samples)
        PUSH(arena, terms,
             ratio + compute_noise_ratio(sample->noise - ratio * sample->signal, mean_signal));
    return estimate_mean(score, terms);
}

// With fewer numbers than this in all, an offset cannot be told from the data.
enum { MIN_ELEMENTS_FOR_OFFSET = 8 };
// Below this fraction of the typical power, a sample counts as zero, and has no scale of its own.
static constexpr double zero_power_fraction = 1e-10;

static double find_offset(Arena *arena, const Score *score) {
    Series means = {};
    EACH_REF (sample, score->samples)
        if (sample->element_count > 0) PUSH(arena, means, sample->mean);
    return score->total.element_count < MIN_ELEMENTS_FOR_OFFSET
               ? 0
               : find_median(arena, means.items, means.count);
}

// The informative power of each element. Removing the offset must not add power.
static double compute_power(const SampleError *sample, bool has_classes, double offset) {
    if (has_classes) return sample->row_variation / sample->element_count;
    double level = fmin(fabs(sample->mean), fabs(sample->mean - offset));
    return sample->variation / sample->element_count + level * level;
}

static ErrorEstimate estimate_relative_error(Arena *arena, const Score *score) {
    bool has_classes = score_has_classes(score);
    double offset = find_offset(arena, score);
    Series nonzero_powers = {}, ratios = {};
    EACH_REF (sample, score->samples) {
        if (sample->element_count == 0) continue;
        double power = compute_power(sample, has_classes, offset);
        if (power > 0) PUSH(arena, nonzero_powers, power);
    }
    // If every sample's power is 0 without the offset, the power includes the offset.
    double typical_power = nonzero_powers.count
                               ? find_median(arena, nonzero_powers.items, nonzero_powers.count)
                               : score->total.signal / score->total.element_count;

    EACH_REF (sample, score->samples) {
        if (sample->element_count == 0) continue;
        // A sample of very few numbers may be near zero by chance, which is no small scale.
        double degrees_of_freedom =
            sample->element_count - (has_classes ? (double)sample->row_count : 0);
        double power = compute_power(sample, has_classes, offset);
        bool has_zero_power = power <= zero_power_fraction * typical_power;
        if (has_zero_power) power = typical_power;
        power = fmax(power, typical_power * pow(4, 1 - fmax(degrees_of_freedom, 1)));
        double typical_row_ratio = has_zero_power || has_classes ? 0 : sample->typical_row_ratio;
        double noise = has_classes ? sample->row_noise : sample->unmasked_noise;
        PUSH(arena, ratios,
             fmax(compute_noise_ratio(noise / sample->element_count, power), typical_row_ratio));
        if (isnan(noise)) return make_exact_estimate(INFINITY);
    }
    return estimate_mean(score, ratios);
}

// The pooled error, or more if channel offsets make up most of the signal.
// Trained features have means of about the size of their variation, so offsets count up to that.
static ErrorEstimate estimate_centered_error(Arena *arena, const Score *score) {
    double variance = score->channel_variance ? channel_variance_get(score->channel_variance) : 0;
    Series errors = {};
    EACH_REF (sample, score->samples)
        if (variance > 0 && sample->element_count > 0)
            PUSH(arena, errors, sample->unmasked_noise / sample->element_count / (2 * variance));
    // Its terms vary with the size of a sample, so the pooled criterion gives a better interval.
    double mean = estimate_mean(score, errors).mean;
    ErrorEstimate pooled = estimate_pooled_error(arena, score);
    if (!isnormal(pooled.mean) || mean <= pooled.mean) return pooled;
    double factor = mean / pooled.mean;
    return (ErrorEstimate){.mean = mean, .low = pooled.low * factor, .high = pooled.high * factor};
}

static ErrorEstimate estimate_divergence_error(Arena *arena, const Score *score) {
    Series errors = {};
    EACH_REF (sample, score->samples)
        if (sample->row_count)
            PUSH(arena, errors, 2 * sample->divergence / (double)sample->row_count);
    return estimate_mean(score, errors);
}

// Noise of relative amplitude r changes the top class of many Gaussian scores in about 2r of the
// rows. Near ties change under any noise, so one standard deviation of the count is ignored, unless
// half of the rows change.
static ErrorEstimate estimate_agreement_error(const Score *score) {
    double count = (double)score->total.disagreement_count, rows = (double)score->total.row_count;
    if (2 * count < rows) count -= sqrt(count);
    return make_exact_estimate(pow(compute_noise_ratio(count, rows) / 2, 2));
}

// A confident row hides the noise of its logits, and the samples may hold no other kind. So this is
// the error that a new sample near a decision boundary would add, with the worst noise that was
// seen. The slope there is 1/4, and a row that changes its class has a noise of 2.
static double predict_boundary_error(const Score *score, const Score *logits) {
    enum { MAX_BOUNDARY_ROWS = 2 }; // in a sequence, a shifted symbol changes two rows
    double rows =
        fmin((double)score->total.row_count / (double)score->sample_count, MAX_BOUNDARY_ROWS);
    double noise = score->kind == VALUE_DISTRIBUTION
                       ? rows * fmin(logits->total.peak_gap_noise / 16, 2)
                       : fmin(logits->total.peak_noise / 16, 1);
    return compute_noise_ratio(noise, score->total.signal + 0.25); // with that sample's own signal
}

// The metric --------------------------------------------------------------------------------------

static ErrorEstimate estimate_additive_error(Arena *arena, const Score *score) {
    if (score->shape_mismatch_count) return make_exact_estimate(INFINITY);
    if (!score->is_float) return estimate_agreement_error(score);
    switch (score_get_kind(score)) {
    case VALUE_LOGITS:
        return select_worse_estimate(estimate_relative_error(arena, score),
                                     estimate_divergence_error(arena, score));
    case VALUE_KL_ONLY: return estimate_divergence_error(arena, score);
    case VALUE_CLASS_SCORES: return estimate_relative_error(arena, score);
    case VALUE_DISTRIBUTION: return estimate_pooled_error(arena, score);
    case VALUE_PROBABILITIES: return estimate_centered_error(arena, score);
    default:
        return select_worse_estimate(estimate_relative_error(arena, score),
                                     estimate_centered_error(arena, score));
    }
}

double compute_additive_error(Arena *arena, const Score *score) {
    return estimate_additive_error(arena, score).mean;
}

ErrorEstimate estimate_error(Arena *arena, const Score *score, const Score *logits) {
    ErrorEstimate estimate = estimate_additive_error(arena, score);
    if (logits && !score_is_blank(score)) estimate.high += predict_boundary_error(score, logits);
    if (score_has_classes(score) && score->kind != VALUE_KL_ONLY)
        estimate = select_worse_estimate(estimate, estimate_agreement_error(score));
    return estimate;
}
