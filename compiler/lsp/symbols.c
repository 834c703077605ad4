#include "compiler/lsp/symbols.h"

#include <ctype.h>

typedef struct Collector {
    Arena *arena;
    const Checker *checker;
    const Cursor *cursor;
    Symbols symbols;
    Map names; // of `symbols`
} Collector;

// Adds `symbol` unless an earlier one shadows it. `definition` may have no source.
static void add_symbol(Collector *collector, Symbol symbol, Span definition) {
    if (map_get(&collector->names, symbol.name)) return;
    map_put(collector->arena, &collector->names, symbol.name, collector);
    if (definition.source) PUSH(collector->arena, symbol.definitions, definition);
    PUSH(collector->arena, collector->symbols, symbol);
}

// Adds a name that the language predefines, and that is not a builtin.
static void add_predefined(Collector *collector, SymbolKind kind, const char *name,
                           const char *documentation) {
    add_symbol(collector, (Symbol){.kind = kind, .name = name, .documentation = documentation},
               (Span){});
}

static void add_item(Collector *collector, SymbolKind kind, const Header *item,
                     const char *detail) {
    const char *comment = find_preceding_comment(collector->arena, item->name.span);
    add_symbol(collector,
               (Symbol){.kind = kind,
                        .name = item->name.text,
                        .detail = detail,
                        .documentation = comment ? comment : item->help,
                        .is_item = true},
               item->name.span);
}

// Variables, options and types --------------------------------------------------------------------

static void add_variables(Collector *collector) {
    const Cursor *cursor = collector->cursor;
    EACH (variable, cursor->variables)
        add_symbol(collector, (Symbol){.kind = SYMBOL_VARIABLE, .name = variable.text},
                   variable.span);
    if (cursor->is_in_expectation)
        add_predefined(collector, SYMBOL_VARIABLE, "sqnr",
                       "The pooled SQNR of the example's worst output, in decibels.");
    if (cursor->is_in_declaration)
        add_predefined(collector, SYMBOL_VARIABLE, OUTPUT_COUNT_NAME,
                       "The number of outputs of the node.");
}

static void add_options(Collector *collector) {
    Arena *arena = collector->arena;
    EACH (option, collector->checker->rules->options)
        add_item(collector, SYMBOL_OPTION, &option->header,
                 format(arena, "%s = %s", span_format_text(arena, option->kind_span),
                        span_format_text(arena, option->default_value->span)));
}

static void add_types(Collector *collector) {
    for (int type = DTYPE_F32; type <= UINT8_MAX; type++)
        if (dtype_from_name(dtype_get_name(type)))
            add_predefined(collector, SYMBOL_TYPE, dtype_get_name(type), "An element type.");
}

// Rules, modes and targets ------------------------------------------------------------------------

static void add_rule(Collector *collector, const Rule *rule) {
    if (rule) add_item(collector, SYMBOL_RULE, &rule->header, get_stage_name(rule->stage));
}

static void add_rules(Collector *collector) {
    const Checker *checker = collector->checker;
    EACH (rule, checker->rules->rules) add_rule(collector, rule);
    EACH (disable, checker->syntax->disables)
        add_rule(collector, map_get(&checker->disabled, disable->name.text));
}

static void add_groups(Collector *collector) {
    EACH (group, collector->checker->syntax->groups)
        add_item(collector, SYMBOL_CONFIG, &group->header, "group");
}

// Adds the modes or targets `items`, and the groups of them.
static void add_config_items(Collector *collector, ConfigItems items, const char *keyword) {
    EACH (item, items) add_item(collector, SYMBOL_CONFIG, &item->header, keyword);
    EACH (group, collector->checker->syntax->groups)
        if (find_config_item(items, group->members.items[0].text))
            add_item(collector, SYMBOL_CONFIG, &group->header, "group");
}

// Functions ---------------------------------------------------------------------------------------

static ParameterList get_function_parameters(Arena *arena, const FunctionSymbol *function) {
    return function->builtin      ? get_builtin_parameters(arena, function->builtin)
           : function->definition ? function->definition->parameters
                                  : (ParameterList){};
}

// Operators such as `+` and `in` are builtins too, but cannot be called by name.
static bool is_operator_builtin(const char *name) {
    return !islower((unsigned char)*name) || string_equal(name, "not") || string_equal(name, "in");
}

static void add_function(Collector *collector, const char *name) {
    Arena *arena = collector->arena;
    const FunctionSymbol *function = find_function_symbol(collector->checker, name);
    Symbol symbol = {.kind = SYMBOL_FUNCTION,
                     .name = name,
                     .detail =
                         format_signature(arena, name, get_function_parameters(arena, function))};
    if (function->definition) {
        add_item(collector, SYMBOL_FUNCTION, &function->definition->header, symbol.detail);
    } else if (function->hook) {
        symbol.detail = span_format_text(arena, function->hook->span);
        symbol.documentation = "A Lua hook.";
        add_symbol(collector, symbol, function->hook->span);
    } else if (!is_operator_builtin(name)) {
        symbol.documentation = find_builtin_documentation(arena, name);
        add_symbol(collector, symbol, (Span){});
    }
}

static void add_functions(Collector *collector) {
    EACH (name, collector->checker->function_names) add_function(collector, name);
}

// `spelling` is how the parameter is written where it is used.
static void add_parameter(Collector *collector, const Parameter *parameter, const char *spelling,
                          const char *kind, const char *owner) {
    Arena *arena = collector->arena;
    Span text = parameter->name.span;
    if (parameter->value) text.end = parameter->value->span.end;
    add_symbol(
        collector,
        (Symbol){.kind = SYMBOL_PARAMETER,
                 .name = spelling,
                 .detail = text.source ? span_format_text(arena, text) : parameter->name.text,
                 .documentation = format(arena, "%s of `%s`.", kind, owner)},
        parameter->name.span);
}

static void add_parameter_labels(Collector *collector, ParameterList parameters,
                                 const char *owner) {
    EACH_REF (parameter, parameters)
        if (!parameter->variadic)
            add_parameter(collector, parameter,
                          format(collector->arena, "%s:", parameter->name.text), "A parameter",
                          owner);
}

static void add_pin_labels(Collector *collector) {
    for (const Builtin *annotation = annotation_builtins; annotation->name; annotation++) {
        ParameterList parameters = get_builtin_parameters(collector->arena, annotation);
        for (size_t i = 1; i < parameters.count; i++)
            if (annotation->parameters[i].kind != PARAM_VALUE)
                add_parameter_labels(collector,
                                     (ParameterList){.items = &parameters.items[i], .count = 1},
                                     annotation->name);
    }
}

static void add_labels(Collector *collector) {
    const Cursor *cursor = collector->cursor;
    if (cursor->is_in_pin && !cursor->callees.count) add_pin_labels(collector);
    EACH (callee, cursor->callees) {
        const FunctionSymbol *function = find_function_symbol(collector->checker, callee.text);
        if (function)
            add_parameter_labels(collector, get_function_parameters(collector->arena, function),
                                 callee.text);
    }
}

// Operators ---------------------------------------------------------------------------------------

// Returns the span of `op` in `declaration`, which may declare several operators.
static Span find_declared_name(const Checker *checker, const Declaration *declaration,
                               const Operator *op) {
    EACH (name, declaration->operators.names)
        if (find_operator(checker, name.text) == op) return name.span;
    return declaration->header.name.span;
}

static void add_operator(Collector *collector, const char *spelling, const Operator *op) {
    if (!op) return;
    Arena *arena = collector->arena;
    Symbol symbol = {.kind = SYMBOL_OPERATOR, .name = spelling, .is_item = true};
    const Declaration *latest = op->declarations.items[0];
    EACH (declaration, op->declarations) {
        PUSH(arena, symbol.definitions, find_declared_name(collector->checker, declaration, op));
        if (declaration->header.modifiers.until > latest->header.modifiers.until)
            latest = declaration;
    }
    symbol.detail = format_signature(arena, op->name, latest->inputs);
    symbol.documentation = find_preceding_comment(arena, latest->header.name.span);
    add_symbol(collector, symbol, (Span){});
}

static void add_operators(Collector *collector) {
    const Checker *checker = collector->checker;
    EACH (family, checker->syntax->families)
        add_item(collector, SYMBOL_FAMILY, &family->header, family->is_trait ? "trait" : "family");
    EACH (spelling, checker->operator_names) {
        const Operator *op = find_operator(checker, spelling);
        add_operator(collector, spelling, op);
        if (op) add_operator(collector, op->name, op);
    }
    const char *word = collector->cursor->word.text; // it may use any alias of the domain
    add_operator(collector, word, find_operator(checker, word));
}

static void add_patterns(Collector *collector) {
    EACH (pattern, collector->checker->syntax->patterns)
        add_item(collector, SYMBOL_FUNCTION, &pattern->header, "pattern");
}

static void add_named_operators(const Collector *collector, OperatorSet *set, const char *name) {
    const Checker *checker = collector->checker;
    const OperatorFamily *family = map_get(&checker->rules->families, name);
    const PatternDefinition *pattern = map_get(&checker->patterns, name);
    const Operator *op = find_operator(checker, name);
    if (family || pattern) {
        const OperatorSet *members = family ? &family->operators : &pattern->operators;
        EACH (member, members->members) PUSH(collector->arena, set->members, member);
    } else if (op) {
        PUSH(collector->arena, set->members, op);
    }
}

// Returns the operators of the node whose inputs or attributes contain the cursor.
static OperatorSet find_enclosing_operators(const Collector *collector) {
    const Cursor *cursor = collector->cursor;
    bool is_same = cursor->callees.count && string_equal(cursor->callees.items[0].text, "Same");
    Names names = is_same ? cursor->roots : cursor->callees;
    OperatorSet set = {};
    EACH (name, names) add_named_operators(collector, &set, name.text);
    return set;
}

static void add_attributes(Collector *collector) {
    OperatorSet set = find_enclosing_operators(collector);
    EACH (op, set.members)
        EACH (declaration, op->declarations)
            EACH_REF (attribute, declaration->attributes)
                add_parameter(collector, attribute, attribute->name.text, "An attribute", op->name);
    if (!collector->cursor->is_in_pattern)
        add_predefined(collector, SYMBOL_PARAMETER, OUTPUT_COUNT_NAME,
                       "The number of outputs of the new node.");
}

static void add_inputs(Collector *collector) {
    OperatorSet set = find_enclosing_operators(collector);
    EACH (op, set.members)
        EACH (declaration, op->declarations)
            EACH_REF (input, declaration->inputs)
                if (!input->variadic)
                    add_parameter(collector, input,
                                  format(collector->arena, ".%s", input->name.text), "An input",
                                  op->name);
}

// Roles -------------------------------------------------------------------------------------------

static void add_callees(Collector *collector) {
    add_predefined(collector, SYMBOL_FUNCTION, "stored",
                   "Keeps the nodes in its argument in the model, although they could be folded.");
    if (collector->cursor->roots.count)
        add_predefined(collector, SYMBOL_OPERATOR, "Same", "The operator of the pattern's root.");
    add_functions(collector);
    add_operators(collector);
}

// In the order in which the checker resolves a name.
static void add_expression_symbols(Collector *collector) {
    add_variables(collector);
    if (collector->cursor->is_in_expectation) add_rules(collector);
    add_options(collector);
    add_types(collector);
    add_groups(collector);
    add_callees(collector);
}

static void add_role_symbols(Collector *collector) {
    const Rules *rules = collector->checker->rules;
    switch (collector->cursor->role) {
    case ROLE_NONE: break;
    case ROLE_ARGUMENT: add_labels(collector); [[fallthrough]];
    case ROLE_EXPRESSION: add_expression_symbols(collector); break;
    case ROLE_LABEL: add_labels(collector); break;
    case ROLE_CALLEE: add_callees(collector); break;
    case ROLE_CONSTRAINT: add_types(collector); [[fallthrough]];
    case ROLE_FUNCTION: add_functions(collector); break;
    case ROLE_OPERAND:
        add_variables(collector);
        add_types(collector);
        [[fallthrough]];
    case ROLE_NODE: add_patterns(collector); [[fallthrough]];
    case ROLE_OPERATOR: add_operators(collector); break;
    case ROLE_VARIABLE: add_variables(collector); break;
    case ROLE_ATTRIBUTE: add_attributes(collector); break;
    case ROLE_INPUT: add_inputs(collector); break;
    case ROLE_TYPE: add_types(collector); break;
    case ROLE_OPTION: add_options(collector); break;
    case ROLE_RULE: add_rules(collector); break;
    case ROLE_MODE: add_config_items(collector, rules->modes, "mode"); break;
    case ROLE_MODE_OR_TARGET: add_config_items(collector, rules->modes, "mode"); [[fallthrough]];
    case ROLE_TARGET: add_config_items(collector, rules->targets, "target"); break;
    }
}

Symbols list_symbols(Arena *arena, const Checker *checker, const SourceBuffer *buffer,
                     const Cursor *cursor) {
    Checker *view = arena_copy(arena, checker, sizeof *checker); // lookups allocate in its arena
    view->arena = arena;
    view->layer = buffer->layer;
    Collector collector = {.arena = arena, .checker = view, .cursor = cursor};
    add_role_symbols(&collector);
    return collector.symbols;
}

const Symbol *find_cursor_symbol(Arena *arena, Symbols symbols, const Cursor *cursor) {
    const char *name =
        format(arena, "%s%s", cursor->word.text, cursor->role == ROLE_LABEL ? ":" : "");
    EACH_REF (symbol, symbols)
        if (*cursor->word.text && string_equal(symbol->name, name)) return symbol;
    return nullptr;
}
