// Finds the layers that make a quantized model, from any quantizer, slower than the float model.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/execute/segmentation.h"

// Profiles `run_count` runs of each finished model on the first of `samples`. Returns the end of a
// warning, which names the layers that lose the most time as the input model does, or says why
// profiling failed. It is allocated in the context.
const char *describe_slow_layers(const Model *original, const Model *quantized,
                                 Segmentation segmentation, Samples *samples, size_t run_count);
