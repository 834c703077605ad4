// A tensor that no printed `graph` clause computes becomes an `input` clause, so that any set of
// nodes is a valid example. A node that the language cannot build is a comment.
#include "compiler/driver/report/ir_printer.h"

#include "runtime/engine/op_schema.h"
#include "runtime/ir/symbolic.h"
#include "runtime/passes/quantize/solve.h"

typedef struct IrPrinter {
    const Engine *engine;
    Text *text;
    VariableNames *names;
    const char *line_prefix;
    bool is_diff;      // it prints a rewrite, which need not parse
    bool shows_shapes; // and the rule that created each node
    Map defined;       // the values that an earlier clause binds
    VariableNames axis_names;
    Map axis_names_by_size; // by the text of a symbolic size
} IrPrinter;

static IrPrinter printer_new(Text *text, const Engine *engine, VariableNames *names) {
    VariableNames empty = {.arena = text->arena, .rules = engine->rules};
    return (IrPrinter){.engine = engine,
                       .text = text,
                       .names = names ? names : arena_copy(text->arena, &empty, sizeof empty),
                       .line_prefix = "",
                       .axis_names = empty};
}

static const char *get_variable_name(IrPrinter *printer, const Value *value) {
    return get_identifier(printer->names, value, value->name);
}

// Nodes -------------------------------------------------------------------------------------------

static const char *format_operand(IrPrinter *printer, const Value *value) {
    Context *context = printer->engine->context;
    if (!value) return "none";
    if (value->constant && is_small_constant(value->constant))
        return format_constant(context, printer->text->arena, value->constant);
    if (value->constant && printer->is_diff)
        return datum_format(context, datum_tensor(value->constant));
    return get_variable_name(printer, value);
}

static void add_node(IrPrinter *printer, const Node *node) {
    Text *text = printer->text;
    for (size_t slot = 0; slot < node->output_count; slot++)
        text_add(text, "%s%s", slot ? ", " : "",
                 node->outputs[slot] ? get_variable_name(printer, node->outputs[slot]) : "_");
    text_add(text, " = %s(", string_escape(text->arena, node->op));
    for (size_t slot = 0; slot < node->input_count; slot++)
        text_add(text, "%s%s", slot ? ", " : "",
                 format_operand(printer, node_get_input(node, slot)));
    text_add(text, ")");
    EACH_REF (attribute, node->attributes)
        text_add(text, "%s %s: %s", attribute == node->attributes.items ? " {" : ",",
                 string_escape(text->arena, attribute->name),
                 format_attribute(printer->engine, text->arena, node, attribute));
    if (node->attributes.count) text_add(text, " }");
}

static const char *format_type(IrPrinter *printer, Value *value) {
    Arena *arena = printer->text->arena;
    if (!value) return "none";
    const char *sizes =
        value->type.rank == UNKNOWN_RANK
            ? "[...]"
            : datum_format(printer->engine->context, get_shape_list(arena, datum_value(value)));
    return format(arena, "%s%s", value->type.element ? dtype_get_name(value->type.element) : "?",
                  string_escape(arena, sizes));
}

static void add_graph_clause(IrPrinter *printer, const Node *node) {
    Text *text = printer->text;
    text_add(text, "%sgraph  ", printer->line_prefix);
    add_node(printer, node);
    for (size_t slot = 0; printer->shows_shapes && slot < node->output_count; slot++)
        text_add(text, "%s%s", slot ? ", " : "  # ", format_type(printer, node->outputs[slot]));
    if (printer->shows_shapes && node->rule) text_add(text, " by %s", node->rule);
    text_add(text, "\n");
}

// Inputs and constants ----------------------------------------------------------------------------

// Equal symbolic sizes get the same name.
static const char *format_input_size(IrPrinter *printer, Datum size) {
    const char *expression = datum_format(printer->engine->context, size);
    if (size.kind == DATUM_INT) return expression;
    if (size.unknown < FIRST_SYMBOL) return create_identifier(&printer->axis_names, "n");
    const char *name = map_get(&printer->axis_names_by_size, expression);
    if (name) return name;
    const char *given_name = symbolic_get_name(printer->engine->context, size);
    name = create_identifier(&printer->axis_names, given_name ? given_name : "n");
    map_put(printer->text->arena, &printer->axis_names_by_size, expression, (void *)name);
    return name;
}

static void add_input_clause(IrPrinter *printer, Value *value) {
    Text *text = printer->text;
    DType element = value->type.element;
    bool has_type = element && dtype_from_name(dtype_get_name(element)) == element;
    text_add(text, "%sinput  %s: %s[", printer->line_prefix, get_variable_name(printer, value),
             dtype_get_name(has_type ? element : DTYPE_F32));
    Datum sizes = get_shape_list(text->arena, datum_value(value));
    for (size_t axis = 0; sizes.kind == DATUM_LIST && axis < sizes.list.count; axis++)
        text_add(text, "%s%s", axis ? ", " : "",
                 format_input_size(printer, sizes.list.items[axis]));
    text_add(text, "]%s\n",
             !has_type                  ? "  # its type is unknown"
             : sizes.kind != DATUM_LIST ? "  # its rank is unknown"
                                        : "");
}

static bool mark_defined(IrPrinter *printer, const Value *value) {
    if (!value || map_get_by_address(&printer->defined, value)) return false;
    map_put_by_address(printer->text->arena, &printer->defined, value, printer);
    return true;
}

// Prints the clause that binds `value`, if it needs one and has none yet.
static void define_value(IrPrinter *printer, Value *value) {
    if (!mark_defined(printer, value)) return;
    if (!value->constant)
        add_input_clause(printer, value);
    else if (!is_small_constant(value->constant))
        text_add(printer->text, "%slet    %s = %s\n", printer->line_prefix,
                 get_variable_name(printer, value),
                 format_constant(printer->engine->context, printer->text->arena, value->constant));
}

// Graphs ------------------------------------------------------------------------------------------

// Its value is printed at its uses.
static bool is_constant_node(const Node *node) {
    return node_get_output(node, 0) && node->outputs[0]->constant;
}

static void add_graph_outputs(IrPrinter *printer, const Graph *graph) {
    text_add(printer->text, "%s# gives", printer->line_prefix);
    for (size_t i = 0; i < graph->outputs.count; i++)
        text_add(printer->text, "%s%s", i ? ", " : " ",
                 format_operand(printer, graph->outputs.items[i]->value));
    text_add(printer->text, "\n");
}

// `line_prefix` starts a comment.
static void add_commented_node(IrPrinter *printer, const Node *node, const char *line_prefix) {
    Arena *arena = printer->text->arena;
    const char *saved_prefix = printer->line_prefix;
    printer->line_prefix = line_prefix;
    add_graph_clause(printer, node);
    EACH_SUBGRAPH (body, node) {
        text_add(printer->text, "%s  %s:\n", line_prefix, string_escape(arena, body_holder->name));
        const char *body_prefix = printer->line_prefix = format(arena, "%s    ", line_prefix);
        EACH (input, body->inputs) add_input_clause(printer, input);
        EACH_NODE (inner, body)
            if (!is_constant_node(inner)) add_commented_node(printer, inner, body_prefix);
        add_graph_outputs(printer, body);
    }
    printer->line_prefix = saved_prefix;
}

static void add_statement(IrPrinter *printer, const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++)
        define_value(printer, node_get_input(node, slot));
    const char *reason = find_inexpressible_reason(printer->engine, node);
    if (reason) {
        text_add(printer->text, "# An example cannot contain this node, because %s:\n", reason);
        add_commented_node(printer, node, "# ");
        return;
    }
    add_graph_clause(printer, node);
    for (size_t slot = 0; slot < node->output_count; slot++)
        mark_defined(printer, node->outputs[slot]);
}

// A glob selects a node by its origins, by its current name or operator, or by an output's name.
static bool is_node_selected(Strings globs, const Node *node) {
    EACH (glob, globs) {
        if (origin_is_selected(glob, &(Origin){.name = node->name, .op = node->op})) return true;
        EACH (origin, node->origins)
            if (origin_is_selected(glob, origin)) return true;
        for (size_t slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot] && string_matches_glob(glob, node->outputs[slot]->name))
                return true;
    }
    return false;
}

// Returns whether it printed a node.
static bool add_selected_nodes(IrPrinter *printer, const Graph *graph, Strings globs) {
    bool has_match = false;
    EACH_NODE (node, graph) {
        if (is_constant_node(node)) continue;
        if (is_node_selected(globs, node)) {
            add_statement(printer, node);
            has_match = true;
            continue;
        }
        EACH_SUBGRAPH (body, node) has_match |= add_selected_nodes(printer, body, globs);
    }
    return has_match;
}

bool print_model_ir(Text *text, const Engine *engine, Strings globs) {
    IrPrinter printer = printer_new(text, engine, nullptr);
    printer.shows_shapes = true;
    const Graph *graph = engine->model->graph;
    bool is_whole_graph = false;
    EACH (glob, globs) is_whole_graph |= string_equal(glob, "*");
    EACH (input, graph->inputs)
        if (is_whole_graph && !input->constant) define_value(&printer, input);
    bool has_match = add_selected_nodes(&printer, graph, globs);
    if (is_whole_graph) add_graph_outputs(&printer, graph);
    return has_match || is_whole_graph;
}

void print_example_body(Text *text, const Engine *engine, VariableNames *names, Nodes nodes) {
    IrPrinter printer = printer_new(text, engine, names);
    printer.line_prefix = "  ";
    EACH (node, nodes) add_statement(&printer, node);
}

// Rewrites ----------------------------------------------------------------------------------------

static void add_diff_line(IrPrinter *printer, char prefix, const Node *node) {
    text_add(printer->text, "  %c ", prefix);
    add_node(printer, node);
    text_add(printer->text, "\n");
}

void print_rewrite_diff(Text *text, const Engine *engine, const Rewrite *rewrite) {
    IrPrinter printer = printer_new(text, engine, nullptr);
    printer.is_diff = true;
    for (size_t i = rewrite->shared.count; i-- > 0;)
        add_diff_line(&printer, ' ', rewrite->shared.items[i]);
    for (size_t i = rewrite->matched.count; i-- > 0;)
        add_diff_line(&printer, '-', rewrite->matched.items[i]);

    Text aliases = {.arena = text->arena};
    EACH (replacement, rewrite->replacements) {
        const Value *result = replacement.value;
        const char *name = get_variable_name(&printer, replacement.original);
        if (!result->constant && !map_get_by_address(&printer.names->by_object, result))
            map_put_by_address(text->arena, &printer.names->by_object, result, (void *)name);
        else
            text_add(&aliases, "  + %s = %s\n", name, format_operand(&printer, result));
    }
    EACH (node, rewrite->built) add_diff_line(&printer, '+', node);
    text_add(text, "%s", text_get_string(&aliases));
}
