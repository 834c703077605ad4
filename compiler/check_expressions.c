// Resolves the names in expressions, and sorts the arguments of calls into parameter order.
#include "compiler/checker.h"
#include "runtime/engine/builtins/builtins.h"

#include <ctype.h>

// Calls -------------------------------------------------------------------------------------------

// The parameters of a builtin or a `def`.
typedef struct Signature {
    Vec(BuiltinParameter) parameters;
    bool has_rest;
} Signature;

static Signature get_signature(Arena *arena, const FunctionSymbol *function) {
    Signature signature = {};
    if (!function->builtin) {
        EACH_REF (parameter, function->definition->parameters) {
            PUSH(arena, signature.parameters,
                 (BuiltinParameter){.name = parameter->name.text,
                                    .optional = parameter->optional || parameter->value});
            signature.has_rest = parameter->variadic;
        }
        return signature;
    }
    for (size_t i = 0; i < builtin_parameter_count(function->builtin); i++) {
        PUSH(arena, signature.parameters, function->builtin->parameters[i]);
        signature.has_rest = function->builtin->parameters[i].kind == PARAM_REST;
    }
    return signature;
}

// Returns the index of the parameter named `label`, or SIZE_MAX after reporting an error.
static size_t find_parameter_index(Checker *checker, const Expr *call, Signature signature,
                                   Name label) {
    Suggestion nearest = {.misspelled = label.text};
    for (size_t i = 0; i < signature.parameters.count; i++) {
        if (string_equal(signature.parameters.items[i].name, label.text)) return i;
        suggestion_add_candidate(&nearest, signature.parameters.items[i].name);
    }
    ERROR(checker, label.span, "`%s` has no parameter `%s`%s", call->name.text, label.text,
          suggestion_format(checker->arena, nearest));
    return SIZE_MAX;
}

static void order_arguments(Checker *checker, Expr *call, Signature signature) {
    size_t count = signature.parameters.count, fixed_count = count - signature.has_rest, next = 0;
    Arguments ordered = {
        .items = NEW_ARRAY(checker->arena, Argument, count), .count = count, .capacity = count};
    if (signature.has_rest) LAST(ordered).value = expr_new(checker->arena, EXPR_LIST, call->span);
    bool is_valid = true;
    EACH (argument, call->arguments) {
        if (!argument.label.text && next == fixed_count && signature.has_rest) {
            PUSH(checker->arena, LAST(ordered).value->arguments, argument);
            continue;
        }
        size_t index = argument.label.text
                           ? find_parameter_index(checker, call, signature, argument.label)
                           : next++;
        if (index == SIZE_MAX)
            is_valid = false;
        else if (argument.spread)
            ERROR(checker, argument.value->span,
                  "`%s` does not accept a list expanded with `...` here", call->name.text);
        else if (index == count)
            ERROR(checker, argument.value->span, "`%s` takes at most %zu argument%s",
                  call->name.text, count, get_plural_suffix(count));
        else if (index < count && ordered.items[index].value)
            ERROR(checker, argument.value->span, "`%s` is given twice",
                  signature.parameters.items[index].name);
        else if (index < count)
            ordered.items[index] = argument;
        is_valid &= !argument.spread;
    }
    for (size_t i = 0; i < fixed_count && is_valid; i++)
        if (!ordered.items[i].value && !signature.parameters.items[i].optional)
            ERROR(checker, call->span, "`%s` is missing the required argument `%s`",
                  call->name.text, signature.parameters.items[i].name);
    call->arguments = ordered;
}

static void reject_labels(Checker *checker, Arguments arguments, const char *message) {
    EACH (argument, arguments)
        if (argument.label.text) ERROR(checker, argument.label.span, "%s", message);
}

static void resolve_hook(Checker *checker, Expr *call, const Hook *hook) {
    call->kind = EXPR_HOOK;
    call->hook = hook;
    reject_labels(checker, call->arguments, "a Lua function takes its arguments by position");
    size_t count = (size_t)hook->parameter_count;
    if (hook->parameter_count >= 0 && call->arguments.count > count)
        ERROR(checker, call->span, "`%s` takes at most %zu argument%s", hook->name, count,
              get_plural_suffix(count));
}

// `is_a` takes the name of a family as a string, which can be checked here if it is a literal.
static void check_family_argument(Checker *checker, const Expr *argument) {
    if (!argument || argument->literal.kind != DATUM_STRING ||
        map_get(&checker->rules->families, argument->literal.string))
        return;
    Suggestion nearest = {.misspelled = argument->literal.string};
    EACH (family, checker->syntax->families)
        suggestion_add_candidate(&nearest, family->header.name.text);
    ERROR(checker, argument->span, "there is no family or trait `%s`%s",
          string_escape(checker->arena, nearest.misspelled), format_suggestion(checker, nearest));
}

static void resolve_call(VariableScope *scope, Expr *call) {
    Checker *checker = scope->checker;
    const char *name = call->name.text;
    const FunctionSymbol *function = find_function_symbol(checker, name);
    if (string_equal(name, "stored")) {
        call->kind = EXPR_STORED;
        if (call->arguments.count != 1) ERROR(checker, call->span, "`stored` takes one argument");
    } else if (!function) {
        Suggestion nearest = {.misspelled = name};
        EACH (known, checker->function_names) suggestion_add_candidate(&nearest, known);
        EACH (known, checker->operator_names) suggestion_add_candidate(&nearest, known);
        ERROR(checker, call->name.span, "there is no function or hook `%s`%s", name,
              format_suggestion(checker, nearest));
    } else if (function->hook) {
        resolve_hook(checker, call, function->hook);
    } else {
        call->kind = function->builtin ? EXPR_BUILTIN : EXPR_DEFINITION;
        if (function->builtin)
            call->builtin = function->builtin;
        else
            call->definition = function->definition;
        order_arguments(checker, call, get_signature(checker->arena, function));
        if (function->builtin && string_equal(name, "is_a"))
            check_family_argument(checker, call->arguments.items[1].value);
    }
}

// Names -------------------------------------------------------------------------------------------

static bool has_no_parameters(const FunctionSymbol *function) {
    if (function && function->definition && function->definition->body->kind == EXPR_TABLE)
        return true;
    return function && (function->builtin      ? !builtin_parameter_count(function->builtin)
                        : function->definition ? !function->definition->parameters.count
                                               : function->hook->parameter_count == 0);
}

static void report_unbound(VariableScope *scope, Name name) {
    Checker *checker = scope->checker;
    if (find_function_symbol(checker, name.text)) {
        ERROR(checker, name.span, "`%s` is a function and must be called with arguments",
              name.text);
        return;
    }
    Suggestion nearest = {.misspelled = name.text};
    if (isupper((unsigned char)*name.text) || strchr(name.text, '.')) {
        EACH (family, checker->syntax->families)
            suggestion_add_candidate(&nearest, family->header.name.text);
        ERROR(checker, name.span,
              "`%s` is not a family or a trait; write an operator with its inputs, or its name in "
              "quotes%s",
              name.text, suggestion_format(checker->arena, nearest));
        return;
    }
    EACH (variable, scope->variables)
        if (variable.kind == VARIABLE_NAMED && variable.in_scope)
            suggestion_add_candidate(&nearest, variable.name.text);
    EACH (option, checker->rules->options)
        suggestion_add_candidate(&nearest, option->header.name.text);
    if (scope->can_name_rules)
        EACH (rule, checker->rules->rules)
            suggestion_add_candidate(&nearest, rule->header.name.text);
    ERROR(checker, name.span, "no %s is named `%s`%s",
          scope->can_name_rules ? "rule, variable or option" : "variable or option", name.text,
          format_suggestion(checker, nearest));
}

static Datum get_group_list(Arena *arena, const ConfigGroup *group) {
    Datum list = datum_list(arena, group->members.count);
    for (size_t i = 0; i < group->members.count; i++)
        list.list.items[i] = datum_string(group->members.items[i].text);
    return list;
}

static void resolve_name(VariableScope *scope, Expr *expr) {
    Checker *checker = scope->checker;
    const char *name = expr->name.text;
    const Rule *rule = scope->can_name_rules ? map_get(&checker->rules_by_name, name) : nullptr;
    const ConfigGroup *group = map_get(&checker->groups, name);
    const OperatorFamily *family = map_get(&checker->rules->families, name);
    if ((expr->slot = scope_find(scope, name)) != NO_SLOT) {
        expr->kind = EXPR_VARIABLE;
    } else if (rule && map_get(&checker->disabled, name)) {
        *expr = *expr_new_literal(checker->arena, datum_bool(false), expr->span);
    } else if (rule) {
        expr->kind = EXPR_FIRED;
        expr->rule = rule;
    } else if ((expr->option = map_get(&checker->options, name))) {
        expr->kind = EXPR_OPTION;
    } else if (dtype_from_name(name)) {
        *expr = *expr_new_literal(checker->arena, datum_dtype(dtype_from_name(name)), expr->span);
    } else if (has_no_parameters(find_function_symbol(checker, name))) {
        resolve_call(scope, expr);
    } else if (group) {
        *expr =
            *expr_new_literal(checker->arena, get_group_list(checker->arena, group), expr->span);
    } else if (family) {
        *expr =
            *expr_new_literal(checker->arena, get_family_list(checker->arena, family), expr->span);
    } else {
        report_unbound(scope, expr->name);
    }
}

static bool has_common_member(const OperatorSet *a, const OperatorSet *b) {
    EACH (first, a->members)
        EACH (second, b->members)
            if (first == second) return true;
    return false;
}

// Resolves an unnamed `...` to the `...` of the pattern node that matches one of `operators`, or
// else to the pattern's only `...`.
static void resolve_rest(VariableScope *scope, Expr *expr, VariableKind kind,
                         const OperatorSet *operators) {
    size_t total = 0, matching_count = 0;
    for (size_t slot = 0; slot < scope->variables.count; slot++) {
        const Variable *variable = &scope->variables.items[slot];
        if (variable->kind != kind) continue;
        bool is_matching = operators && has_common_member(operators, variable->operators);
        if (is_matching || !matching_count) expr->slot = (int)slot;
        matching_count += is_matching;
        total++;
    }
    expr->kind = EXPR_VARIABLE;
    if (!total)
        ERROR(scope->checker, expr->span, "the pattern has no `...` among %s",
              kind == VARIABLE_INPUTS ? "inputs" : "attributes");
    else if (matching_count != 1 && total > 1)
        ERROR(scope->checker, expr->span,
              "the pattern has several `...`; name them, as in `rest...`");
}

static void check_arguments(VariableScope *scope, Arguments arguments, VariableKind rest,
                            const OperatorSet *operators) {
    EACH (argument, arguments) {
        if (argument.names_input)
            ERROR(scope->checker, argument.label.span, "only a node has named inputs");
        else if (argument.value->kind == EXPR_NAME &&
                 string_equal(argument.value->name.text, "..."))
            resolve_rest(scope, argument.value, rest, operators);
        else
            check_expression(scope, argument.value);
    }
}

// Nodes -------------------------------------------------------------------------------------------

// `Same` resolves to the root's operator, and a family name to the member that the pattern matched.
static void resolve_operator(VariableScope *scope, Expr *expr) {
    Checker *checker = scope->checker;
    if (string_equal(expr->name.text, "Same")) {
        if (!scope->root) {
            ERROR(checker, expr->name.span,
                  "`Same` refers to the matched operator, but there is no `match` here");
            return;
        }
        if (scope->root->kind == PATTERN_CALL && scope->root->operators.members.count > 1)
            ERROR(checker, expr->name.span,
                  "`Same` is ambiguous, since the root is a named pattern");
        expr->operators = scope->root->operators;
        expr->slot = scope->root->member_slot;
        return;
    }
    resolve_operators(checker, &expr->operators);
    if (!expr->operators.members.count && map_get(&checker->rules->families, expr->name.text))
        ERROR(checker, expr->name.span, "`%s` has no operators", expr->name.text);
    if (expr->operators.members.count <= 1) return;
    for (size_t slot = scope->variables.count; slot-- > 0;) {
        const Variable *variable = &scope->variables.items[slot];
        if (variable->kind == VARIABLE_OPERATOR && variable->operators->names.count == 1 &&
            string_equal(variable->name.text, expr->name.text))
            expr->slot = (int)slot;
    }
    if (expr->slot == NO_SLOT)
        ERROR(checker, expr->name.span, "the pattern does not match the family `%s`",
              expr->name.text);
}

static void reject_repeated_labels(Checker *checker, Arguments arguments, const char *kind) {
    Map labels = {};
    EACH_REF (argument, arguments) {
        Name label = argument->label;
        if (!label.text) continue;
        if (map_get(&labels, label.text))
            ERROR(checker, label.span, "the %s `%s` is given twice", kind, label.text);
        map_put(checker->arena, &labels, label.text, argument);
    }
}

// Moves `output_count: n` from the attributes of the node `expr` to its field, unless an operator
// declares an attribute of that name.
static void extract_output_count(Expr *expr) {
    EACH (op, expr->operators.members)
        EACH (declaration, op->declarations)
            if (find_declared_attribute(declaration, OUTPUT_COUNT_NAME)) return;
    EACH (attribute, expr->attributes)
        if (attribute.label.text && string_equal(attribute.label.text, OUTPUT_COUNT_NAME))
            expr->output_count = attribute.value;
    RETAIN(attribute, expr->attributes, attribute.value != expr->output_count);
}

// Moves the `.name = value` arguments of the node `expr` to `named_inputs`.
static void check_named_inputs(VariableScope *scope, Expr *expr) {
    EACH (argument, expr->arguments) {
        if (!argument.names_input) continue;
        check_input_name(scope->checker, &expr->operators, argument.label);
        check_expression(scope, argument.value);
        PUSH(scope->checker->arena, expr->named_inputs, argument);
    }
    RETAIN(argument, expr->arguments, !argument.names_input);
}

static void check_node(VariableScope *scope, Expr *expr) {
    Checker *checker = scope->checker;
    if (!scope->can_build_nodes)
        ERROR(checker, expr->name.span, "nodes cannot be created in this context");
    resolve_operator(scope, expr);
    if (scope->is_quantize_rule && scope->root && scope->root->operators.members.count &&
        expr->operators.members.count &&
        !has_common_member(&expr->operators, &scope->root->operators))
        ERROR(checker, expr->name.span,
              "a `quantize` rule can only annotate the matched `%s`; use a `lower` rule to replace "
              "it",
              scope->root->operators.names.items[0].text);
    check_named_inputs(scope, expr);
    reject_labels(checker, expr->arguments,
                  "inputs are positional; write attributes in braces after the inputs");

    size_t min_count = 0, max_count = expr->named_inputs.count ? SIZE_MAX : expr->arguments.count;
    EACH (argument, expr->arguments) {
        min_count += !argument.spread;
        if (argument.spread) max_count = SIZE_MAX;
    }
    // Members of a family may differ in the optional inputs that a rule forwards.
    check_arity(checker, &expr->operators, expr->name.span,
                expr->operators.members.count > 1 ? 0 : min_count, max_count);
    check_arguments(scope, expr->arguments, VARIABLE_INPUTS, &expr->operators);
    check_arguments(scope, expr->attributes, VARIABLE_ATTRIBUTES, &expr->operators);
    reject_repeated_labels(checker, expr->named_inputs, "input");
    reject_repeated_labels(checker, expr->attributes, "attribute");
    extract_output_count(expr);
    EACH (attribute, expr->attributes)
        if (attribute.label.text) check_attribute(checker, &expr->operators, attribute.label);
}

// Expressions -------------------------------------------------------------------------------------

static void check_comprehension(VariableScope *scope, Expr *expr) {
    check_expression(scope, expr->arguments.items[1].value);
    expr->slot = scope_add(scope, (Variable){.kind = VARIABLE_NAMED, .name = expr->name});
    check_expression(scope, expr->arguments.items[0].value);
    if (expr->arguments.count > 2) check_expression(scope, expr->arguments.items[2].value);
    scope->variables.items[expr->slot].in_scope = false;
}

static void check_kind(VariableScope *scope, Expr *expr) {
    switch (expr->kind) {
    case EXPR_NAME: resolve_name(scope, expr); break;
    case EXPR_NODE: check_node(scope, expr); break;
    case EXPR_TABLE: expr->table = load_table(scope->checker, expr->name); break;
    case EXPR_EACH: check_comprehension(scope, expr); break;
    default:
        check_arguments(scope, expr->arguments, VARIABLE_INPUTS, nullptr);
        if (expr->kind == EXPR_LIST)
            reject_labels(scope->checker, expr->arguments, "list items cannot have labels");
        if (expr->kind == EXPR_CALL) resolve_call(scope, expr);
    }
}

void check_expression(VariableScope *scope, Expr *expr) {
    if (!expr) return;
    if (++scope->depth > MAX_NESTING)
        ERROR(scope->checker, expr->span, "this expression is nested too deeply");
    else
        check_kind(scope, expr);
    scope->depth--;
}
