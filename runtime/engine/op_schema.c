#include "runtime/engine/op_schema.h"

#include "runtime/ir/symbolic.h"

Datum get_subgraph_outputs(Arena *arena, const Graph *body) {
    Datum outputs = datum_list(arena, body->outputs.count);
    for (size_t i = 0; i < body->outputs.count; i++)
        outputs.list.items[i] = datum_value(body->outputs.items[i]->value);
    return outputs;
}

static Datum get_explicit_value(const Attribute *attribute, const Parameter *declared) {
    bool is_type = declared->holds_type && attribute->kind == ATTRIBUTE_INT;
    return is_type ? datum_dtype((DType)attribute->datum.integer) : attribute->datum;
}

Datum get_attribute_value(Arena *arena, const Node *node, const Parameter *declared) {
    const Attribute *attribute = node_find_attribute(node, declared->name.text);
    if (!attribute) return declared->default_value;
    return attribute->graphs.count ? get_subgraph_outputs(arena, attribute->graphs.items[0])
                                   : get_explicit_value(attribute, declared);
}

bool attribute_is_default(Context *context, const Declaration *declaration,
                          const Attribute *attribute) {
    const Parameter *declared = find_declared_attribute(declaration, attribute->name);
    if (!declared || declared->default_value.kind == DATUM_NONE) return false;
    return datum_equal(context, get_explicit_value(attribute, declared), declared->default_value);
}

static Datum get_value_list(Arena *arena, const Node *node, size_t first, size_t end,
                            Value *get_value(const Node *, size_t)) {
    Datum values = datum_list(arena, end > first ? end - first : 0);
    for (size_t slot = first; slot < end; slot++)
        values.list.items[slot - first] = datum_value(get_value(node, slot));
    return values;
}

Datum get_input_list(Arena *arena, const Node *node, size_t first) {
    return get_value_list(arena, node, first, node->input_count, node_get_input);
}

Datum get_output_list(Arena *arena, const Node *node, size_t first) {
    return get_value_list(arena, node, first, node->output_count, node_get_output);
}

DatumList convert_to_outputs(Arena *arena, Datum datum) {
    return datum.kind == DATUM_LIST
               ? datum.list
               : (DatumList){.items = arena_copy(arena, &datum, sizeof datum), .count = 1};
}

const Parameter *find_slot_parameter(ParameterList parameters, size_t slot) {
    if (slot < parameters.count) return &parameters.items[slot];
    return parameters.count && LAST(parameters).variadic ? &LAST(parameters) : nullptr;
}

void declaration_bind(Arena *arena, const Declaration *declaration, const Node *node, Frame frame) {
    size_t slot = 0;
    EACH_REF (input, declaration->inputs) {
        frame[slot] = input->variadic ? get_input_list(arena, node, slot)
                                      : datum_value(node_get_input(node, slot));
        slot++;
    }
    EACH_REF (attribute, declaration->attributes)
        frame[slot++] = get_attribute_value(arena, node, attribute);
    if (slot < MAX_VARIABLES) frame[slot] = datum_int((int64_t)node->output_count);
}

Value *find_preserved_input(const Engine *engine, const Node *node) {
    const Declaration *declaration = engine_find_declaration(engine, node);
    const Clause *shared = declaration ? find_clause(declaration->clauses, CLAUSE_SHARED) : nullptr;
    return shared ? node_get_input(node, (size_t)shared->value->slot) : nullptr;
}

// Types -------------------------------------------------------------------------------------------

Datum get_shape_list(Arena *arena, Datum datum) {
    Type type = datum_get_type(datum);
    if (type.rank == UNKNOWN_RANK) return datum_unknown(UNKNOWN_SHAPE);
    if (type.sizes)
        return (Datum){.kind = DATUM_LIST,
                       .list = {.items = (Datum *)type.sizes, .count = (size_t)type.rank}};
    const int64_t *dims = datum.kind == DATUM_TENSOR  ? datum.tensor->dims
                          : datum.kind == DATUM_VALUE ? datum.value->dims
                                                      : nullptr;
    Datum shape = datum_list(arena, (size_t)type.rank);
    for (int axis = 0; axis < type.rank; axis++)
        shape.list.items[axis] =
            dims && dims[axis] >= 0 ? datum_int(dims[axis]) : datum_unknown(UNKNOWN_SIZE);
    return shape;
}

// Clears a match failure, and returns its message if it is a violation.
static const char *take_violation(EvalContext *eval) {
    const char *violation = eval->failure.is_violation ? eval->failure.message : nullptr;
    if (!eval->failure.is_rule_error) eval->failure = (EvalFailure){};
    return violation;
}

Type convert_declared_type(Datum datum) {
    Type type = datum_get_type(datum);
    if (datum.kind != DATUM_TYPE) type.sizes = nullptr;
    return type;
}

void declared_types_evaluate(DeclaredTypes *types, EvalContext *eval, Frame frame, size_t slot) {
    const Parameter *parameter = find_slot_parameter(types->parameters, slot);
    if (parameter != types->parameter) {
        types->parameter = parameter;
        types->result =
            parameter && parameter->value ? evaluate(eval, frame, parameter->value) : NONE;
        const char *violation = take_violation(eval);
        if (violation) types->violation = violation;
    }
    Datum result = types->result;
    size_t index = parameter ? slot - (size_t)(parameter - types->parameters.items) : 0;
    if (result.kind == DATUM_LIST)
        result = index < result.list.count ? result.list.items[index] : NONE;
    types->type = convert_declared_type(result);
}

static void invalidate_consumers(const Value *value) {
    EACH_USE (use, value)
        if (use->node) use->node->is_inferred = false;
}

static bool are_integers_same(const Datum *a, const Datum *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i].unknown != b[i].unknown || a[i].integer != b[i].integer) return false;
    return true;
}

// A rewrite does not change a shape, so what is known of `value` stays true. Its declared sizes may
// be stale, and count only if no declaration says how to infer them.
static Datum choose_size(Context *context, const Value *value, Type inferred, int axis) {
    Datum previous = value->type.sizes ? value->type.sizes[axis] : NONE;
    Datum size = inferred.sizes && inferred.rank == value->type.rank ? inferred.sizes[axis] : NONE;
    bool is_rewritten = value->producer && value->producer->rule;
    if (previous.kind == DATUM_INT || (is_rewritten && previous.unknown && size.kind != DATUM_INT))
        return previous;
    if (is_symbolic_integer(size)) return size;
    if (previous.unknown) return previous;
    return !inferred.sizes && value->dims && value->dims[axis] >= 0
               ? datum_int(value->dims[axis])
               : symbolic_new_size(context, nullptr);
}

void refine_value(Model *model, Value *value, Type inferred) {
    if (value->constant) return;
    Type previous = value->type, *type = &value->type;
    if (!type->element) type->element = inferred.element;
    if (type->rank == UNKNOWN_RANK) *type = (Type){.element = type->element, .rank = inferred.rank};
    if (type->rank != UNKNOWN_RANK) {
        Datum sizes[MAX_RANK];
        size_t rank = (size_t)type->rank;
        for (int axis = 0; axis < type->rank; axis++)
            sizes[axis] = choose_size(model->context, value, inferred, axis);
        if (!type->sizes || !are_integers_same(type->sizes, sizes, rank))
            type->sizes = arena_copy(model->arena, sizes, rank * sizeof *sizes);
    }
    if (type->element != previous.element || type->sizes != previous.sizes)
        invalidate_consumers(value);
}

// Returns the element count of a small tensor of indices or booleans, and otherwise 0.
static size_t count_tracked_elements(const Value *value) {
    DType type = value ? value->type.element : DTYPE_UNKNOWN;
    if ((type != DTYPE_S64 && type != DTYPE_S32 && type != DTYPE_BOOL) || !value->type.sizes)
        return 0;
    int64_t count = 1;
    for (int axis = 0; axis < value->type.rank; axis++) {
        int64_t size = value->type.sizes[axis].integer; // 0 if it is unknown
        if (size > MAX_TRACKED_ELEMENTS || (count *= size) > MAX_TRACKED_ELEMENTS) return 0;
    }
    return (size_t)count;
}

static void infer_elements(EvalContext *eval, Frame frame, const Clause *clause, Value *output) {
    size_t count = count_tracked_elements(output);
    Datum list = count ? evaluate(eval, frame, clause->value) : NONE;
    take_violation(eval);
    if (list.kind != DATUM_LIST || list.list.count != count) return;
    Datum elements[MAX_TRACKED_ELEMENTS];
    for (size_t i = 0; i < count; i++) {
        Datum element = list.list.items[i];
        elements[i] = element.kind == DATUM_BOOL     ? datum_int(element.boolean)
                      : is_symbolic_integer(element) ? element
                      : output->elements.count       ? output->elements.items[i]
                                                     : datum_unknown(UNKNOWN_CONTENTS);
    }
    if (output->elements.count && are_integers_same(output->elements.items, elements, count))
        return;
    output->elements = (DatumList){
        .items = arena_copy(eval->engine->model->arena, elements, count * sizeof *elements),
        .count = count};
    invalidate_consumers(output);
}

const char *infer_node(EvalContext *eval, const Declaration *declaration, Node *node) {
    if (eval_has_failed(eval)) return nullptr;
    Frame frame;
    declaration_bind(eval->arena, declaration, node, frame);
    DeclaredTypes inputs = {.parameters = declaration->inputs},
                  outputs = {.parameters = declaration->outputs};
    for (size_t slot = 0; slot < node->input_count; slot++) {
        // A node that is not yet inserted may be discarded, so it must not set the types of values
        // in the graph.
        Value *input = node_get_input(node, slot);
        if (!input || input->type.element || (!node->graph && input->graph)) continue;
        declared_types_evaluate(&inputs, eval, frame, slot);
        if ((input->type.element = inputs.type.element)) invalidate_consumers(input);
    }
    for (size_t slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        declared_types_evaluate(&outputs, eval, frame, slot);
        refine_value(eval->engine->model, node->outputs[slot], outputs.type);
    }
    const Clause *elements = find_clause(declaration->clauses, CLAUSE_ELEMENTS);
    if (elements) infer_elements(eval, frame, elements, node_get_output(node, 0));
    node->is_inferred = true;
    return outputs.violation;
}

// Validation --------------------------------------------------------------------------------------

const char *find_violation(EvalContext *eval, const Declaration *declaration, const Node *node) {
    if (eval_has_failed(eval)) return nullptr;
    Frame frame;
    declaration_bind(eval->arena, declaration, node, frame);
    EACH_REF (attribute, declaration->attributes)
        if (attribute->is_required && !node_find_attribute(node, attribute->name.text))
            return format(eval->arena, "it needs the attribute `%s`", attribute->name.text);
    DeclaredTypes inputs = {.parameters = declaration->inputs};
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (!input || !input->type.element) continue;
        declared_types_evaluate(&inputs, eval, frame, slot);
        if (inputs.parameter && inputs.type.element && inputs.type.element != input->type.element)
            return format(eval->arena, "its input `%s` is %s, but must be %s",
                          inputs.parameter->name.text, dtype_get_name(input->type.element),
                          dtype_get_name(inputs.type.element));
    }
    EACH_REF (clause, declaration->clauses) {
        if (clause->kind != CLAUSE_REQUIRE) continue;
        Datum holds = evaluate(eval, frame, clause->value);
        if (holds.kind == DATUM_BOOL && !holds.boolean && !test_clause(eval, frame, clause))
            eval->failure.is_violation = true;
        const char *violation = take_violation(eval);
        if (violation) return violation;
    }
    return nullptr;
}

// Folding -----------------------------------------------------------------------------------------

Datum fold_node(EvalContext *eval, const Declaration *declaration, const Node *node) {
    const Clause *fold = find_clause(declaration->clauses, CLAUSE_FOLD);
    if (!fold || eval_has_failed(eval)) return NONE;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        Value *input = node_get_input(node, slot);
        if (input && !datum_get_constant(datum_value(input))) return NONE;
    }
    EACH_REF (attribute, node->attributes)
        if (!find_declared_attribute(declaration, attribute->name)) return NONE;

    Frame frame;
    declaration_bind(eval->arena, declaration, node, frame);
    Datum folded = evaluate(eval, frame, fold->value);
    take_violation(eval);

    DatumList outputs = convert_to_outputs(eval->arena, folded);
    EACH (output, outputs)
        if (!datum_get_constant(output)) return NONE;
    return outputs.count == node->output_count ? (Datum){.kind = DATUM_LIST, .list = outputs}
                                               : NONE;
}
