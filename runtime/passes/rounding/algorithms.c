// The table of rounding algorithms.
#include "runtime/passes/rounding/algorithm.h"

static const RoundingAlgorithm *const algorithms[] = {&gptq_algorithm};

const RoundingAlgorithm *find_rounding_algorithm(const char *name) {
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (!name || string_equal(name, algorithms[i]->name)) return algorithms[i];
    return nullptr;
}
