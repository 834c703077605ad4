// Dinic's maximum-flow algorithm. The closure is the set of vertices that the sources still reach.
#include "runtime/support/closure.h"

#include <math.h>
#include <stdint.h>

size_t closure_add_vertex(Closure *closure, double weight) {
    PUSH(closure->arena, closure->vertices,
         ((ClosureVertex){.weight = weight, .first_arc = SIZE_MAX}));
    return closure->vertices.count - 1;
}

static void add_arc(Closure *closure, size_t tail, size_t head, double capacity) {
    size_t *first_arc = &closure->vertices.items[tail].first_arc;
    PUSH(closure->arena, closure->arcs,
         ((ClosureArc){.head = head, .next = *first_arc, .capacity = capacity}));
    *first_arc = closure->arcs.count - 1;
}

void closure_add_dependency(Closure *closure, size_t vertex, size_t dependency) {
    add_arc(closure, vertex, dependency, INFINITY);
    add_arc(closure, dependency, vertex, 0);
}

// Runs a breadth-first search from all sources. Returns whether it reaches a sink.
static bool assign_levels(Closure *closure, size_t *queue) {
    ClosureVertex *vertices = closure->vertices.items;
    size_t queue_length = 0;
    for (size_t i = 0; i < closure->vertices.count; i++) {
        vertices[i].current_arc = vertices[i].first_arc;
        vertices[i].level = vertices[i].weight > 0 ? 0 : SIZE_MAX;
        if (vertices[i].weight > 0) queue[queue_length++] = i;
    }
    bool reaches_sink = false;
    for (size_t i = 0; i < queue_length; i++) {
        const ClosureVertex *tail = &vertices[queue[i]];
        reaches_sink |= tail->weight < 0;
        for (size_t index = tail->first_arc; index != SIZE_MAX;) {
            const ClosureArc *arc = &closure->arcs.items[index];
            if (arc->capacity > 0 && vertices[arc->head].level == SIZE_MAX) {
                vertices[arc->head].level = tail->level + 1;
                queue[queue_length++] = arc->head;
            }
            index = arc->next;
        }
    }
    return reaches_sink;
}

// Sends the largest possible flow from `source` to `sink` along the arcs of `path`.
static void augment_path(Closure *closure, ClosureVertex *source, ClosureVertex *sink,
                         const size_t *path, size_t length) {
    ClosureArc *arcs = closure->arcs.items;
    double flow = fmin(source->weight, -sink->weight);
    for (size_t i = 0; i < length; i++) flow = fmin(flow, arcs[path[i]].capacity);
    for (size_t i = 0; i < length; i++) {
        arcs[path[i]].capacity -= flow;
        arcs[path[i] ^ 1].capacity += flow;
    }
    source->weight -= flow;
    sink->weight += flow;
}

// Augments along paths of increasing levels, until `source` is exhausted or has no such path.
static void drain_source(Closure *closure, ClosureVertex *source, size_t *path) {
    ClosureVertex *vertices = closure->vertices.items;
    const ClosureArc *arcs = closure->arcs.items;
    size_t length = 0;
    while (source->weight > 0) {
        ClosureVertex *tail = length ? &vertices[arcs[path[length - 1]].head] : source;
        if (tail->weight < 0) {
            augment_path(closure, source, tail, path, length);
            length = 0;
        } else if (tail->current_arc == SIZE_MAX) {
            if (!length) return;
            length--;
        } else {
            const ClosureArc *arc = &arcs[tail->current_arc];
            const ClosureVertex *head = &vertices[arc->head];
            if (arc->capacity > 0 && head->level == tail->level + 1 &&
                (head->weight < 0 || head->current_arc != SIZE_MAX))
                path[length++] = tail->current_arc;
            else
                tail->current_arc = arc->next;
        }
    }
}

void closure_solve(Closure *closure) {
    size_t *indices = NEW_ARRAY(closure->arena, size_t, closure->vertices.count);
    while (assign_levels(closure, indices))
        EACH_REF (vertex, closure->vertices) drain_source(closure, vertex, indices);
}

bool closure_is_selected(const Closure *closure, size_t vertex) {
    return closure->vertices.items[vertex].level != SIZE_MAX;
}
