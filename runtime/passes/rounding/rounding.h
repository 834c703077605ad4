// Uses the calibration samples to round a weight for the minimum error in the layer's output,
// rather than in the weight. See docs/rounding.md.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/quant_spec.h"

typedef struct RoundingAlgorithm RoundingAlgorithm; // see algorithm.h

// Returns the algorithm `name`, or nullptr if there is none. A null `name` selects GPTQ.
const RoundingAlgorithm *find_rounding_algorithm(const char *name);

// Lives as long as the context, and caches its results.
typedef struct WeightRounder WeightRounder;

typedef struct RounderOptions {
    Samples *samples;
    double memory; // in bytes, for the Hessians of one pass over the samples
    // Rounds one layer at a time, in execution order. Each reads the outputs of the quantized
    // layers before it, and corrects for their error.
    bool is_sequential;
} RounderOptions;

typedef struct QuantizedWeight {
    QuantParameters parameters;
    const Tensor *quantized;
    const Tensor *bias_shift; // the bias correction, one f32 per output channel; or nullptr
} QuantizedWeight;

typedef struct LinearLayer {
    const RoundingAlgorithm *algorithm;
    const Tensor *weight;
    int axes[MAX_RANK]; // axes of `weight`: output channels, input channels, then the window
    QuantScheme scheme;
    Grouping grouping;
    int pair_axis;                        // as in ScaleLimits
    Vec(const Im2colSpec *) im2col_specs; // one per consumer, all with the same `groups`
    bool has_adjustable_bias;             // the caller will add `bias_shift` to the bias
    QuantizedWeight result;
} LinearLayer;
typedef Vec(LinearLayer *) LinearLayers;

WeightRounder *rounder_new(Context *context, RounderOptions options);

// Replaces each layer's `result`, which must be complete, if its algorithm has a smaller error on
// the holdout rows. Only scales found by the MSE search may change. The layers' inputs are values
// of the engine's model, which is run only for layers that are not cached. Returns false after
// `fail`.
bool rounder_round_layers(WeightRounder *rounder, const Engine *engine, LinearLayers layers);
