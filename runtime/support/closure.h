// The maximum-weight closure of a directed graph, which is computed as a minimum cut.
#pragma once

#include "runtime/support/arena.h"
#include "runtime/support/vec.h"

typedef struct ClosureArc {
    size_t head;     // the vertex that the arc points to
    size_t next;     // the next arc with the same tail, or SIZE_MAX
    double capacity; // residual; arcs 2i and 2i + 1 are each other's reverse
} ClosureArc;

typedef struct ClosureVertex {
    double weight; // residual: a positive weight is a source, and a negative one a sink
    size_t first_arc, current_arc;
    size_t level; // the distance from a source in the residual graph, or SIZE_MAX
} ClosureVertex;

typedef struct Closure {
    Arena *arena;
    Vec(ClosureVertex) vertices;
    Vec(ClosureArc) arcs;
} Closure;

// Returns the index of the new vertex. `weight` must be finite.
size_t closure_add_vertex(Closure *closure, double weight);
// Requires that `dependency` is selected if `vertex` is.
void closure_add_dependency(Closure *closure, size_t vertex, size_t dependency);
// Selects the smallest of the closed sets of vertices that have the maximum total weight.
void closure_solve(Closure *closure);
bool closure_is_selected(const Closure *closure, size_t vertex);
