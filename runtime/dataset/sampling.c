#include "runtime/dataset/sampling.h"

#include <math.h>

// One index from each of `count` equal strata of `total`. The offset within a stratum follows the
// golden ratio, so that no period in the order of the samples can align with it.
static size_t *choose_stratified_indices(Arena *arena, size_t total, size_t count) {
    static constexpr double golden_ratio = 0.6180339887498949;
    size_t *indices = NEW_ARRAY(arena, size_t, count);
    for (size_t stratum = 0; stratum < count; stratum++) {
        size_t first = stratum * total / count, size = (stratum + 1) * total / count - first;
        double offset = fmod((double)(stratum + 1) * golden_ratio, 1);
        indices[stratum] = first + (size_t)(offset * (double)size);
    }
    return indices;
}

Samples *select_spread_samples(Arena *arena, Samples *samples, size_t max_count) {
    size_t total = samples_get_count(samples);
    if (total <= max_count) return samples;
    if (samples_are_stateful(samples)) return samples_slice(samples, 0, max_count);
    return samples_select(samples, choose_stratified_indices(arena, total, max_count), max_count);
}

void hold_out_samples(Arena *arena, Samples *all, size_t count, Samples **remaining,
                      Samples **held_out) {
    size_t total = samples_get_count(all);
    if (samples_are_stateful(all)) {
        *remaining = samples_slice(all, 0, total - count);
        *held_out = samples_slice(all, total - count, count);
        return;
    }
    size_t *held_out_indices = choose_stratified_indices(arena, total, count);
    size_t *remaining_indices = NEW_ARRAY(arena, size_t, total - count);
    for (size_t index = 0, skipped = 0; index < total; index++) {
        if (skipped < count && held_out_indices[skipped] == index)
            skipped++;
        else
            remaining_indices[index - skipped] = index;
    }
    *remaining = samples_select(all, remaining_indices, total - count);
    *held_out = samples_select(all, held_out_indices, count);
}
