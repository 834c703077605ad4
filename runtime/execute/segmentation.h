// The settings by which a large model is cut into segments; see segment_runner.h.
#pragma once

#include "runtime/engine/engine.h"

typedef struct Segmentation {
    double weight_budget; // of one segment, in bytes; INFINITY for a single segment
    Strings stochastic_operators;
} Segmentation;

// Reads the engine's options. `engine` must outlive the result.
Segmentation get_segmentation(Engine *engine);

// Returns the size of the constants that the nodes of `model` read, counted for each use.
double compute_weight_bytes(const Model *model);
