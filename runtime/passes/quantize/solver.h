// The phases of the `quantize` stage, in order. Private to runtime/passes/quantize.
#pragma once

#include "runtime/passes/quantize/solve.h"

// One value with one quantization scheme, shared by all edges that request that combination.
// Quantizers with shared parameters form a group, which is stored as a union-find tree.
typedef struct ActivationQuantizer {
    Value *value;
    const QuantSpec *spec; // the first of those with the highest get_spec_priority
    QuantScheme scheme;
    struct ActivationQuantizer *parent; // nullptr in the representative of a group
    bool is_range_excluded;             // the value's range does not extend the group's
    Range merged_range;                 // the observed range of the quantizers merged into this one
    Range range;
    QuantParameters parameters;
} ActivationQuantizer;

typedef struct Solver {
    Engine *engine;
    Context *context;
    Arena *arena;
    const SolveOptions *options;
    Decisions decisions;
    Map decision_by_node;
    Map quantizers;        // keyed by value and scheme
    Map quantizer_by_spec; // keyed by the address of a ResolvedQuantSpec
    Map weight_quantizers;
} Solver;

bool annotate_nodes(Solver *solver);
void prune_unprofitable_regions(Solver *solver);
// Tries weight-only quantization for the nodes whose integer kernel is unprofitable.
bool apply_weight_only_fallback(Solver *solver);
void solve_activations(Solver *solver);
bool solve_constants(Solver *solver);
void insert_conversions(Solver *solver);

// Returns the constant of `spec`, cast to `spec->float_type` if that is set.
const Tensor *cast_requested_constant(Context *context, const QuantSpec *spec);

// reasons.c

// Indexes the `quantize` rules that require a later opset than the model's.
RuleIndex index_later_rules(const Engine *engine);
// Sets the reason of an unannotated or weight-only node from its match failures and from `later`,
// the rules that require a later opset.
void set_decision_reason(Solver *solver, Decision *decision, RuleList later);

// Returns the spec for `value` among the inputs and outputs of `decision`, other than `except`;
// nullptr if there is none.
ResolvedQuantSpec *find_resolved_spec(const Decision *decision, const Value *value,
                                      const ResolvedQuantSpec *except);

#define EACH_QUANTIZED(decision, solver)                                                           \
    EACH_REF (decision, (solver)->decisions)                                                       \
        if (decision->status == QUANT_STATUS_QUANTIZED)

// Returns `parameters` with the rules' `adjust_scale` applied; unchanged after `fail`.
QuantParameters adjust_scales(Solver *solver, QuantParameters parameters);
