// The maximum-weight closure agrees with an exhaustive search on small random graphs.
#include "runtime/support/closure.h"
#include "tests/unit/tap.h"

#include <stdint.h>

enum { VERTEX_COUNT = 9, GRAPH_COUNT = 2000 };

typedef struct Problem {
    int weights[VERTEX_COUNT];
    unsigned dependencies[VERTEX_COUNT]; // bit masks
} Problem;

static unsigned generate_number(uint64_t *state, unsigned limit) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(*state >> 33) % limit;
}

// The smallest optimal set is a subset of the others, so it has the lowest mask.
static unsigned search_closure(const Problem *problem) {
    unsigned best_mask = 0;
    int best_weight = 0;
    for (unsigned mask = 1; mask < 1u << VERTEX_COUNT; mask++) {
        unsigned required = 0;
        int weight = 0;
        for (size_t i = 0; i < VERTEX_COUNT; i++) {
            if (!(mask >> i & 1)) continue;
            required |= problem->dependencies[i];
            weight += problem->weights[i];
        }
        if ((required & ~mask) || weight <= best_weight) continue;
        best_mask = mask;
        best_weight = weight;
    }
    return best_mask;
}

static bool check_random_graph(Arena *arena, uint64_t *state) {
    Problem problem = {};
    Closure closure = {.arena = arena};
    for (size_t i = 0; i < VERTEX_COUNT; i++) {
        problem.weights[i] = (int)generate_number(state, 11) - 5;
        closure_add_vertex(&closure, problem.weights[i]);
    }
    for (unsigned count = generate_number(state, 2 * VERTEX_COUNT); count; count--) {
        unsigned vertex = generate_number(state, VERTEX_COUNT);
        unsigned dependency = generate_number(state, VERTEX_COUNT);
        problem.dependencies[vertex] |= 1u << dependency;
        closure_add_dependency(&closure, vertex, dependency);
    }
    closure_solve(&closure);
    unsigned mask = 0;
    for (size_t i = 0; i < VERTEX_COUNT; i++)
        mask |= (unsigned)closure_is_selected(&closure, i) << i;
    return mask == search_closure(&problem);
}

void run_tests(Context *context) {
    uint64_t state = 1;
    size_t failure_count = 0;
    for (size_t i = 0; i < GRAPH_COUNT; i++)
        failure_count += !check_random_graph(context->arena, &state);
    OK(!failure_count, "the closure is the smallest optimal set (%zu failures)", failure_count);
}
