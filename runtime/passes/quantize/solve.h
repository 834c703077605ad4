// The `quantize` stage: rules annotate nodes, the profitable annotations are kept, and Q and DQ
// nodes are inserted with parameters that satisfy all of them.
#pragma once

#include "runtime/engine/match.h"
#include "runtime/engine/quant_spec.h"
#include "runtime/passes/rounding/rounding.h"
#include "runtime/statistics/statistics.h"

typedef struct SolveOptions {
    Strings include, exclude; // globs on the input model's node names, or `op:Conv`
    RangeChoice range_choice;
    bool force;              // keep every annotation, even if it is unprofitable
    const Map *forced_nodes; // the same, for the nodes with these addresses; or nullptr
    double follower_gain;    // the target's addend to each `Decision.benefit`
    WeightRounder *rounder;  // nullptr without samples
} SolveOptions;

typedef enum QuantStatus {
    QUANT_STATUS_QUANTIZED,
    QUANT_STATUS_PREQUANTIZED, // the input model already has Q/DQ pairs around it
    QUANT_STATUS_NO_RULE,      // no `quantize` rule applies to its operator
    QUANT_STATUS_EXCLUDED,     // by --include or --exclude
    QUANT_STATUS_KEPT_FLOAT,   // kept in float by a `keep` rule
    QUANT_STATUS_MATCH_FAILED, // every rule failed to match
    QUANT_STATUS_UNPROFITABLE, // annotated, but its conversions cost more than it saves
} QuantStatus;

// The quantization spec of one input or output, with its computed parameters.
typedef struct ResolvedQuantSpec {
    const QuantSpec *request;   // nullptr if it stays float
    QuantParameters parameters; // unset for dynamic quantization
    const Tensor *quantized;    // the quantized elements, if the value is a constant
} ResolvedQuantSpec;

Grouping get_resolved_grouping(const ResolvedQuantSpec *resolved);
// The stored size of a quantized constant, with its padding, scales and zero points.
uint64_t get_resolved_byte_size(Context *context, const ResolvedQuantSpec *resolved);

// The quantization result for one node of the prepared model.
typedef struct Decision {
    Node *node;      // if a later stage removes it, its name, operator and origins stay valid
    Values operands; // its inputs and outputs before any is quantized, without the absent ones
    QuantStatus status;
    const Rule *rule;   // that annotated or kept the node, or the closest match
    Span span;          // span of the part of the rule that failed, if any
    const char *reason; // why the node has no integer kernel; nullptr if it has one

    ResolvedQuantSpec *inputs, *outputs; // indexed by slot, if a rule annotated the node
    bool has_float_activation;           // the rule left a non-constant float input unannotated
    bool is_propagated; // the rule has a `saves` clause: the node is quantized only if profitable
    double benefit;     // in conversions of the node's first output
    MatchFailures failures; // why `quantize` rules did not match the node
} Decision;
typedef Vec(Decision) Decisions;

// Iterates over the inputs, then the outputs, that have a spec.
#define EACH_RESOLVED_SPEC(resolved, decision)                                                     \
    for (ResolvedQuantSpec *resolved = (decision)->inputs;                                         \
         resolved < (decision)->outputs + (decision)->node->output_count; resolved++)              \
        if (resolved->request)

// Whether the annotation, even a discarded one, quantizes a constant of rank 2 or more.
bool decision_quantizes_weight(const Decision *decision);
// Whether every spec has the role "storage": the node saves space, but computes in float.
bool decision_is_weight_only(const Decision *decision);

// Applies the settings of the matching `tune` rules to each node. Returns false after `fail`.
bool tune_nodes(Engine *engine);

// Whether `glob`, from --include or --exclude, matches `origin`.
bool origin_is_selected(const char *glob, const Origin *origin);
// Fails if an --include or --exclude glob matches no node of `model`.
bool check_node_globs(const Model *model, const SolveOptions *options);

typedef struct WeightCoverage WeightCoverage;

// Quantizes the engine's model. Stores one decision per node in `decisions`, and the weights that
// stay float in `coverage`. Returns false after `fail`.
bool solve_quantization(Engine *engine, const SolveOptions *options, Decisions *decisions,
                        WeightCoverage *coverage);
