#include "runtime/rule_test/verify.h"

#include "runtime/dataset/inputs.h"
#include "runtime/passes/evaluate/score.h"

#include <math.h>

enum {
    DEFAULT_MIN_SQNR = 60, // in dB, if the rules declare no `rewrite_sqnr`
    F16_SQNR_LIMIT = 40,   // caps the threshold if either side computes in f16
    BF16_SQNR_LIMIT = 25,
    ELEMENTS_PER_MISMATCH =
        8 // kernels round differently, so 1 in 8 quantized values may be off by 1
};

typedef struct Verifier {
    Interpreter *interpreter;
    Engine *engine;
    Context *context;
    const Rewrite *rewrite;
} Verifier;

// Comparison. Each compare function returns nullptr, or a description of the mismatch. ------------

static double get_value_sqnr_limit(const Value *value) {
    DType type = value ? value->type.element : DTYPE_UNKNOWN;
    return type == DTYPE_F16 ? F16_SQNR_LIMIT : type == DTYPE_BF16 ? BF16_SQNR_LIMIT : INFINITY;
}

static double get_nodes_sqnr_limit(Nodes nodes) {
    double limit = INFINITY;
    EACH (node, nodes)
        limit = fmin(limit, fmin(get_value_sqnr_limit(node_get_input(node, 0)),
                                 get_value_sqnr_limit(node_get_output(node, 0))));
    return limit;
}

static double get_min_sqnr(const Verifier *verifier) {
    Datum option = get_option(verifier->engine, OPTION_REWRITE_SQNR);
    return fmin(datum_is_number(option) ? datum_get_number(option) : DEFAULT_MIN_SQNR,
                fmin(get_nodes_sqnr_limit(verifier->rewrite->matched),
                     get_nodes_sqnr_limit(verifier->rewrite->built)));
}

static Arrays cast_to_arrays(const Verifier *verifier, const SampleTensors *sample_tensors,
                             DType type) {
    SampleTensors cast;
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++)
        cast.tensors[sample] =
            tensor_cast(verifier->context, sample_tensors->tensors[sample], type);
    return arrays_from_tensors(verifier->context, verifier->interpreter->arena, cast.tensors,
                               INTERPRETED_SAMPLE_COUNT);
}

static const char *compare_floats(const Verifier *verifier, const SampleTensors *before,
                                  const SampleTensors *after) {
    Arrays expected = cast_to_arrays(verifier, before, DTYPE_F32),
           actual = cast_to_arrays(verifier, after, DTYPE_F32);
    Score score = {.class_axis = -1};
    for (size_t i = 0; i < expected.count; i++)
        score_add(&score, &expected.items[i], &actual.items[i], nullptr);
    double sqnr = score_get_sqnr(&score), min_sqnr = get_min_sqnr(verifier);
    return sqnr >= min_sqnr
               ? nullptr
               : format(verifier->context->arena,
                        "the two sides agree to %.1f dB, but %g is required", sqnr, min_sqnr);
}

static const char *compare_integers(const Verifier *verifier, const SampleTensors *before,
                                    const SampleTensors *after) {
    Arrays expected = cast_to_arrays(verifier, before, DTYPE_S64),
           actual = cast_to_arrays(verifier, after, DTYPE_S64);
    size_t count = 0, mismatch_count = 0;
    long double max_difference = 0;
    for (size_t i = 0; i < expected.count; i++)
        for (size_t element = 0; element < array_count(&expected.items[i]); element++, count++) {
            long double difference = fabsl(array_get(&expected.items[i], element) -
                                           array_get(&actual.items[i], element));
            mismatch_count += difference > 0;
            max_difference = fmaxl(max_difference, difference);
        }
    const char *op_type = node_get_op_type(verifier->rewrite->matched.items[0]);
    bool is_quantized =
        string_equal(op_type, OP_QUANTIZE) || string_equal(op_type, "QuantizeLinear");
    if (!mismatch_count ||
        (is_quantized && max_difference == 1 && mismatch_count * ELEMENTS_PER_MISMATCH <= count))
        return nullptr;
    return format(verifier->context->arena, "%zu of %zu %s differ, by up to %.0Lf", mismatch_count,
                  count, is_quantized ? "quantized values" : "elements", max_difference);
}

static const char *compare_results(const Verifier *verifier, const SampleTensors *before,
                                   const SampleTensors *after) {
    Arena *arena = verifier->context->arena;
    DType type = before->tensors[0]->type;
    for (size_t sample = 0; sample < INTERPRETED_SAMPLE_COUNT; sample++) {
        const Tensor *a = before->tensors[sample], *b = after->tensors[sample];
        // A new DQ takes its type from the value that it replaces.
        bool same_type = a->type == b->type || (dtype_is_float(a->type) && dtype_is_float(b->type));
        if (!same_type || !has_same_shape(a, b))
            return format(arena, "%s becomes %s",
                          format_tensor_type(arena, a->type, tensor_get_shape(a)),
                          format_tensor_type(arena, b->type, tensor_get_shape(b)));
    }
    return dtype_is_float(type) || dtype_is_minifloat(type)
               ? compare_floats(verifier, before, after)
               : compare_integers(verifier, before, after);
}

// Running -----------------------------------------------------------------------------------------

// Drops the cached outputs of `nodes`, which may come from nodes that an earlier rewrite replaced.
static void invalidate_outputs(Interpreter *interpreter, Nodes nodes) {
    EACH (node, nodes)
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot])
                map_put_by_address(interpreter->arena, &interpreter->value_cache,
                                   node->outputs[slot], nullptr);
}

static bool fail_verification(const Verifier *verifier, const char *summary, const char *detail) {
    Context *context = verifier->context;
    const Rule *rule = verifier->rewrite->rule;
    const Node *root = verifier->rewrite->matched.items[0];
    const Header *source_header =
        rule ? &rule->header : &engine_find_declaration(verifier->engine, root)->header;
    const char *message =
        format(context->arena, "%s `%s` %s, at %s: %s", rule ? "rule" : "the `fold` of",
               rule ? source_header->name.text : root->op, summary,
               format_node_label(context->arena, root), detail);
    clear_error(context); // `detail` includes any earlier error
    return fail_at(context, source_header->name.span, message);
}

bool clear_missing_kernel_error(Context *context) {
    if (!strstr(context->error, "Could not find an implementation")) return false;
    clear_error(context);
    return true;
}

bool verify_rewrite(Interpreter *interpreter, Engine *engine, const Rewrite *rewrite,
                    Strings *notes) {
    Verifier verifier = {.interpreter = interpreter,
                         .engine = engine,
                         .context = engine->context,
                         .rewrite = rewrite};
    const Node *root = rewrite->matched.items[0];
    invalidate_outputs(interpreter, rewrite->matched);
    invalidate_outputs(interpreter, rewrite->shared);
    // An upgrade visits nodes in order, so all nodes before `root` are already at the new opset.
    int opset = model_get_opset(engine->model, "");
    bool is_comparable = true;
    EACH (node, rewrite->replaced)
        is_comparable =
            is_comparable && interpret_node(interpreter, engine, node, opset, rewrite->opset);
    if (!is_comparable) {
        if (opset == rewrite->opset || !clear_missing_kernel_error(engine->context))
            return fail_verification(&verifier, "cannot be verified", engine->context->error);
        Arena *arena = engine->context->arena;
        PUSH(arena, *notes,
             format(arena, "`%s` is not verified: ONNX Runtime has no %s at opset %d",
                    rewrite->rule->header.name.text, root->op, opset));
    }

    EACH (replacement, rewrite->replacements) {
        const SampleTensors *after =
            interpret_value(interpreter, engine, replacement.value, rewrite->opset);
        if (!after)
            return fail_verification(&verifier, "creates nodes that do not run",
                                     engine->context->error);
        if (!is_comparable) continue;
        const SampleTensors *before =
            map_get_by_address(&interpreter->value_cache, replacement.original);
        if (!is_numeric(before) || !is_numeric(after))
            return fail_verification(&verifier, "cannot be verified",
                                     "its result is not a numeric tensor");
        const char *difference = compare_results(&verifier, before, after);
        if (difference) return fail_verification(&verifier, "changes the result", difference);
    }
    return true;
}
