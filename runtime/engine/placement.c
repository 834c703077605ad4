#include "runtime/engine/placement.h"

static void add_producer(Arena *arena, Map *producers, const Graph *graph, const Value *value) {
    if (value && value->producer && value->producer->graph == graph)
        map_put_by_address(arena, producers, value->producer, value->producer);
}

// Returns the last node of `nodes` in graph order, or the first if not `is_last`. Searches outward
// from `start`, so the time depends only on the distance between the nodes.
static Node *find_outermost(Node *start, const Map *nodes, bool is_last) {
    Node *first = nullptr, *last = nullptr;
    size_t found_count = 0;
    for (Node *before = start, *after = start->next;
         found_count < nodes->count && (before || after);) {
        if (before && map_get_by_address(nodes, before)) {
            first = before;
            if (!found_count++) last = before;
        }
        if (after && map_get_by_address(nodes, after)) {
            last = after;
            if (!found_count++) first = after;
        }
        before = before ? before->previous : nullptr;
        after = after ? after->next : nullptr;
    }
    return is_last ? last : first;
}

// Marks the nodes of the graph of `node` that read its outputs, directly or in a subgraph.
static void mark_consumers(Arena *arena, Map *marked, const Node *node) {
    for (size_t slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        EACH_USE (use, node->outputs[slot]) {
            Node *consumer = use->node;
            while (consumer && consumer->graph != node->graph) consumer = consumer->graph->owner;
            if (consumer) map_put_by_address(arena, marked, consumer, consumer);
        }
    }
}

// A subgraph can also return a value of the enclosing graph without any node that reads it.
static bool returns_marked_value(const Map *marked, const Node *node) {
    EACH_SUBGRAPH (body, node) {
        EACH (output, body->outputs)
            if (output->value->producer && map_get_by_address(marked, output->value->producer))
                return true;
        EACH_NODE (inner, body)
            if (returns_marked_value(marked, inner)) return true;
    }
    return false;
}

Placement plan_placement(EvalContext *eval, const Rewrite *rewrite) {
    Arena *arena = eval->arena;
    Graph *graph = eval->root->graph;
    Map dependents = {}, involved = {}, operand_producers = {};
    EACH (replacement, rewrite->replacements) {
        add_producer(arena, &dependents, graph, replacement.original);
        add_producer(arena, &involved, graph, replacement.original);
        add_producer(arena, &involved, graph, replacement.value);
        add_producer(arena, &operand_producers, graph, replacement.value);
    }
    EACH (node, rewrite->built)
        for (size_t slot = 0; slot < node->input_count; slot++) {
            add_producer(arena, &involved, graph, node_get_input(node, slot));
            add_producer(arena, &operand_producers, graph, node_get_input(node, slot));
        }

    Node *last = find_outermost(eval->root, &involved, true);
    Placement placement = {.next = last->next};
    for (Node *node = find_outermost(eval->root, &dependents, false); node != placement.next;
         node = node->next) {
        if (!map_get_by_address(&dependents, node) && !returns_marked_value(&dependents, node))
            continue;
        if (map_get_by_address(&operand_producers, node)) {
            reject_match(eval,
                         "its replacement would read a tensor that depends on a replaced one");
            break;
        }
        map_put_by_address(arena, &dependents, node, node);
        mark_consumers(arena, &dependents, node);
        PUSH(arena, placement.moved, node);
    }
    return placement;
}
