// Deterministic pseudorandom numbers.
#pragma once

#include <stdint.h>

// SplitMix64.
static inline uint64_t generate_random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

// Returns the initial state of stream `index` of `seed`.
static inline uint64_t derive_random_state(uint64_t seed, uint64_t index) {
    uint64_t state = generate_random_bits(&seed) + index;
    return generate_random_bits(&state);
}
