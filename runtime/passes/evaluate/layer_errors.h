// Per-layer error analysis: a score for each activation, in any subgraph, that a float model and
// its quantized version have in common.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/execute/segmentation.h"
#include "runtime/passes/evaluate/output_selection.h"
#include "runtime/passes/evaluate/value_matching.h"

enum { LAYER_BINS = 96 };

// A histogram of the float model's finite elements.
typedef struct LayerHistogram {
    double low, high; // divided into equal bins; includes the representable range
    uint64_t counts[LAYER_BINS];
    uint64_t clipped; // the number of elements that saturate when quantized
} LayerHistogram;

typedef struct LayerScore {
    Score score;
    const char *op; // the producer's operator; "input" if there is no producer
    ScalarQuantParams qparams;
    double min_value, max_value;        // range of the float model's finite elements
    double error_before;                // the maximum over the nearest upstream layers
    bool is_error_source;               // it is quantized, or a weight since the previous layer is
    const LayerHistogram *distribution; // nullptr unless the layer is among the worst
} LayerScore;
typedef Vec(LayerScore) LayerScores;

typedef struct LayerOptions {
    Strings clamping_operators;
    Segmentation segmentation;
    Scores selected;      // layers with these names use their kinds, and record their samples
    size_t distributions; // the number of histograms, for the layers that add the most error
} LayerOptions;

// Both models must be finished, and `original` must have its types inferred. They run in segments,
// without the runtime's optimizer, and the float activations of a sample go to a temporary file if
// they are large. A value in a loop is measured in the first iteration only. `layers` is allocated
// in the context, in graph order. Returns false after `fail`.
bool layers_compare(const Model *original, const Model *quantized, Samples *samples,
                    LayerOptions options, LayerScores *layers);

// Returns the ratio of noise power to signal power, regardless of the layer's metric.
double get_layer_error(const LayerScore *layer);
// Returns the error that the layer's own quantization adds to that of its inputs. It is 0 for a
// layer that only amplifies an error, since that has no quantization to change.
double get_added_error(const LayerScore *layer);
// The minimum and maximum real values that `qparams` can represent.
double get_representable_min(ScalarQuantParams qparams);
double get_representable_max(ScalarQuantParams qparams);
