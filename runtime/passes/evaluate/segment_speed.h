// Timing two models one after the other, with one segment of one model loaded at a time. A model's
// time is the sum of its segments' least CPU times. Private to speed.c.
#pragma once

#include "runtime/execute/segmentation.h"
#include "runtime/passes/evaluate/speed.h"

// Times the only sample in `sample`. False after `fail`.
bool measure_segment_speed(const Model *original, const Model *quantized, Segmentation segmentation,
                           Samples *sample, Speed *speed);

// Times a prefill, and a one-token step if the shapes allow it. samples_get_language_model must
// accept `samples`. False after `fail`.
bool measure_language_speed(const Model *original, const Model *quantized,
                            Segmentation segmentation, Samples *samples, Speed *speed);
