#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/engine/engine.h"

// Runs the samples through the model of `original`, and updates the statistics of each value whose
// `statistics` is allocated. False after `fail`.
bool observe_samples(const Engine *original, Samples *samples);
