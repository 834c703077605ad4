// Chooses which propagated operators stay quantized. A value that is quantized at one endpoint and
// float at another costs one conversion per element. The benefit of a propagated operator is
// `Decision.benefit` conversions of its first output. The set of operators with the largest net
// benefit is a maximum-weight closure. On a tie, float is chosen.
#include "runtime/passes/quantize/solver.h"
#include "runtime/support/closure.h"

#include <math.h>

// Subtracted from each benefit, so that rounding errors do not decide a tie.
static constexpr double TIE_MARGIN = 1e-9;
static constexpr double MAX_BENEFIT = 1e18;

// The producer and consumers of one activation. An endpoint is either fixed, or a propagated
// operator with a vertex in the closure.
typedef struct Edge {
    const Value *value;
    bool has_fixed_producer;  // the producer is always quantized
    bool has_producer_vertex; // the producer is propagated
    bool is_optional;         // the producer quantizes only if some consumer is quantized
    size_t producer_vertex;
    size_t fixed_use_count; // the consumers that are always quantized
    Vec(size_t) consumer_vertices;
} Edge;

typedef struct Regions {
    Arena *arena;
    Map edge_by_value;
    Vec(Edge *) edges;
    Closure closure;
} Regions;

static Edge *get_edge(Regions *regions, const Value *value) {
    Edge *edge = map_get_by_address(&regions->edge_by_value, value);
    if (edge) return edge;
    edge = BOX(regions->arena, Edge, .value = value,
               .has_fixed_producer =
                   value->producer && string_equal(value->producer->op, OP_DEQUANTIZE));
    EACH_USE (use, value)
        edge->fixed_use_count += use->node && string_equal(use->node->op, OP_QUANTIZE);
    map_put_by_address(regions->arena, &regions->edge_by_value, value, edge);
    PUSH(regions->arena, regions->edges, edge);
    return edge;
}

static double get_mean_element_count(const Value *value) {
    return value && value->statistics ? statistics_get_mean_element_count(value->statistics) : 1;
}

static double compute_benefit(const Decision *annotation) {
    double element_count = get_mean_element_count(node_get_output(annotation->node, 0));
    return fmin(fmax((annotation->benefit - TIE_MARGIN) * element_count, -MAX_BENEFIT),
                MAX_BENEFIT);
}

// Records `annotation` as an endpoint of its edges. A propagated one gets the next vertex.
static void add_endpoints(Regions *regions, const Decision *annotation) {
    bool is_propagated = annotation->is_propagated;
    size_t vertex =
        is_propagated ? closure_add_vertex(&regions->closure, compute_benefit(annotation)) : 0;
    EACH_RESOLVED_SPEC (resolved, annotation) {
        if (!is_propagatable_spec(resolved->request)) continue;
        Edge *edge = get_edge(regions, resolved->request->value);
        if (resolved >= annotation->outputs) {
            edge->has_fixed_producer = !is_propagated;
            edge->has_producer_vertex = is_propagated;
            edge->producer_vertex = vertex;
            edge->is_optional = resolved->request->optional;
        } else if (is_propagated) {
            PUSH(regions->arena, edge->consumer_vertices, vertex);
        } else {
            edge->fixed_use_count++;
        }
    }
}

// Charges a conversion if any endpoint of `edge` requires the quantized value.
static void add_conversion_cost(Closure *closure, const Edge *edge) {
    if (edge->fixed_use_count || (edge->has_fixed_producer && !edge->is_optional)) return;
    size_t cost = closure_add_vertex(closure, -get_mean_element_count(edge->value));
    EACH (consumer, edge->consumer_vertices) closure_add_dependency(closure, consumer, cost);
    if (edge->has_producer_vertex && !edge->is_optional)
        closure_add_dependency(closure, edge->producer_vertex, cost);
}

// Cancels the conversion's cost if all endpoints of `edge` are quantized.
static void add_conversion_credit(Closure *closure, const Edge *edge) {
    if (!edge->has_fixed_producer && !edge->has_producer_vertex) return;
    if (edge->fixed_use_count + edge->consumer_vertices.count < edge->value->use_count) return;
    size_t credit = closure_add_vertex(closure, get_mean_element_count(edge->value));
    EACH (consumer, edge->consumer_vertices) closure_add_dependency(closure, credit, consumer);
    if (edge->has_producer_vertex) closure_add_dependency(closure, credit, edge->producer_vertex);
}

void prune_unprofitable_regions(Solver *solver) {
    Regions regions = {.arena = solver->arena, .closure = {.arena = solver->arena}};
    EACH_QUANTIZED (annotation, solver) add_endpoints(&regions, annotation);
    EACH (edge, regions.edges) {
        if (!edge->value->use_count) continue;
        add_conversion_cost(&regions.closure, edge);
        add_conversion_credit(&regions.closure, edge);
    }
    closure_solve(&regions.closure);

    size_t vertex = 0;
    EACH_QUANTIZED (annotation, solver) {
        if (!annotation->is_propagated || closure_is_selected(&regions.closure, vertex++)) continue;
        annotation->status = QUANT_STATUS_UNPROFITABLE;
        annotation->reason =
            "not profitable: the conversions around it cost at least as much as it saves";
    }
}
