// Quantizes weights and biases. A weight and its transposes are quantized once, with scales large
// enough that the bias of every consumer fits in the accumulator.
#include "runtime/passes/quantize/solver.h"

#include <math.h>

// The quantization of one weight, in the layout of its untransposed `source`.
typedef struct WeightQuantizer {
    const Tensor *source;
    Grouping grouping;
    ScaleLimits limits;
    QuantizedWeight result;
    LinearLayer *layer;     // how the consumers multiply it, if their rules specify that
    bool rounds_to_nearest; // some consumer has no im2col spec, or a conflicting one
} WeightQuantizer;

static int get_source_axis(int axis, const int *permutation) {
    return axis == NO_AXIS || !permutation ? axis : permutation[axis];
}

// Fills in and returns `permutation`, which transposes the source into the weight. Returns nullptr
// if the weight is its own source.
static const int *get_source_permutation(const QuantSpec *spec, int permutation[MAX_RANK]) {
    return !spec->fixed.scale && tensor_match_transpose(spec->value->constant, permutation)
               ? permutation
               : nullptr;
}

// A transpose stays outermost, so that tied weights are still detected.
const Tensor *cast_requested_constant(Context *context, const QuantSpec *spec) {
    const Tensor *constant = spec->value->constant;
    if (!spec->float_type) return constant;
    int axes[MAX_RANK];
    const Tensor *source = tensor_match_transpose(constant, axes);
    return source ? tensor_transpose(context, tensor_cast(context, source, spec->float_type), axes)
                  : tensor_cast(context, constant, spec->float_type);
}

static WeightQuantizer *get_weight_quantizer(Solver *solver, const QuantSpec *spec) {
    int axes[MAX_RANK];
    const int *permutation = get_source_permutation(spec, axes);
    const Tensor *weight = cast_requested_constant(solver->context, spec);
    WeightQuantizer requested = {
        .source = permutation ? tensor_match_transpose(weight, axes) : weight,
        .grouping = {.axis = get_source_axis(spec->grouping.axis, permutation),
                     .block = spec->grouping.block},
        .limits = {.pair_axis = get_source_axis(spec->pair_axis, permutation)}};
    QuantScheme scheme = spec->scheme;
    requested.result.parameters =
        spec->has_range && !spec->fixed.scale
            ? adjust_scales(solver,
                            quant_compute_range_parameters(solver->context, scheme, spec->range))
            : spec->fixed;
    // Consumers share the quantized weight unless they need different values of `pair_axis`.
    for (uint64_t variant = 0;; variant++) {
        const uint64_t key[] = {(uintptr_t)requested.source,
                                (uint64_t)requested.grouping.axis,
                                (uint64_t)requested.grouping.block,
                                (uintptr_t)requested.result.parameters.scale,
                                (uintptr_t)requested.result.parameters.zero_point,
                                scheme.type,
                                scheme.symmetric,
                                scheme.reduce_range,
                                scheme.scale_method,
                                scheme.scale_type,
                                variant};
        WeightQuantizer **quantizer = (WeightQuantizer **)map_find_or_insert(
            solver->arena, &solver->weight_quantizers, key, sizeof key);
        if (!*quantizer) *quantizer = arena_copy(solver->arena, &requested, sizeof requested);
        int *pair_axis = &(*quantizer)->limits.pair_axis;
        if (*pair_axis == NO_AXIS) *pair_axis = requested.limits.pair_axis;
        if (requested.limits.pair_axis == NO_AXIS || requested.limits.pair_axis == *pair_axis)
            return *quantizer;
    }
}

static double get_type_range_width(DType type) {
    return dtype_get_max(type) - dtype_get_min(type);
}

// The bias and the sum of products share a 32-bit accumulator. The bias gets at least half of its
// range even if the worst-case sum could fill it, since real sums stay far below the worst case.
static double compute_bias_headroom(const QuantSpec *bias, const QuantSpec *activation,
                                    const QuantSpec *weight) {
    double term_count =
        (double)weight->value->constant->count / (double)bias->value->constant->count;
    double max_weight_magnitude = weight->scheme.symmetric
                                      ? ceil(get_type_range_width(weight->scheme.type) / 2)
                                      : get_type_range_width(weight->scheme.type);
    return fmax(0x1p31 - 0x1p12 -
                    term_count * get_type_range_width(activation->scheme.type) *
                        max_weight_magnitude,
                0x1p30);
}

static const Tensor *make_scalar(Context *context, double value) {
    return tensor_new_filled(context, DTYPE_F32, (Shape){}, value);
}

static void reserve_bias_headroom(Solver *solver, const Decision *annotation,
                                  const ResolvedQuantSpec *resolved) {
    Context *context = solver->context;
    const QuantSpec *bias = resolved->request,
                    *weight = find_resolved_spec(annotation, bias->weight, resolved)->request;
    const ResolvedQuantSpec *activation = find_resolved_spec(annotation, bias->source, resolved);
    const Tensor *magnitudes =
        tensor_reduce(context, REDUCE_ABS_MAX, bias->value->constant,
                      weight->grouping.axis == NO_AXIS ? WHOLE_TENSOR : (Grouping){});
    double max_bias = tensor_read_first(context, activation->parameters.scale) *
                      compute_bias_headroom(bias, activation->request, weight);
    const Tensor *min_scale =
        tensor_apply_binary(context, BINARY_DIVIDE, magnitudes, make_scalar(context, max_bias));

    ScaleLimits *limits = &get_weight_quantizer(solver, weight)->limits;
    limits->min_scale = limits->min_scale
                            ? tensor_apply_binary(context, BINARY_MAX, limits->min_scale, min_scale)
                            : min_scale;
}

static void quantize_weight(Solver *solver, const QuantSpec *spec) {
    Context *context = solver->context;
    WeightQuantizer *quantizer = get_weight_quantizer(solver, spec);
    QuantizedWeight *result = &quantizer->result;
    if (!result->parameters.scale)
        result->parameters = adjust_scales(
            solver, quant_compute_weight_parameters(context, quantizer->source, spec->scheme,
                                                    quantizer->grouping, quantizer->limits));
    if (!result->quantized)
        result->quantized = quant_quantize_tensor(context, quantizer->source, result->parameters,
                                                  quantizer->grouping);
}

static bool has_per_channel_bias(const Decision *annotation, const QuantSpec *weight) {
    int64_t channel_count = weight->value->constant->dims[weight->im2col->outputs];
    EACH_RESOLVED_SPEC (resolved, annotation) {
        const QuantSpec *bias = resolved->request;
        if (bias->kind == SPEC_BIAS && bias->weight == weight->value)
            return bias->value->constant->rank == 1 &&
                   bias->value->constant->count == channel_count;
    }
    return false;
}

// Rounding optimized for one consumer's inputs could increase another's error, so an algorithm uses
// the inputs of all consumers or is skipped.
static bool add_consumer(Solver *solver, const Decision *annotation, const QuantSpec *spec) {
    WeightQuantizer *quantizer = get_weight_quantizer(solver, spec);
    const Im2colSpec *im2col = spec->im2col;
    quantizer->rounds_to_nearest |= !im2col || spec->unrounded || !quantizer->result.quantized;
    if (quantizer->rounds_to_nearest) return true;
    const RoundingAlgorithm *algorithm = find_rounding_algorithm(spec->algorithm);
    if (!algorithm)
        return fail_at(solver->context, annotation->rule->header.name.span,
                       format(solver->arena, "refined(): there is no rounding algorithm '%s'",
                              string_escape(solver->arena, spec->algorithm)));

    LinearLayer candidate = {.algorithm = algorithm,
                             .weight = quantizer->source,
                             .scheme = spec->scheme,
                             .grouping = quantizer->grouping,
                             .pair_axis = quantizer->limits.pair_axis,
                             .result = quantizer->result};
    // The algorithm must not search for other scales than the adjusted ones.
    if (solver->engine->rules->scale_adjuster && spec->scheme.scale_method == SCALE_METHOD_MSE)
        candidate.scheme.scale_method = SCALE_METHOD_FULL_RANGE;
    int axes[MAX_RANK];
    const int *permutation = get_source_permutation(spec, axes);
    for (int i = 0; i < candidate.weight->rank; i++)
        candidate.axes[i] = get_source_axis(i < 2 ? i ^ im2col->outputs : i, permutation);
    if (!quantizer->layer)
        quantizer->layer = arena_copy(solver->arena, &candidate, sizeof candidate);
    LinearLayer *layer = quantizer->layer;
    PUSH(solver->arena, layer->im2col_specs, im2col);
    layer->has_adjustable_bias =
        layer->im2col_specs.count == 1 && has_per_channel_bias(annotation, spec);
    quantizer->rounds_to_nearest =
        memcmp(candidate.axes, layer->axes, sizeof candidate.axes) != 0 ||
        im2col->groups != layer->im2col_specs.items[0]->groups || algorithm != layer->algorithm;
    return true;
}

static bool apply_rounding_algorithms(Solver *solver) {
    Vec(WeightQuantizer *) weight_quantizers = {};
    EACH_QUANTIZED (annotation, solver) {
        EACH_RESOLVED_SPEC (resolved, annotation) {
            if (resolved->request->kind != SPEC_WEIGHT) continue;
            WeightQuantizer *quantizer = get_weight_quantizer(solver, resolved->request);
            if (!quantizer->layer) PUSH(solver->arena, weight_quantizers, quantizer);
            if (!add_consumer(solver, annotation, resolved->request)) return false;
        }
    }
    LinearLayers layers = {};
    EACH (quantizer, weight_quantizers)
        if (!quantizer->rounds_to_nearest) PUSH(solver->arena, layers, quantizer->layer);
    if (!rounder_round_layers(solver->options->rounder, solver->engine, layers)) return false;
    EACH (quantizer, weight_quantizers)
        if (!quantizer->rounds_to_nearest) quantizer->result = quantizer->layer->result;
    return true;
}

static void resolve_weight(Solver *solver, ResolvedQuantSpec *resolved) {
    Context *context = solver->context;
    const WeightQuantizer *quantizer = get_weight_quantizer(solver, resolved->request);
    QuantizedWeight result = quantizer->result;
    int axes[MAX_RANK];
    const int *permutation = get_source_permutation(resolved->request, axes);
    resolved->parameters = result.parameters;
    resolved->quantized =
        permutation ? tensor_transpose(context, result.quantized, permutation) : result.quantized;
    if (!permutation || !quantizer->grouping.block) return;
    resolved->parameters = (QuantParameters){
        .scale = tensor_transpose(context, result.parameters.scale, permutation),
        .zero_point = tensor_transpose(context, result.parameters.zero_point, permutation)};
}

// Adds the bias correction from the rounding algorithm, and clamps the sum to the accumulator's
// headroom.
static const Tensor *compute_corrected_bias(Solver *solver, const Decision *annotation,
                                            const ResolvedQuantSpec *resolved) {
    Context *context = solver->context;
    const QuantSpec *bias = resolved->request,
                    *weight = find_resolved_spec(annotation, bias->weight, resolved)->request;
    const Tensor *shift = get_weight_quantizer(solver, weight)->result.bias_shift;
    if (!shift) return bias->value->constant;
    double headroom = compute_bias_headroom(
        bias, find_resolved_spec(annotation, bias->source, resolved)->request, weight);
    const Tensor *max_bias = tensor_apply_binary(
        context, BINARY_MULTIPLY, resolved->parameters.scale, make_scalar(context, headroom));
    const Tensor *sum = tensor_apply_binary(
        context, BINARY_ADD, tensor_cast(context, bias->value->constant, DTYPE_F32), shift);
    return tensor_apply_binary(context, BINARY_MAX,
                               tensor_apply_binary(context, BINARY_MIN, sum, max_bias),
                               tensor_apply_unary(context, UNARY_NEGATE, max_bias));
}

static void quantize_bias(Solver *solver, const Decision *annotation, ResolvedQuantSpec *resolved) {
    Context *context = solver->context;
    const QuantSpec *bias = resolved->request;
    const Tensor *scale = tensor_apply_binary(
        context, BINARY_MULTIPLY,
        find_resolved_spec(annotation, bias->source, resolved)->parameters.scale,
        find_resolved_spec(annotation, bias->weight, resolved)->parameters.scale);
    if (!scale) return;
    resolved->parameters = (QuantParameters){
        .scale = scale,
        .zero_point = tensor_new_filled(context, DTYPE_S32, tensor_get_shape(scale), 0)};
    resolved->quantized =
        quant_quantize_tensor(context, compute_corrected_bias(solver, annotation, resolved),
                              resolved->parameters, get_resolved_grouping(resolved));
}

bool solve_constants(Solver *solver) {
    EACH_QUANTIZED (annotation, solver) {
        EACH_RESOLVED_SPEC (resolved, annotation) {
            if (resolved->request->kind == SPEC_WEIGHT)
                get_weight_quantizer(solver, resolved->request);
            if (resolved->request->kind == SPEC_BIAS)
                reserve_bias_headroom(solver, annotation, resolved);
        }
    }
    EACH_QUANTIZED (annotation, solver)
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (resolved->request->kind == SPEC_WEIGHT) quantize_weight(solver, resolved->request);
    if (solver->options->rounder && !apply_rounding_algorithms(solver)) return false;
    EACH_QUANTIZED (annotation, solver) {
        EACH_RESOLVED_SPEC (resolved, annotation)
            if (resolved->request->kind == SPEC_WEIGHT) resolve_weight(solver, resolved);
        EACH_RESOLVED_SPEC (resolved, annotation) {
            if (resolved->request->kind == SPEC_BIAS) quantize_bias(solver, annotation, resolved);
            if (resolved->request->value->constant && resolved->request->kind != SPEC_DYNAMIC &&
                resolved->request->kind != SPEC_FLOAT_CAST && !resolved->quantized)
                return fail_at(
                    solver->context, annotation->rule->header.name.span,
                    format(solver->arena,
                           "a constant of %s cannot be quantized with this rule's parameters",
                           format_node_label(solver->arena, annotation->node)));
        }
    }
    return solver->context->status == STATUS_OK;
}
