#include "compiler/driver/report/rule_syntax.h"

#include "runtime/engine/op_schema.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

enum {
    MAX_EXACT_REALS = 8,
    MAX_EXACT_INTEGERS = MAX_TRACKED_ELEMENTS, // they are usually shapes and indices
    MAX_RANDOM_ELEMENTS = 1 << 16, // keeps an example within the step limit of an evaluation
};

// Identifiers -------------------------------------------------------------------------------------

// A variable would shadow these names, or cannot have them.
static bool is_reserved_name(const Rules *rules, const char *name) {
    static const char *const words[] = {"not",  "if",     "true", "false",
                                        "none", "shared", "sqnr", "lua"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (string_equal(name, words[i])) return true;
    return dtype_from_name(name) || map_get(&rules->builtins, name);
}

const char *create_identifier(VariableNames *names, const char *hint) {
    Arena *arena = names->arena;
    Text identifier = {.arena = arena};
    for (const char *c = hint; *c; c++)
        if (isalnum((unsigned char)*c) && (unsigned char)*c < 0x80)
            text_add(&identifier, "%s%c",
                     !identifier.length && isdigit((unsigned char)*c) ? "v" : "",
                     identifier.length ? *c : tolower((unsigned char)*c));
        else if (identifier.length && identifier.chars[identifier.length - 1] != '_')
            text_add(&identifier, "_");
    const char *stem = identifier.length ? text_get_string(&identifier) : "v";
    if (is_reserved_name(names->rules, stem)) stem = format(arena, "%s_out", stem);

    const char *name = stem;
    size_t *suffix_counter = map_get(&names->suffix_counters, stem);
    while (map_get(&names->suffix_counters, name))
        name = format(arena, "%s_%zu", stem, ++*suffix_counter);
    map_put(arena, &names->suffix_counters, name, BOX(arena, size_t, 1));
    return name;
}

const char *get_identifier(VariableNames *names, const void *object, const char *hint) {
    const char *name = map_get_by_address(&names->by_object, object);
    if (name) return name;
    name = create_identifier(names, hint);
    map_put_by_address(names->arena, &names->by_object, object, (void *)name);
    return name;
}

// Numbers -----------------------------------------------------------------------------------------

// Uses the fewest digits that give the same f32.
static const char *format_real(Arena *arena, double real) {
    if (isnan(real)) return "infinity - infinity";
    if (isinf(real)) return real < 0 ? "-infinity" : "infinity";
    if (real == trunc(real) && fabs(real) < 1e9) return format(arena, "%.1f", real);
    const char *text = nullptr;
    for (int digits = 1; !text || (digits <= 9 && (float)strtod(text, nullptr) != (float)real);
         digits++)
        text = format(arena, "%.*g", digits, real);
    return text;
}

// A literal has no sign of its own, so it cannot give the lowest integer.
static const char *format_integer(Arena *arena, int64_t integer) {
    return integer == INT64_MIN ? format(arena, "%" PRId64 " - 1", integer + 1)
                                : format(arena, "%" PRId64, integer);
}

static bool is_literal_datum(Datum datum) {
    if (datum.kind == DATUM_LIST) {
        EACH (item, datum.list)
            if (!is_literal_datum(item)) return false;
        return true;
    }
    return datum.kind == DATUM_INT ? datum.integer != INT64_MIN
           : datum.kind == DATUM_FLOAT
               ? isfinite(datum.real)
               : datum.kind == DATUM_STRING && !datum.string[get_printable_length(datum.string)];
}

static const char *format_string(Arena *arena, const char *string) {
    Text text = {.arena = arena};
    for (const char *c = string_escape(arena, string); *c; c++)
        text_add(&text, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    return format(arena, "\"%s\"", text_get_string(&text));
}

static const char *format_datum(Context *context, Arena *arena, Datum datum) {
    switch (datum.kind) {
    case DATUM_INT: return format_integer(arena, datum.integer);
    case DATUM_FLOAT: return format_real(arena, datum.real);
    case DATUM_STRING: return format_string(arena, datum.string);
    case DATUM_TENSOR: return format_constant(context, arena, datum.tensor);
    case DATUM_LIST:
        Text text = {.arena = arena};
        EACH (item, datum.list)
            text_add(&text, "%s%s", text.length ? ", " : "", format_datum(context, arena, item));
        return format(arena, "[%s]", text_get_string(&text));
    default: return datum_format(context, datum);
    }
}

// Constants ---------------------------------------------------------------------------------------

static bool has_integer_elements(const Tensor *tensor) {
    return dtype_is_integer(tensor->type) || tensor->type == DTYPE_BOOL;
}

bool is_small_constant(const Tensor *tensor) {
    return !tensor_is_opaque(tensor) &&
           tensor->count <= (dtype_get_bit_width(tensor->type) == 64 && has_integer_elements(tensor)
                                 ? MAX_EXACT_INTEGERS
                                 : MAX_EXACT_REALS);
}

static Datum read_element(Context *context, const Tensor *tensor, int64_t index) {
    Datum element = has_integer_elements(tensor) ? datum_int(0) : datum_float(0);
    if (element.kind == DATUM_INT)
        tensor_read_ints(context, tensor, index, 1, &element.integer);
    else
        tensor_read_doubles(context, tensor, index, 1, &element.real);
    return element;
}

// Returns a number for a tensor of rank 0, and otherwise a flat list.
static Datum read_elements(Context *context, Arena *arena, const Tensor *tensor) {
    Datum elements = datum_list(arena, (size_t)tensor->count);
    for (int64_t i = 0; i < tensor->count; i++)
        elements.list.items[i] = read_element(context, tensor, i);
    return tensor->rank ? elements : elements.list.items[0];
}

static const char *format_dims(Arena *arena, const Tensor *tensor) {
    Text text = {.arena = arena};
    for (int axis = 0; axis < tensor->rank; axis++)
        text_add(&text, "%s%" PRId64, axis ? ", " : "", tensor->dims[axis]);
    return text_get_string(&text);
}

// A variance or a scale must stay positive, and indices must stay in range.
static const char *format_placeholder(Context *context, Arena *arena, const Tensor *tensor) {
    const char *dims = format_dims(arena, tensor), *type = dtype_get_name(tensor->type);
    if (tensor_is_opaque(tensor)) return format(arena, "fill([%s], 0)", dims);
    if (has_integer_elements(tensor))
        return format(arena, "fill([%s], %s, %s)", dims,
                      format_datum(context, arena, read_element(context, tensor, 0)), type);

    int64_t row_size = tensor->dims[tensor->rank - 1];
    const char *text = tensor->count <= MAX_RANDOM_ELEMENTS ? format(arena, "random(%s)", dims)
                       : row_size <= MAX_RANDOM_ELEMENTS
                           ? format(arena, "broadcast(random(%" PRId64 "), [%s])", row_size, dims)
                           : format(arena, "fill([%s], 0.5)", dims);
    if (tensor->count <= MAX_RANDOM_ELEMENTS &&
        tensor_read_first(context, tensor_reduce(context, REDUCE_MIN, tensor, WHOLE_TENSOR)) > 0)
        text = format(arena, "abs(%s)", text);
    return tensor->type == DTYPE_F32 ? text : format(arena, "cast(%s, %s)", text, type);
}

const char *format_constant(Context *context, Arena *arena, const Tensor *tensor) {
    if (!is_small_constant(tensor)) return format_placeholder(context, arena, tensor);
    const char *text = format(arena, "cast(%s, %s)",
                              format_datum(context, arena, read_elements(context, arena, tensor)),
                              dtype_get_name(tensor->type));
    return tensor->rank > 1 ? format(arena, "reshape(%s, [%s])", text, format_dims(arena, tensor))
                            : text;
}

const char *format_constant_literal(Context *context, Arena *arena, const Tensor *tensor) {
    if (!is_small_constant(tensor) || tensor->rank > 1 || tensor->type == DTYPE_F64) return nullptr;
    Datum elements = read_elements(context, arena, tensor);
    return is_literal_datum(elements) ? format_datum(context, arena, elements) : nullptr;
}

// Nodes -------------------------------------------------------------------------------------------

const char *format_attribute(const Engine *engine, Arena *arena, const Node *node,
                             const Attribute *attribute) {
    if (attribute->graphs.count) return "graph";
    const Declaration *declaration = engine_find_declaration(engine, node);
    const Parameter *declared =
        declaration ? find_declared_attribute(declaration, attribute->name) : nullptr;
    return format_datum(engine->context, arena,
                        declared && declared->holds_type
                            ? get_attribute_value(arena, node, declared)
                            : attribute->datum);
}

bool is_literal_attribute(const Attribute *attribute) {
    return is_literal_datum(attribute->datum);
}

static bool has_declared_arity(const Declaration *declaration, const Node *node) {
    for (size_t slot = 0; slot < node->input_count || slot < declaration->inputs.count; slot++) {
        const Parameter *declared = find_slot_parameter(declaration->inputs, slot);
        if (!declared || (slot >= node->input_count && !declared->optional && !declared->variadic))
            return false;
    }
    return node->output_count;
}

const char *find_inexpressible_reason(const Engine *engine, const Node *node) {
    const Declaration *declaration = engine_find_declaration(engine, node);
    if (!declaration) return "no `op` item declares its operator";
    if (node_has_subgraph(node)) return "it has a subgraph";
    if (!has_declared_arity(declaration, node)) return "its inputs do not match its declaration";
    EACH_REF (attribute, node->attributes)
        if (!find_declared_attribute(declaration, attribute->name))
            return "it has an attribute that its `op` item does not declare";
    return nullptr;
}
