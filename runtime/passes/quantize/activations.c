// Computes the quantization parameters of activations. Quantizers that share parameters form a
// group, whose range is the union of its members' ranges.
#include "runtime/passes/quantize/solver.h"

static ActivationQuantizer *get_or_create_quantizer(Solver *solver, Value *value,
                                                    QuantScheme scheme) {
    const uint64_t key[] = {(uintptr_t)value, scheme.type, scheme.symmetric, scheme.reduce_range};
    ActivationQuantizer **quantizer = (ActivationQuantizer **)map_find_or_insert(
        solver->arena, &solver->quantizers, key, sizeof key);
    if (!*quantizer)
        *quantizer = BOX(solver->arena, ActivationQuantizer, .value = value, .scheme = scheme);
    return *quantizer;
}

static ActivationQuantizer *find_representative(ActivationQuantizer *quantizer) {
    ActivationQuantizer *representative = quantizer;
    while (representative->parent) representative = representative->parent;
    for (ActivationQuantizer *next; quantizer != representative; quantizer = next) {
        next = quantizer->parent;
        quantizer->parent = representative;
    }
    return representative;
}

static int get_spec_priority(const QuantSpec *spec) {
    return !spec ? 0 : spec->fixed.scale ? 3 : spec->has_range ? 2 : 1;
}

static void register_static_spec(Solver *solver, const ResolvedQuantSpec *resolved) {
    const QuantSpec *spec = resolved->request;
    ActivationQuantizer *quantizer = get_or_create_quantizer(solver, spec->value, spec->scheme);
    if (get_spec_priority(spec) > get_spec_priority(quantizer->spec)) quantizer->spec = spec;
    map_put_by_address(solver->arena, &solver->quantizer_by_spec, resolved, quantizer);
}

static void register_shared_spec(Solver *solver, const Decision *annotation,
                                 const ResolvedQuantSpec *resolved) {
    const QuantSpec *spec = resolved->request;
    ActivationQuantizer *source = map_get_by_address(
        &solver->quantizer_by_spec, find_resolved_spec(annotation, spec->source, resolved));
    ActivationQuantizer *quantizer = get_or_create_quantizer(solver, spec->value, source->scheme);
    map_put_by_address(solver->arena, &solver->quantizer_by_spec, resolved, quantizer);
    quantizer->is_range_excluded |= !spec->includes_range;
}

static bool has_fixed_range(const ActivationQuantizer *quantizer) {
    return get_spec_priority(quantizer->spec) > 1;
}

// Returns the observed range of a group, without the members that have `is_range_excluded`.
static Range get_observed_range(const ActivationQuantizer *representative) {
    const Statistics *statistics = representative->value->statistics;
    if (representative->is_range_excluded || !statistics ||
        !statistics_has_finite_values(statistics))
        return representative->merged_range;
    return range_merge(representative->merged_range, statistics_get_min_max(statistics));
}

// Whether the observed range of `other` lies within the union of the representable and observed
// ranges of `fixed`, so that merging the groups adds no clipping.
static bool can_absorb_group(Solver *solver, const ActivationQuantizer *fixed,
                             const ActivationQuantizer *other) {
    const QuantSpec *spec = fixed->spec;
    Range representable = spec->range, required = get_observed_range(other);
    if (spec->fixed.scale) {
        double scale = tensor_read_first(solver->context, spec->fixed.scale);
        double zero = tensor_read_first(solver->context, spec->fixed.zero_point);
        representable =
            (Range){.low = (float)((dtype_get_min(fixed->scheme.type) - zero - 1) * scale),
                    .high = (float)((dtype_get_max(fixed->scheme.type) - zero + 1) * scale)};
    }
    representable = range_merge(representable, get_observed_range(fixed));
    return representable.low <= required.low && required.high <= representable.high;
}

// If the two groups cannot be merged, the node between them requantizes.
static void merge_groups(Solver *solver, const Decision *annotation,
                         const ResolvedQuantSpec *resolved) {
    const ResolvedQuantSpec *source =
        find_resolved_spec(annotation, resolved->request->source, resolved);
    ActivationQuantizer *representative =
        find_representative(map_get_by_address(&solver->quantizer_by_spec, source));
    ActivationQuantizer *merged =
        find_representative(map_get_by_address(&solver->quantizer_by_spec, resolved));
    if (has_fixed_range(merged)) {
        ActivationQuantizer *fixed = merged;
        merged = representative;
        representative = fixed;
    }
    if (representative == merged || has_fixed_range(merged)) return;
    if (has_fixed_range(representative) && !can_absorb_group(solver, representative, merged))
        return;
    representative->merged_range =
        range_merge(representative->merged_range, get_observed_range(merged));
    merged->parent = representative;
}

static void extend_group_range(Solver *solver, ActivationQuantizer *quantizer) {
    const Statistics *statistics = quantizer->value->statistics;
    ActivationQuantizer *representative = find_representative(quantizer);
    if (quantizer->is_range_excluded || has_fixed_range(representative) || !statistics ||
        !statistics_has_finite_values(statistics))
        return;
    quantizer->is_range_excluded = true; // include each quantizer only once
    Range range = statistics_estimate_range(solver->context, statistics,
                                            solver->options->range_choice, representative->scheme);
    representative->range = range_merge(representative->range, range);
}

static QuantParameters get_group_parameters(Solver *solver, ActivationQuantizer *quantizer) {
    ActivationQuantizer *representative = find_representative(quantizer);
    const QuantSpec *spec = representative->spec;
    if (representative->parameters.scale) return representative->parameters;
    if (spec && spec->fixed.scale) return representative->parameters = spec->fixed;
    Range range = spec && spec->has_range ? spec->range : representative->range;
    return representative->parameters =
               adjust_scales(solver, quant_compute_range_parameters(solver->context,
                                                                    representative->scheme, range));
}

void solve_activations(Solver *solver) {
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (resolved->request->kind == SPEC_STATIC) register_static_spec(solver, resolved);
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (resolved->request->kind == SPEC_SHARED)
                register_shared_spec(solver, annotation, resolved);
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (resolved->request->kind == SPEC_SHARED) merge_groups(solver, annotation, resolved);
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (is_static_spec(resolved->request))
                extend_group_range(solver,
                                   map_get_by_address(&solver->quantizer_by_spec, resolved));
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (is_static_spec(resolved->request))
                resolved->parameters = get_group_parameters(
                    solver, map_get_by_address(&solver->quantizer_by_spec, resolved));
}
