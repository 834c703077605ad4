// A node is nested in the pattern of its consumer where that is possible and readable. Every other
// node is a statement: it has a `match` clause of its own, and a `let` clause that rebuilds it.
#include "compiler/driver/report/pattern_printer.h"

#include "compiler/driver/report/ir_printer.h"
#include "runtime/engine/op_schema.h"

#include <ctype.h>

enum { MAX_NESTED_NODES = 4 }; // in one statement

typedef struct PatternNode {
    bool is_statement;
    bool is_shared;   // it stays in the graph, for a consumer outside the pattern
    size_t tree_size; // the number of nodes in its pattern, with itself
} PatternNode;

typedef struct PatternPrinter {
    const Engine *engine;
    Arena *arena;
    Text *text;
    VariableNames names;
    Map nodes;      // from a node to its PatternNode
    Map constants;  // the constants that have a variable
    bool is_action; // it prints the expressions that rebuild the nodes
} PatternPrinter;

static PatternNode *find_pattern_node(const PatternPrinter *printer, const Node *node) {
    return node ? map_get_by_address(&printer->nodes, node) : nullptr;
}

// Planning ----------------------------------------------------------------------------------------

static void mark_shared_nodes(const PatternPrinter *printer, Nodes nodes) {
    for (size_t i = nodes.count - 1; i-- > 0;) {
        const Node *node = nodes.items[i];
        PatternNode *plan = find_pattern_node(printer, node);
        for (size_t slot = 0; slot < node->output_count; slot++) {
            if (!node->outputs[slot]) continue;
            EACH_USE (use, node->outputs[slot]) {
                const PatternNode *consumer = find_pattern_node(printer, use->node);
                plan->is_shared |= !consumer || consumer->is_shared;
            }
        }
    }
}

static void choose_statements(const PatternPrinter *printer, Nodes nodes) {
    EACH (node, nodes) {
        PatternNode *plan = find_pattern_node(printer, node);
        plan->is_statement =
            node == LAST(nodes) || node->output_count > 1 || node->outputs[0]->use_count > 1;
        plan->tree_size = 1;
        for (size_t slot = 0; slot < node->input_count; slot++) {
            const Value *input = node_get_input(node, slot);
            PatternNode *operand = input ? find_pattern_node(printer, input->producer) : nullptr;
            if (!operand || operand->is_statement) continue;
            operand->is_statement = plan->tree_size + operand->tree_size > MAX_NESTED_NODES;
            if (!operand->is_statement) plan->tree_size += operand->tree_size;
        }
    }
}

static const char *format_lowercase(Arena *arena, const char *string) {
    char *copy = string_copy(arena, string, strlen(string));
    for (char *c = copy; *c; c++) *c = (char)tolower((unsigned char)*c);
    return copy;
}

// Names an operand from outside after its parameter, and an inner value after its operator.
static void name_values(PatternPrinter *printer, const Node *node) {
    const Declaration *declaration = engine_find_declaration(printer->engine, node);
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input && !(input->constant && format_constant_literal(printer->engine->context,
                                                                  printer->arena, input->constant)))
            get_identifier(&printer->names, input,
                           find_slot_parameter(declaration->inputs, slot)->name.text);
    }
    for (size_t slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot])
            get_identifier(&printer->names, node->outputs[slot],
                           format_lowercase(printer->arena, node_get_op_type(node)));
}

// Printing ----------------------------------------------------------------------------------------

static const char *get_variable_name(PatternPrinter *printer, const Value *value) {
    const char *name = get_identifier(&printer->names, value, value->name);
    bool is_rebuilt = printer->is_action && find_pattern_node(printer, value->producer);
    return is_rebuilt
               ? get_identifier(&printer->names, name, format(printer->arena, "new_%s", name))
               : name;
}

static void add_operation(PatternPrinter *printer, const Node *node);

static void add_operand(PatternPrinter *printer, const Value *value) {
    const PatternNode *plan = value ? find_pattern_node(printer, value->producer) : nullptr;
    if (plan && !plan->is_statement) {
        add_operation(printer, value->producer);
        return;
    }
    if (!value || !map_get_by_address(&printer->names.by_object, value)) {
        text_add(printer->text, "%s",
                 value ? format_constant_literal(printer->engine->context, printer->arena,
                                                 value->constant)
                       : "none");
        return;
    }
    text_add(printer->text, "%s", get_variable_name(printer, value));
    if (!value->constant || map_get_by_address(&printer->constants, value)) return;
    map_put_by_address(printer->arena, &printer->constants, value, printer);
    text_add(printer->text, ": const");
}

static void add_operation(PatternPrinter *printer, const Node *node) {
    Text *text = printer->text;
    text_add(text, "%s(", node->op);
    for (size_t slot = 0; slot < node->input_count; slot++) {
        if (slot) text_add(text, ", ");
        add_operand(printer, node_get_input(node, slot));
    }
    text_add(text, ")");
    EACH_REF (attribute, node->attributes)
        text_add(text, "%s %s: %s", attribute == node->attributes.items ? " {" : ",",
                 attribute->name,
                 is_literal_attribute(attribute)
                     ? format_attribute(printer->engine, printer->arena, node, attribute)
                     : get_identifier(&printer->names, attribute, attribute->name));
    if (node->attributes.count) text_add(text, " }");
}

static bool has_consumer_in_pattern(const PatternPrinter *printer, const Value *value) {
    EACH_USE (use, value)
        if (find_pattern_node(printer, use->node)) return true;
    return false;
}

static void add_statement(PatternPrinter *printer, const char *keyword, const Node *node,
                          bool is_root) {
    Text *text = printer->text;
    text_add(text, "  %-7s ", keyword);
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const Value *output = node->outputs[slot];
        const char *name = !output   ? "_"
                           : is_root ? get_identifier(&printer->names, output, output->name)
                           : has_consumer_in_pattern(printer, output)
                               ? get_variable_name(printer, output)
                               : "_";
        bool is_absent_output = !output && !printer->is_action;
        text_add(text, "%s%s%s", slot ? ", " : "", name, is_absent_output ? "?" : "");
    }
    text_add(text, " = %s",
             !printer->is_action && find_pattern_node(printer, node)->is_shared ? "shared " : "");
    add_operation(printer, node);
    text_add(text, "\n");
}

static void add_rule(PatternPrinter *printer, Nodes nodes, const char *name) {
    text_add(printer->text, "prepare %s once {\n", name);
    for (size_t i = nodes.count; i-- > 0;)
        if (find_pattern_node(printer, nodes.items[i])->is_statement)
            add_statement(printer, "match", nodes.items[i], i + 1 == nodes.count);

    text_add(printer->text,
             "  # This rebuilds the same nodes. Put the replacement here, and remove `once`.\n");
    printer->is_action = true;
    EACH (node, nodes)
        if (find_pattern_node(printer, node)->is_statement)
            add_statement(printer, node == LAST(nodes) ? "rewrite" : "let", node,
                          node == LAST(nodes));
    text_add(printer->text, "}\n");
}

// A nested node has an identifier for the example, but no variable in the rule.
static size_t count_variables(const PatternPrinter *printer, Nodes nodes) {
    size_t count = printer->names.by_object.count;
    EACH (node, nodes) count -= !find_pattern_node(printer, node)->is_statement;
    return count;
}

bool print_pattern_rule(Text *text, const Engine *engine, Nodes nodes, Values inputs,
                        const Value *output) {
    Arena *arena = text->arena;
    PatternPrinter printer = {.engine = engine,
                              .arena = arena,
                              .text = text,
                              .names = {.arena = arena, .rules = engine->rules}};
    EACH (node, nodes) {
        const char *reason = find_inexpressible_reason(engine, node);
        if (reason)
            return fail(engine->context, "cannot print a pattern for %s, because %s",
                        format_node_label(arena, node), reason);
        map_put_by_address(arena, &printer.nodes, node, NEW(arena, PatternNode));
    }
    mark_shared_nodes(&printer, nodes);
    choose_statements(&printer, nodes);
    const char *name = create_identifier(
        &printer.names,
        format(arena, "replace_%s", format_lowercase(arena, node_get_op_type(LAST(nodes)))));
    EACH (input, inputs) get_identifier(&printer.names, input, "x");
    get_identifier(&printer.names, output, "y");
    EACH (node, nodes) name_values(&printer, node);

    text_add(text, "use std\n\n");
    add_rule(&printer, nodes, name);
    if (count_variables(&printer, nodes) > MAX_VARIABLES)
        return fail_usage(engine->context,
                          "a rule for these %zu nodes would exceed the limit of %d variables; "
                          "choose a --from that is closer to --to",
                          nodes.count, MAX_VARIABLES);
    text_add(text, "\nexample \"%s applies\" for transform since %d {\n", name,
             model_get_opset(engine->model, ""));
    print_example_body(text, engine, &printer.names, nodes);
    text_add(text, "  expect %s, sqnr > 60\n}\n", name);
    return true;
}
