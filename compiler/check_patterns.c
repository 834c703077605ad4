// Patterns bind variables from left to right: outputs, then inputs, then attributes.
#include "compiler/checker.h"

enum { MAX_PATTERN_DEPTH = 6 };

int scope_add(VariableScope *scope, Variable variable) {
    int limit = scope->is_example ? MAX_EXAMPLE_VARIABLES : MAX_VARIABLES;
    if (scope->variables.count == (size_t)limit) {
        ERROR(scope->checker, variable.name.span, "this scope exceeds the limit of %d variables",
              limit);
        return limit - 1;
    }
    variable.in_scope = true;
    PUSH(scope->checker->arena, scope->variables, variable);
    return (int)scope->variables.count - 1;
}

int scope_find(VariableScope *scope, const char *name) {
    for (size_t slot = scope->variables.count; slot-- > 0;) {
        Variable *variable = &scope->variables.items[slot];
        if (variable->kind != VARIABLE_NAMED || !variable->in_scope ||
            !string_equal(variable->name.text, name))
            continue;
        variable->used = true;
        return (int)slot;
    }
    return NO_SLOT;
}

// Checks against operator declarations ------------------------------------------------------------

void check_arity(Checker *checker, const OperatorSet *set, Span span, size_t min_count,
                 size_t max_count) {
    EACH (op, set->members) {
        size_t declared_min = SIZE_MAX, declared_max = 0;
        EACH (declaration, op->declarations) {
            size_t required = 0, allowed = declaration->inputs.count;
            for (size_t i = 0; i < declaration->inputs.count; i++) {
                if (declaration->inputs.items[i].variadic)
                    allowed = SIZE_MAX;
                else if (!declaration->inputs.items[i].optional)
                    required = i + 1;
            }
            if (required < declared_min) declared_min = required;
            if (allowed > declared_max) declared_max = allowed;
        }
        if (min_count > declared_max)
            ERROR(checker, span, "`%s` takes at most %zu input%s, not %zu", op->op_type,
                  declared_max, get_plural_suffix(declared_max), min_count);
        else if (max_count < declared_min)
            ERROR(checker, span, "`%s` takes at least %zu input%s, not %zu", op->op_type,
                  declared_min, get_plural_suffix(declared_min), max_count);
    }
}

bool check_attribute(Checker *checker, const OperatorSet *set, Name name) {
    EACH (op, set->members)
        EACH (declaration, op->declarations)
            if (find_declared_attribute(declaration, name.text)) return true;
    Suggestion nearest = {.misspelled = name.text};
    EACH (op, set->members)
        EACH (declaration, op->declarations)
            EACH_REF (attribute, declaration->attributes)
                suggestion_add_candidate(&nearest, attribute->name.text);
    if (set->members.count)
        ERROR(checker, name.span, "`%s` has no attribute `%s`%s", set->names.items[0].text,
              name.text, suggestion_format(checker->arena, nearest));
    return false;
}

void check_input_name(Checker *checker, const OperatorSet *set, Name name) {
    Suggestion nearest = {.misspelled = name.text};
    bool is_declared = false;
    EACH (op, set->members)
        EACH (declaration, op->declarations)
            EACH_REF (input, declaration->inputs) {
                suggestion_add_candidate(&nearest, input->name.text);
                if (!string_equal(input->name.text, name.text)) continue;
                is_declared = true;
                if (input->variadic)
                    ERROR(checker, name.span, "`%s` of `%s` is variadic, so it has no single slot",
                          name.text, op->op_type);
            }
    if (!is_declared && set->members.count)
        ERROR(checker, name.span, "`%s` has no input `%s`%s", set->names.items[0].text, name.text,
              suggestion_format(checker->arena, nearest));
}

// Patterns ----------------------------------------------------------------------------------------

static void bind_name(VariableScope *scope, Pattern *pattern) {
    const char *name = pattern->name.text;
    bool is_named = name && !string_equal(name, "_");
    pattern->slot = is_named ? scope_find(scope, name) : NO_SLOT;
    pattern->repeats = pattern->slot != NO_SLOT;
    scope->specificity += pattern->repeats;
    if (!pattern->repeats && (is_named || pattern->constraints.count))
        pattern->slot = scope_add(
            scope, (Variable){.kind = VARIABLE_NAMED,
                              .name = {.text = is_named ? name : "_", .span = pattern->name.span},
                              .used = pattern->has_shape});
}

// Desugars a constraint: `x: const f32` becomes const(x) and dtype(x) == f32.
static void check_constraint(VariableScope *scope, const Pattern *pattern, Expr **constraint) {
    Arena *arena = scope->checker->arena;
    Name word = (*constraint)->name;
    Expr *subject = expr_new(arena, EXPR_VARIABLE, word.span);
    subject->slot = pattern->slot;
    if (dtype_from_name(word.text)) {
        subject = expr_new_operation(arena, EXPR_CALL, (Name){.text = "dtype", .span = word.span},
                                     word.span, subject, nullptr, nullptr);
        *constraint = expr_new_operation(arena, EXPR_CALL, (Name){.text = "==", .span = word.span},
                                         word.span, subject, *constraint, nullptr);
    } else {
        *constraint =
            expr_new_operation(arena, EXPR_CALL, word, word.span, subject, nullptr, nullptr);
    }
    check_expression(scope, *constraint);
    scope->variables.items[pattern->slot].used = true;
    scope->specificity++;
}

static void check_rest(VariableScope *scope, Pattern *rest, VariableKind kind,
                       const OperatorSet *operators) {
    check_pattern(scope, rest);
    if (rest->kind != PATTERN_ANY || rest->name.text || rest->slot != NO_SLOT || !operators) return;
    rest->slot = scope_add(scope, (Variable){.kind = kind,
                                             .name = {.text = "...", .span = rest->span},
                                             .operators = operators});
    rest->end_slot = (int)scope->variables.count;
}

static void check_sequence(VariableScope *scope, Patterns patterns, const OperatorSet *operators) {
    EACH (pattern, patterns) {
        if (pattern->variadic && pattern != LAST(patterns))
            ERROR(scope->checker, pattern->span, "`...` can only come last");
        check_rest(scope, pattern, VARIABLE_INPUTS, operators);
    }
}

static void check_node(VariableScope *scope, Pattern *pattern) {
    Checker *checker = scope->checker;
    OperatorSet *set = &pattern->operators;
    resolve_operators(checker, set);
    if (set->members.count > 1)
        pattern->member_slot = scope_add(
            scope,
            (Variable){.kind = VARIABLE_OPERATOR, .name = set->names.items[0], .operators = set});
    scope->specificity += set->members.count > 1 ? 3 : 4;

    size_t min_count = 0, max_count = pattern->inputs.count;
    for (size_t i = 0; i < pattern->inputs.count; i++) {
        if (pattern->inputs.items[i]->variadic)
            max_count = SIZE_MAX;
        else if (!pattern->inputs.items[i]->optional)
            min_count = i + 1;
    }
    if (pattern->named_inputs.count && max_count != SIZE_MAX)
        ERROR(checker, pattern->span, "a pattern that names an input needs `...` for the others");
    else
        check_arity(checker, set, set->names.items[0].span, min_count, max_count);
    check_sequence(scope, pattern->inputs, set);
    EACH (input, pattern->named_inputs) {
        check_input_name(checker, set, input.name);
        if (input.pattern->variadic)
            ERROR(checker, input.pattern->span, "a named input is one tensor, and takes no `...`");
        check_pattern(scope, input.pattern);
    }
    EACH (attribute, pattern->attributes) {
        if (attribute.name.text) {
            check_attribute(checker, set, attribute.name);
            check_pattern(scope, attribute.pattern);
        } else {
            check_rest(scope, attribute.pattern, VARIABLE_ATTRIBUTES, set);
        }
    }
}

// Named patterns ----------------------------------------------------------------------------------

static void check_alternative(Checker *checker, PatternDefinition *definition, size_t index) {
    Pattern *alternative = definition->alternatives.items[index];
    VariableScope scope = {.checker = checker};
    check_pattern(&scope, alternative);
    for (size_t i = 0; i < definition->parameters.count; i++)
        definition->parameter_slots[index * definition->parameters.count + i] =
            scope_find(&scope, definition->parameters.items[i].text);
    if (!index || scope.specificity < definition->specificity)
        definition->specificity = scope.specificity;
    if (scope.pattern_depth > definition->depth) definition->depth = scope.pattern_depth;
    definition->can_match_any |=
        alternative->kind < PATTERN_NODE ||
        (alternative->definition && alternative->definition->can_match_any);
    EACH (op, alternative->operators.members)
        if (!find_member_operator(&definition->operators, op->name))
            PUSH(checker->arena, definition->operators.members, op);
}

void check_pattern_definition(Checker *checker, PatternDefinition *definition) {
    if (definition->state != PATTERN_UNCHECKED) return;
    const RuleLayer *caller_layer = checker->layer;
    checker->layer = definition->header.layer;
    checker->pattern_depth++;
    definition->state = PATTERN_BEING_CHECKED;
    size_t parameter_count = definition->parameters.count,
           alternative_count = definition->alternatives.count;
    definition->parameter_slots =
        NEW_ARRAY(checker->arena, int, alternative_count *parameter_count);
    PUSH(checker->arena, definition->operators.names, definition->header.name);
    for (size_t i = 0; i < alternative_count; i++) check_alternative(checker, definition, i);
    for (size_t i = 0; i < parameter_count; i++) {
        bool is_bound = false;
        for (size_t j = 0; j < alternative_count; j++)
            is_bound |= definition->parameter_slots[j * parameter_count + i] != NO_SLOT;
        if (!is_bound)
            ERROR(checker, definition->parameters.items[i].span,
                  "no alternative binds the parameter `%s`", definition->parameters.items[i].text);
    }
    definition->state = PATTERN_CHECKED;
    checker->pattern_depth--;
    checker->layer = caller_layer;
}

// Returns the checked pattern that `name` calls; nullptr after reporting an error.
static const PatternDefinition *resolve_callee(Checker *checker, Name name) {
    PatternDefinition *definition = map_get(&checker->patterns, name.text);
    if (!definition) {
        Suggestion nearest = {.misspelled = name.text};
        EACH (other, checker->syntax->patterns)
            suggestion_add_candidate(&nearest, other->header.name.text);
        EACH (op, checker->operator_names) suggestion_add_candidate(&nearest, op);
        ERROR(checker, name.span, "there is no pattern `%s`%s", name.text,
              format_suggestion(checker, nearest));
        return nullptr;
    }
    if (checker->pattern_depth < MAX_PATTERN_DEPTH) check_pattern_definition(checker, definition);
    if (definition->state == PATTERN_CHECKED && definition->depth < MAX_PATTERN_DEPTH)
        return definition;
    ERROR(checker, name.span, "pattern `%s` contains itself, or is nested more than %d deep",
          name.text, MAX_PATTERN_DEPTH);
    return nullptr;
}

static void check_call(VariableScope *scope, Pattern *call) {
    Checker *checker = scope->checker;
    const PatternDefinition *definition = call->definition = resolve_callee(checker, call->callee);
    if (definition) {
        call->operators = definition->operators;
        scope->specificity += definition->specificity;
        if (definition->depth >= scope->pattern_depth) scope->pattern_depth = definition->depth + 1;
        if (call->inputs.count != definition->parameters.count)
            ERROR(checker, call->span, "pattern `%s` takes %zu argument%s, not %zu",
                  call->callee.text, definition->parameters.count,
                  get_plural_suffix(definition->parameters.count), call->inputs.count);
    } else {
        PUSH(checker->arena, call->operators.names, call->callee);
    }
    EACH (argument, call->inputs) {
        if (argument->variadic)
            ERROR(checker, argument->span, "an argument of a pattern takes no `...`");
        check_pattern(scope, argument);
    }
}

void check_pattern(VariableScope *scope, Pattern *pattern) {
    if (pattern->kind == PATTERN_ANY && pattern->name.text && dtype_from_name(pattern->name.text)) {
        pattern->kind = PATTERN_LITERAL;
        pattern->literal = datum_dtype(dtype_from_name(pattern->name.text));
    }
    pattern->first_slot = (int)scope->variables.count;
    if (pattern->kind == PATTERN_LITERAL) {
        scope->specificity += 2;
    } else {
        bind_name(scope, pattern);
        EACH_REF (constraint, pattern->constraints) check_constraint(scope, pattern, constraint);
        scope->specificity += pattern->has_shape;
        check_sequence(scope, pattern->shape, nullptr);
        if (pattern->kind == PATTERN_NODE) check_node(scope, pattern);
        if (pattern->kind == PATTERN_CALL) check_call(scope, pattern);
    }
    pattern->end_slot = (int)scope->variables.count;
}
