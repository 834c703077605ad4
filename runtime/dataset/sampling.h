// Deterministic subsets of samples.
#pragma once

#include "runtime/dataset/samples.h"

// Returns at most `max_count` of `samples`: a stratified subset, or a prefix if they carry state.
Samples *select_spread_samples(Arena *arena, Samples *samples, size_t max_count);

// Divides `all` into `count` samples for `held_out`, and the others for `remaining`. Samples that
// carry state are held out as a suffix, where the error of the state has accumulated.
void hold_out_samples(Arena *arena, Samples *all, size_t count, Samples **remaining,
                      Samples **held_out);
