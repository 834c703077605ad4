#include "compiler/driver/report/decision_label.h"

DType get_resolved_type(const ResolvedQuantSpec *resolved) {
    if (resolved->parameters.scale) return resolved->parameters.zero_point->type;
    return resolved->request->kind == SPEC_DYNAMIC ? DTYPE_U8 : resolved->request->float_type;
}

// Returns the first annotated input or output whose kind is in the bit set `kinds`, or nullptr.
static const ResolvedQuantSpec *find_annotation(const Decision *decision, unsigned kinds) {
    EACH_RESOLVED_SPEC (resolved, decision)
        if (kinds & 1u << resolved->request->kind) return resolved;
    return nullptr;
}

static DecisionLabel label_compute_type(Arena *arena, DType type) {
    if (dtype_is_float(type))
        return (DecisionLabel){.kind = LABEL_FLOAT_COMPUTE,
                               .text = format(arena, "%s compute", dtype_get_name(type))};
    return (DecisionLabel){.kind = LABEL_QUANTIZED_COMPUTE,
                           .text =
                               format(arena, "%s%d compute", dtype_is_integer(type) ? "int" : "fp",
                                      dtype_get_bit_width(type))};
}

// Whether the node was lowered to a kernel that quantizes its float input at run time, as
// DynamicQuantizeLSTM does. The rule for such a node annotates only its weights, with no role.
static bool has_dynamic_kernel(const Decision *decision, const QuantSpec *weight) {
    return decision->has_float_activation && !weight->role && !decision->node->graph;
}

static DecisionLabel label_precision(Arena *arena, const Decision *decision) {
    if (decision->status == QUANT_STATUS_PREQUANTIZED)
        return (DecisionLabel){.kind = LABEL_PREQUANTIZED, .text = "prequantized"};
    if (decision->status == QUANT_STATUS_QUANTIZED) {
        const ResolvedQuantSpec *activation =
            find_annotation(decision, 1u << SPEC_STATIC | 1u << SPEC_SHARED | 1u << SPEC_DYNAMIC);
        if (activation) return label_compute_type(arena, get_resolved_type(activation));

        const ResolvedQuantSpec *weight = find_annotation(decision, 1u << SPEC_WEIGHT);
        if (weight && has_dynamic_kernel(decision, weight->request))
            return label_compute_type(arena, DTYPE_U8);
        if (weight) return (DecisionLabel){.kind = LABEL_WEIGHT_ONLY, .text = "weight-only"};

        const ResolvedQuantSpec *cast = find_annotation(decision, 1u << SPEC_FLOAT_CAST);
        if (cast && cast->request->role)
            return (DecisionLabel){.kind = LABEL_WEIGHT_ONLY, .text = "weight-only"};
        if (cast) return label_compute_type(arena, get_resolved_type(cast));
    }
    return (DecisionLabel){.kind = LABEL_FLOAT, .text = "float"};
}

static bool is_fallback(const Compilation *compilation, const Decision *decision) {
    size_t node_index = (size_t)(decision - compilation->decisions.items);
    EACH_REF (fallback, compilation->accuracy.fallbacks)
        if (fallback->node_index == node_index) return true;
    return false;
}

DecisionLabel label_decision(const Compilation *compilation, const Decision *decision) {
    Arena *arena = compilation->engine->context->arena;
    DecisionLabel label = label_precision(arena, decision);
    label.reason = decision->reason ? decision->reason : "";
    label.is_fallback = is_fallback(compilation, decision);
    if (!label.is_fallback) return label;

    // Several precision levels are weight-only, and differ in the type of the weight.
    const char *precision = label.text;
    if (label.kind == LABEL_WEIGHT_ONLY) {
        DType type =
            get_resolved_type(find_annotation(decision, 1u << SPEC_WEIGHT | 1u << SPEC_FLOAT_CAST));
        precision = format(arena, "%s (%d-bit)", label.text, dtype_get_bit_width(type));
    }
    label.reason =
        format(arena, "fell back to %s to meet %s", precision, compilation->accuracy.goal);
    return label;
}
