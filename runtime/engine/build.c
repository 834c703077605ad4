// Evaluates `Op(inputs) { attributes }` to a new node or its folded result. In a `quantize` rule,
// it annotates the inputs of the root with quantization specs instead.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/op_schema.h"
#include "runtime/engine/quant_spec.h"

#include <inttypes.h>

enum { MAX_OUTPUT_COUNT = 1 << 16 };

Value *build_value(EvalContext *eval, Datum datum, DType element) {
    if (datum.kind == DATUM_VALUE) return datum.value;
    const Tensor *tensor = convert_to_tensor(eval, datum, element);
    return tensor ? model_intern_constant(eval->engine->model, tensor, nullptr) : nullptr;
}

// Attributes --------------------------------------------------------------------------------------

// Converts `datum` to the representation of an attribute of `kind`.
static Datum convert_attribute_value(EvalContext *eval, AttributeKind kind, Datum datum) {
    AttributeKind item_kind = ATTRIBUTE_STRING;
    switch (kind) {
    case ATTRIBUTE_INT:
        return datum.kind == DATUM_TYPE   ? datum_int(datum.type.element)
               : datum.kind == DATUM_BOOL ? datum_int(datum.boolean)
                                          : coerce_datum(eval, PARAM_INT, datum);
    case ATTRIBUTE_FLOAT:
        datum = coerce_datum(eval, PARAM_NUMBER, datum);
        return datum.kind == DATUM_NONE ? NONE : datum_float((float)datum_get_number(datum));
    case ATTRIBUTE_STRING: return coerce_datum(eval, PARAM_STRING, datum);
    case ATTRIBUTE_TENSOR: return coerce_datum(eval, PARAM_CONSTANT, datum);
    case ATTRIBUTE_INTS: item_kind = ATTRIBUTE_INT; break;
    case ATTRIBUTE_FLOATS: item_kind = ATTRIBUTE_FLOAT; break;
    case ATTRIBUTE_STRINGS: break;
    default: return raise_rule_error(eval, "a subgraph attribute can only be forwarded with `...`");
    }
    Datum items = convert_to_list(eval, datum);
    if (items.kind == DATUM_NONE) return NONE;
    Datum list = datum_list(eval->arena, items.list.count);
    for (size_t i = 0; i < items.list.count; i++) {
        list.list.items[i] = convert_attribute_value(eval, item_kind, items.list.items[i]);
        if (list.list.items[i].kind == DATUM_NONE) return NONE;
    }
    return list;
}

static void set_attribute(EvalContext *eval, const Declaration *declaration, Node *node,
                          const char *name, Datum value) {
    const Parameter *declared = find_declared_attribute(declaration, name);
    if (value.unknown)
        require_known(eval, value, format(eval->arena, "attribute `%s` of %s", name, node->op));
    if (value.kind == DATUM_NONE) return;
    if (!declared) {
        reject_match(eval, "%s has no attribute %s at this opset", node->op, name);
        return;
    }
    if (declared->kind == ATTRIBUTE_GRAPH && value.kind == DATUM_ATTRIBUTES) {
        EACH_REF (attribute, *value.attributes)
            if (string_equal(attribute->name, name))
                PUSH(eval->arena, node->attributes, *attribute);
        return;
    }
    Attribute attribute = {.name = declared->name.text,
                           .kind = declared->kind,
                           .datum = convert_attribute_value(eval, declared->kind, value)};
    if (attribute.datum.kind == DATUM_NONE)
        reject_match(eval, "attribute %s of %s is not a compile-time constant", name, node->op);
    else if (!attribute_is_default(eval->context, declaration, &attribute))
        PUSH(eval->arena, node->attributes, attribute);
}

static bool has_explicit_attribute(const Expr *expr, const char *name) {
    EACH (attribute, expr->attributes)
        if (attribute.label.text && string_equal(attribute.label.text, name)) return true;
    return false;
}

static void forward_attributes(EvalContext *eval, const Declaration *declaration, const Expr *expr,
                               Node *node, const RestAttributes *rest) {
    EACH_REF (attribute, rest->attributes) {
        if (has_explicit_attribute(expr, attribute->name) ||
            node_find_attribute(node, attribute->name))
            continue;
        if (rest->declaration == declaration ||
            find_declared_attribute(declaration, attribute->name))
            PUSH(eval->arena, node->attributes, *attribute);
        else if (!attribute_is_default(eval->context, rest->declaration, attribute))
            reject_match(eval, "%s has no attribute %s", node->op, attribute->name);
    }
}

static void set_attributes(EvalContext *eval, Frame frame, const Declaration *declaration,
                           const Expr *expr, Node *node) {
    EACH (attribute, expr->attributes) {
        Datum value = evaluate(eval, frame, attribute.value);
        if (!attribute.spread)
            set_attribute(eval, declaration, node, attribute.label.text, value);
        else if (value.kind == DATUM_ATTRIBUTES)
            forward_attributes(eval, declaration, expr, node,
                               (const RestAttributes *)value.attributes);
        else if (value.kind != DATUM_NONE)
            raise_rule_error(eval, "expected attributes, found %s",
                             datum_get_kind_name(value.kind));
        if (eval_has_failed(eval) && !eval->failure.span.source)
            eval->failure.span = attribute.value->span;
    }
}

// Inputs and outputs ------------------------------------------------------------------------------

static bool is_literal(Datum datum) {
    return datum.kind != DATUM_NONE && datum.kind != DATUM_VALUE && datum.kind != DATUM_TENSOR;
}

// A literal takes the type that the declaration derives from the other inputs.
static void set_inputs(EvalContext *eval, const Declaration *declaration, Node *node,
                       DatumList inputs) {
    for (size_t slot = 0; slot < inputs.count; slot++)
        if (!is_literal(inputs.items[slot]))
            node_set_input(node, slot, build_value(eval, inputs.items[slot], DTYPE_UNKNOWN));

    for (size_t slot = 0; slot < inputs.count || slot < declaration->inputs.count; slot++) {
        const Parameter *declared = find_slot_parameter(declaration->inputs, slot);
        if (!declared) {
            reject_match(eval, "%s takes only %zu inputs at this opset", node->op, slot);
        } else if (slot < inputs.count && is_literal(inputs.items[slot])) {
            Frame frame;
            declaration_bind(eval->arena, declaration, node, frame);
            Datum type = declared->value ? evaluate(eval, frame, declared->value) : NONE;
            if (declared->value && !datum_get_type(type).element)
                reject_match(eval, "the type of input %s of %s is unknown", declared->name.text,
                             node->op);
            node_set_input(node, slot,
                           build_value(eval, inputs.items[slot], datum_get_type(type).element));
            if (!node_get_input(node, slot))
                reject_match(eval, "input %s of %s is unknown", declared->name.text, node->op);
        } else if (!node_get_input(node, slot) && !declared->optional && !declared->variadic) {
            reject_match(eval, "required input %s of %s is missing", declared->name.text, node->op);
        }
    }
}

// Evaluates the positional inputs of `expr`, and then replaces those that it names.
static DatumList evaluate_inputs(EvalContext *eval, Frame frame, const Declaration *declaration,
                                 const Expr *expr) {
    DatumList inputs = evaluate_list(eval, frame, expr->arguments);
    if (declaration && expr->named_inputs.count && inputs.count < declaration->inputs.count) {
        DatumList padded = datum_list(eval->arena, declaration->inputs.count).list;
        for (size_t slot = 0; slot < inputs.count; slot++) padded.items[slot] = inputs.items[slot];
        inputs = padded;
    }
    EACH (named, expr->named_inputs) {
        Datum value = evaluate(eval, frame, named.value);
        int slot = declaration ? find_declared_input(declaration, named.label.text) : NO_SLOT;
        if (slot != NO_SLOT)
            inputs.items[slot] = value;
        else if (declaration && value.kind != DATUM_NONE)
            reject_match(eval, "the operator has no input %s at this opset", named.label.text);
    }
    EACH (input, inputs) require_known(eval, input, "an input of a new node");
    // ONNX needs a slot for each input before a variadic one, even if that has no items.
    size_t min_count =
        declaration && declaration->inputs.count && LAST(declaration->inputs).variadic
            ? declaration->inputs.count - 1
            : 0;
    while (inputs.count > min_count && LAST(inputs).kind == DATUM_NONE) inputs.count--;
    return inputs;
}

static size_t get_default_output_count(const EvalContext *eval, const Declaration *declaration) {
    if (LAST(declaration->outputs).variadic && eval->root) return eval->root->output_count;
    size_t count = 1;
    while (count < declaration->outputs.count && !declaration->outputs.items[count].optional &&
           !declaration->outputs.items[count].variadic)
        count++;
    return count;
}

// Evaluates the `output_count` of the node `expr`, which must equal `expected_count` unless that is
// 0.
static size_t evaluate_output_count(EvalContext *eval, Frame frame, const Expr *expr,
                                    size_t expected_count) {
    Datum count = coerce_datum(eval, PARAM_INT, evaluate(eval, frame, expr->output_count));
    if (!require_known(eval, count, "`output_count`") || count.kind == DATUM_NONE)
        return expected_count;
    if (count.integer < 1 || count.integer > MAX_OUTPUT_COUNT)
        raise_rule_error(eval, "`output_count` must be from 1 to %d, but is %" PRId64,
                         MAX_OUTPUT_COUNT, count.integer);
    else if (expected_count && (size_t)count.integer != expected_count)
        raise_rule_error(eval, "expected %zu value%s, but `output_count` is %" PRId64,
                         expected_count, get_plural_suffix(expected_count), count.integer);
    return (size_t)count.integer;
}

static Datum make_node_result(const Declaration *declaration, Datum outputs) {
    bool is_list =
        outputs.list.count != 1 || (declaration && declaration->outputs.items[0].variadic);
    return is_list ? outputs : outputs.list.items[0];
}

// Nodes -------------------------------------------------------------------------------------------

static Datum annotate_root(EvalContext *eval, const Operator *op, DatumList inputs) {
    Node *root = eval->root;
    if (!string_equal(op->name, root->op) || eval->input_specs)
        return raise_rule_error(
            eval,
            "a `quantize` rule must annotate the matched %s exactly once and cannot create nodes",
            root->op);

    eval->input_specs = NEW_ARRAY(eval->arena, const QuantSpec *, root->input_count);
    for (size_t slot = 0; slot < inputs.count; slot++) {
        if (inputs.items[slot].kind != DATUM_QUANT_SPEC) continue;
        const QuantSpec *spec = inputs.items[slot].request;
        // A commutative pattern may have matched the operands in swapped order.
        size_t root_slot = slot < 2 && node_get_input(root, slot) != spec->value ? 1 - slot : slot;
        if (node_get_input(root, root_slot) != spec->value)
            return raise_rule_error(eval, "'%s' is not input %zu of the node", spec->value->name,
                                    slot);
        eval->input_specs[root_slot] = spec;
    }
    return make_node_result(engine_find_declaration(eval->engine, root),
                            get_output_list(eval->arena, root, 0));
}

static const Operator *select_operator(Frame frame, const Expr *expr) {
    if (expr->slot != NO_SLOT)
        EACH (member, expr->operators.members)
            if (frame[expr->slot].kind == DATUM_STRING &&
                string_equal(member->name, frame[expr->slot].string))
                return member;
    return expr->operators.members.items[0];
}

static bool is_boundary_operator(const Operator *op) {
    return string_equal(op->name, OP_INPUT) || string_equal(op->name, OP_OUTPUT);
}

Datum build_node(EvalContext *eval, Frame frame, const Expr *expr, size_t output_count) {
    Model *model = eval->engine->model;
    const Operator *op = select_operator(frame, expr);
    if (eval->build_mode == BUILD_NOTHING)
        return raise_rule_error(eval, "nodes cannot be created in this context");

    if (is_boundary_operator(op) && !(eval->rule && eval->rule->stage == STAGE_INTERFACE))
        return raise_rule_error(eval, "only an `interface` rule can create an %s node", op->name);

    int version = *op->domain ? model_get_opset(model, op->domain) : eval->opset;
    const Declaration *declaration = find_operator_declaration(op, version);
    DatumList inputs = evaluate_inputs(eval, frame, declaration, expr);
    if (eval_has_failed(eval)) return NONE;
    if (eval->build_mode == BUILD_ANNOTATION) return annotate_root(eval, op, inputs);

    if (!declaration) return reject_match(eval, "opset %d has no %s", version, op->name);
    if (expr->output_count) output_count = evaluate_output_count(eval, frame, expr, output_count);
    if (eval_has_failed(eval)) return NONE;
    if (!output_count) output_count = get_default_output_count(eval, declaration);
    size_t max_output_count = declaration->outputs.count;
    if (output_count > max_output_count && !LAST(declaration->outputs).variadic)
        return raise_rule_error(eval, "expected %zu values, but %s has %zu output%s", output_count,
                                op->name, max_output_count, get_plural_suffix(max_output_count));

    Node *node = node_new(model, op->domain, op->op_type, inputs.count, output_count);
    set_attributes(eval, frame, declaration, expr, node);
    set_inputs(eval, declaration, node, inputs);
    // The limit on growth that left the root unfolded also applies to the nodes that replace it.
    bool defers_folding = eval->no_fold || (eval->root && eval->root->is_too_large_to_fold);
    Datum folded = defers_folding ? NONE : fold_node(eval, declaration, node);
    if (eval_has_failed(eval)) return NONE;
    if (folded.kind != DATUM_NONE) return make_node_result(declaration, folded);

    for (size_t slot = 0; slot < output_count; slot++)
        node_set_output(node, slot, value_new(model, op->op_type, true));
    const char *violation = infer_node(eval, declaration, node);
    if (!violation) violation = find_violation(eval, declaration, node);
    if (violation)
        PUSH(eval->arena, eval->violations,
             (Violation){.node = node, .span = expr->span, .message = violation});
    PUSH(eval->arena, eval->built, node);
    return make_node_result(declaration, get_output_list(eval->arena, node, 0));
}
