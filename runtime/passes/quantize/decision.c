// Queries on the decision for one node.
#include "runtime/passes/quantize/solver.h"

ResolvedQuantSpec *find_resolved_spec(const Decision *decision, const Value *value,
                                      const ResolvedQuantSpec *except) {
    EACH_RESOLVED_SPEC (resolved, decision)
        if (resolved->request->value == value && resolved != except) return resolved;
    return nullptr;
}

bool decision_quantizes_weight(const Decision *decision) {
    EACH_RESOLVED_SPEC (resolved, decision)
        if (resolved->request->kind == SPEC_WEIGHT && resolved->request->value->constant->rank > 1)
            return true;
    return false;
}

bool decision_is_weight_only(const Decision *decision) {
    EACH_RESOLVED_SPEC (resolved, decision)
        if (!resolved->request->role || !string_equal(resolved->request->role, ROLE_STORAGE))
            return false;
    return true;
}

Grouping get_resolved_grouping(const ResolvedQuantSpec *resolved) {
    bool is_per_channel_bias =
        resolved->request->kind == SPEC_BIAS && resolved->parameters.scale->rank == 1;
    return is_per_channel_bias ? (Grouping){} : resolved->request->grouping;
}

uint64_t get_resolved_byte_size(Context *context, const ResolvedQuantSpec *resolved) {
    const QuantSpec *spec = resolved->request;
    const Tensor *scale = resolved->parameters.scale,
                 *narrow_scale = tensor_match_widening(context, scale);
    int64_t element_count =
        spec->grouping.block ? scale->count * spec->grouping.block : resolved->quantized->count;
    if (!spec->scheme.symmetric) element_count += scale->count;
    return (uint64_t)element_count * dtype_get_bit_width(resolved->quantized->type) / 8 +
           tensor_get_byte_size(narrow_scale ? narrow_scale : scale);
}
