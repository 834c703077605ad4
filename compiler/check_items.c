// Checks the modifiers and clauses of each kind of item, and sorts the rules into match order.
#include "compiler/checker.h"
#include "runtime/engine/builtins/builtins.h"

#define BIT(n) (1u << (n))

// Modifiers ---------------------------------------------------------------------------------------

enum {
    HAS_FOR = 1,
    HAS_VERSIONS = 2,
    HAS_TO = 4,
    HAS_PRIORITY = 8,
    HAS_ONCE = 16,
    HAS_COMMUTATIVE = 32
};

// Reports `name` if it denotes a target after `for`, or a mode after `on`. `member` is `name`, or a
// member of the group `name`.
static bool report_wrong_modifier(Checker *checker, Name name, Name member, bool is_group) {
    bool is_mode = find_config_item(checker->rules->modes, member.text);
    if (!is_mode && !find_config_item(checker->rules->targets, member.text)) return false;
    ERROR(checker, name.span, "`%s` is a %s%s%s, so it belongs after `%s`", name.text,
          is_group ? "group of " : "", is_mode ? "mode" : "target", is_group ? "s" : "",
          is_mode ? "for" : "on");
    return true;
}

// Returns the modes or targets that `names` denotes, with its groups expanded.
static Names resolve_config_names(Checker *checker, Names names, ConfigItems items,
                                  const char *kind) {
    Names resolved = {};
    EACH_REF (name, names) {
        const ConfigGroup *group =
            find_config_item(items, name->text) ? nullptr : map_get(&checker->groups, name->text);
        Names members = group ? group->members : (Names){.items = name, .count = 1};
        EACH (member, members) {
            PUSH(checker->arena, resolved, member);
            if (find_config_item(items, member.text) ||
                report_wrong_modifier(checker, *name, member, group))
                continue;
            Suggestion nearest = {.misspelled = member.text};
            EACH (item, items) suggestion_add_candidate(&nearest, item->header.name.text);
            EACH (other, checker->syntax->groups)
                if (!group) suggestion_add_candidate(&nearest, other->header.name.text);
            ERROR(checker, name->span, "there is no %s `%s`%s", kind, member.text,
                  format_suggestion(checker, nearest));
        }
    }
    return resolved;
}

static void check_group(Checker *checker, const ConfigGroup *group) {
    const Rules *rules = checker->rules;
    EACH (member, group->members)
        if (!find_config_item(rules->modes, member.text) &&
            !find_config_item(rules->targets, member.text))
            ERROR(checker, member.span, "there is no mode or target `%s`", member.text);
}

static void check_modifiers(Checker *checker, Header *header, unsigned allowed, const char *item) {
    static const char *const words[] = {"`for` or `on`", "`since` or `until`", "`to`", "`priority`",
                                        "`once`",        "`commutative`"};
    Modifiers *modifiers = &header->modifiers;
    const bool present[] = {modifiers->modes.count || modifiers->targets.count,
                            modifiers->since || modifiers->until != INT_MAX,
                            modifiers->to,
                            modifiers->priority,
                            modifiers->once,
                            modifiers->commutative};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (present[i] && !(allowed & BIT(i)))
            ERROR(checker, modifiers->span, "%s takes no %s", item, words[i]);
    if (modifiers->since > modifiers->until)
        ERROR(checker, modifiers->span, "the opset range `since %d until %d` is empty",
              modifiers->since, modifiers->until);
    modifiers->modes =
        resolve_config_names(checker, modifiers->modes, checker->rules->modes, "mode");
    modifiers->targets =
        resolve_config_names(checker, modifiers->targets, checker->rules->targets, "target");
}

// Clauses -----------------------------------------------------------------------------------------

static const char *get_clause_keyword(ClauseKind kind) {
    static const char *const words[CLAUSE_KIND_COUNT] = {
        [CLAUSE_MATCH] = "match",   [CLAUSE_WHEN] = "when",
        [CLAUSE_LET] = "let",       [CLAUSE_REWRITE] = "rewrite",
        [CLAUSE_SAVES] = "saves",   [CLAUSE_BECAUSE] = "because",
        [CLAUSE_SET] = "set",       [CLAUSE_REQUIRE] = "require",
        [CLAUSE_FOLD] = "fold",     [CLAUSE_MEANS] = "means",
        [CLAUSE_INPUT] = "input",   [CLAUSE_GRAPH] = "graph",
        [CLAUSE_EXPECT] = "expect", [CLAUSE_SHARED] = "shared",
        [CLAUSE_EACH] = "each",     [CLAUSE_ELEMENTS] = "elements",
        [CLAUSE_BINDS] = "binds",   [CLAUSE_FACT] = "set ANALYSIS(x)",
    };
    return words[kind];
}

// Finds the shallowest variable of an earlier clause among the inputs of `pattern`.
static void find_anchor(Clause *clause, const Pattern *pattern, int depth, int first_new_slot) {
    if (pattern->repeats && pattern->slot < first_new_slot && !pattern->variadic &&
        (clause->anchor_slot == NO_SLOT || depth < clause->anchor_depth)) {
        clause->anchor_slot = pattern->slot;
        clause->anchor_depth = depth;
    }
    if (pattern->kind != PATTERN_NODE) return;
    EACH (input, pattern->inputs) find_anchor(clause, input, depth + 1, first_new_slot);
    EACH (input, pattern->named_inputs)
        find_anchor(clause, input.pattern, depth + 1, first_new_slot);
}

static void check_match(VariableScope *scope, Clause *clause, bool is_first) {
    Checker *checker = scope->checker;
    int first_new_slot = (int)scope->variables.count;
    clause->anchor_slot = NO_SLOT;
    EACH (target, clause->targets) {
        check_pattern(scope, target);
        if (target->slot != NO_SLOT) scope->variables.items[target->slot].used = true;
        if (target->variadic && target != LAST(clause->targets))
            ERROR(checker, target->span, "`...` can only come last");
        if (clause->kind == CLAUSE_MATCH) find_anchor(clause, target, 0, first_new_slot);
    }
    Pattern *pattern = clause->pattern;
    check_pattern(scope, pattern);
    if (pattern->definition && pattern->definition->can_match_any)
        ERROR(checker, pattern->span, "each alternative of `%s` must be a node here",
              pattern->callee.text);
    if (is_first) {
        if (pattern->shared) ERROR(checker, pattern->span, "the root of a rule cannot be `shared`");
        scope->root = pattern;
        return;
    }
    find_anchor(clause, pattern, 0, first_new_slot);
    if (clause->anchor_slot == NO_SLOT)
        ERROR(checker, pattern->span, "this clause must have a variable of an earlier clause as %s",
              clause->kind == CLAUSE_EACH ? "an input" : "an input or an output");
}

static void check_rewrite_target(VariableScope *scope, Clauses clauses, Pattern *target,
                                 bool is_last) {
    target->output = NO_SLOT;
    if (target->name.text && string_equal(target->name.text, "_") && !target->variadic) return;
    target->slot = target->name.text ? scope_find(scope, target->name.text) : NO_SLOT;
    // Any other variable is checked when the rule runs, unless it is an operand of the root.
    bool is_output =
        target->slot != NO_SLOT && scope->root && target->slot >= scope->root->end_slot;
    EACH_REF (binding, clauses)
        EACH (variable, binding->targets)
            scope->has_computed_targets |=
                is_output && binding->kind == CLAUSE_LET && variable->slot == target->slot;
    EACH_REF (statement, clauses) {
        for (size_t i = 0;
             statement->pattern && target->slot != NO_SLOT && i < statement->targets.count; i++) {
            const Pattern *output = statement->targets.items[i];
            if (output->slot != target->slot) continue;
            is_output = statement->is_rewritten = true;
            if (output->variadic != target->variadic || (target->variadic && !is_last))
                ERROR(scope->checker, target->span, "`...` must be used here as it is in `match`");
            if (statement == clauses.items) target->output = (int)i;
        }
    }
    if (!is_output || (scope->is_quantize_rule && target->output == NO_SLOT))
        ERROR(scope->checker, target->span,
              "`rewrite` can replace only an output that `match` names before its `=`");
}

static void bind_new_variable(VariableScope *scope, Pattern *target, bool used) {
    if (!target->name.text || target->variadic || target->optional)
        ERROR(scope->checker, target->span, "expected a plain name");
    else if (*target->name.text != '_' && scope_find(scope, target->name.text) != NO_SLOT)
        ERROR(scope->checker, target->span, "`%s` is already bound", target->name.text);
    else
        target->slot = scope_add(
            scope, (Variable){.kind = VARIABLE_NAMED, .name = target->name, .used = used});
}

// Checks an `input` clause, and stores its element type in `input->literal`.
static void check_input(VariableScope *scope, Pattern *input) {
    bool is_valid = input->has_shape && input->constraints.count == 1;
    if (is_valid)
        input->literal = datum_dtype(dtype_from_name(input->constraints.items[0]->name.text));
    EACH (size, input->shape)
        is_valid &= size->kind == PATTERN_ANY
                        ? !size->variadic && !size->optional && !size->constraints.count
                        : size->literal.kind == DATUM_INT && size->literal.integer >= 0;
    if (!is_valid || input->literal.kind != DATUM_TYPE || input->shape.count > MAX_RANK)
        ERROR(scope->checker, input->span,
              "an input needs a type and a shape, as in `x: f32[1, 8]`");
    bind_new_variable(scope, input, false);
}

// Checks only a literal `value`; other expressions are checked when they are evaluated.
static void check_option_value(Checker *checker, const Option *option, const Expr *value) {
    if (value->kind != EXPR_LITERAL || option->kind == DATUM_NONE) return;
    EvalContext eval = {.context = checker->context, .arena = checker->arena};
    validate_option_value(&eval, option, value->literal);
    if (eval_has_failed(&eval)) ERROR(checker, value->span, "%s", eval.failure.message);
}

static void check_setting(Checker *checker, Clause *clause) {
    Name name = clause->targets.items[0]->name;
    clause->option = map_get(&checker->options, name.text);
    if (clause->option) check_option_value(checker, clause->option, clause->value);
    if (clause->option) return;
    Suggestion nearest = {.misspelled = name.text};
    EACH (option, checker->rules->options)
        suggestion_add_candidate(&nearest, option->header.name.text);
    ERROR(checker, name.span, "there is no option `%s`%s", name.text,
          format_suggestion(checker, nearest));
}

// Sets the default failure message of `condition`. Each operand of `and` gets its own message.
static void describe_condition(Arena *arena, Expr *condition) {
    for (; condition->kind == EXPR_AND; condition = condition->arguments.items[0].value)
        describe_condition(arena, condition->arguments.items[1].value);
    bool is_bool_option = condition->kind == EXPR_OPTION && condition->option->kind == DATUM_BOOL;
    condition->failure_message =
        format(arena, is_bool_option ? "the option `%s` is off" : "the condition `%s` is false",
               span_format_text(arena, condition->span));
}

static void check_clauses(VariableScope *scope, Clauses clauses, unsigned allowed,
                          const char *item) {
    Checker *checker = scope->checker;
    bool can_build_nodes = scope->can_build_nodes;
    EACH_REF (clause, clauses) {
        if (!(allowed & BIT(clause->kind))) {
            ERROR(checker, clause->span, "%s takes no `%s`", item,
                  get_clause_keyword(clause->kind));
            continue;
        }
        scope->can_build_nodes =
            can_build_nodes || clause->kind == CLAUSE_MEANS || clause->kind == CLAUSE_GRAPH;
        scope->can_name_rules = clause->kind == CLAUSE_EXPECT;
        check_expression(scope, clause->value);
        check_expression(scope, clause->detail);
        switch (clause->kind) {
        case CLAUSE_MATCH:
        case CLAUSE_EACH: check_match(scope, clause, clause == clauses.items); break;
        case CLAUSE_REWRITE:
            EACH (target, clause->targets)
                check_rewrite_target(scope, clauses, target, target == LAST(clause->targets));
            break;
        case CLAUSE_INPUT: check_input(scope, clause->pattern); break;
        case CLAUSE_SET: check_setting(checker, clause); break;
        case CLAUSE_LET:
        case CLAUSE_GRAPH:
            EACH (target, clause->targets) {
                if (target->constraints.count)
                    ERROR(checker, target->span, "expected a plain name");
                bind_new_variable(scope, target, clause->kind == CLAUSE_GRAPH);
            }
            break;
        case CLAUSE_WHEN:
        case CLAUSE_REQUIRE: describe_condition(checker->arena, clause->value); break;
        default: break;
        }
    }
}

static void warn_unused(const VariableScope *scope) {
    EACH (variable, scope->variables)
        if (variable.kind == VARIABLE_NAMED && !variable.used && *variable.name.text != '_')
            WARNING(scope->checker, variable.name.span,
                    "`%s` is never used; if that is intended, start its name with `_`",
                    variable.name.text);
}

// Rules -------------------------------------------------------------------------------------------

static void resolve_analysis(Checker *checker, Rule *rule) {
    EACH (clause, rule->clauses) {
        if (clause.kind != CLAUSE_FACT) continue;
        Name name = clause.targets.items[0]->name;
        const FunctionSymbol *function = find_function_symbol(checker, name.text);
        const Definition *analysis = function ? function->definition : nullptr;
        if (!analysis || !analysis->direction)
            ERROR(checker, name.span, "there is no analysis `%s`", name.text);
        else if (rule->analysis && rule->analysis != analysis)
            ERROR(checker, name.span, "a rule can set the facts of only one analysis");
        else
            rule->analysis = analysis;
    }
}

static void check_rule(Checker *checker, Rule *rule) {
    Header *header = &rule->header;
    const char *item = format(checker->arena, "%s `%s` rule",
                              strchr("aeiou", *get_stage_name(rule->stage)) ? "an" : "a",
                              get_stage_name(rule->stage));
    ClauseKind result_clause = rule->stage == STAGE_TUNE          ? CLAUSE_SET
                               : rule->stage == STAGE_INFER       ? CLAUSE_FACT
                               : is_diagnostic_stage(rule->stage) ? CLAUSE_BECAUSE
                                                                  : CLAUSE_REWRITE;
    check_modifiers(checker, header,
                    HAS_FOR | HAS_PRIORITY |
                        (rule->stage == STAGE_UPGRADE ? HAS_TO : HAS_VERSIONS) |
                        (is_rewrite_stage(rule->stage) ? HAS_ONCE : 0),
                    item);
    if (rule->stage == STAGE_UPGRADE && !header->modifiers.to)
        ERROR(checker, header->name.span, "%s needs a target opset, as in `to 13`", item);
    if (!rule->clauses.count || rule->clauses.items[0].kind != CLAUSE_MATCH) {
        ERROR(checker, header->name.span, "a rule must begin with `match`");
        return;
    }
    if (!find_clause(rule->clauses, result_clause))
        ERROR(checker, header->name.span, "%s needs a `%s`", item,
              get_clause_keyword(result_clause));

    size_t previous_diagnostic_count = checker->syntax->diagnostics.count;
    VariableScope scope = {.checker = checker,
                           .is_quantize_rule = rule->stage == STAGE_QUANTIZE,
                           .can_build_nodes =
                               result_clause == CLAUSE_REWRITE || result_clause == CLAUSE_FACT};
    check_clauses(&scope, rule->clauses,
                  BIT(CLAUSE_MATCH) | BIT(CLAUSE_EACH) | BIT(CLAUSE_WHEN) | BIT(CLAUSE_LET) |
                      BIT(result_clause) | (rule->stage == STAGE_QUANTIZE ? BIT(CLAUSE_SAVES) : 0),
                  item);
    rule->specificity = scope.specificity;
    rule->has_computed_targets = scope.has_computed_targets;
    if (rule->stage == STAGE_INFER) resolve_analysis(checker, rule);
    if (previous_diagnostic_count == checker->syntax->diagnostics.count &&
        result_clause == CLAUSE_REWRITE)
        warn_unused(&scope);
}

static int compare_rules(const void *left, const void *right) {
    const Rule *a = *(Rule *const *)left, *b = *(Rule *const *)right;
    const int keys[][2] = {{b->header.layer->rank, a->header.layer->rank},
                           {b->header.modifiers.priority, a->header.modifiers.priority},
                           {b->specificity, a->specificity},
                           {a->position, b->position}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
    return strcmp(a->header.name.text, b->header.name.text);
}

// Declarations ------------------------------------------------------------------------------------

// Returns NONE unless `expr` is a literal, a type, or a list of them.
static Datum evaluate_constant(Arena *arena, const Expr *expr) {
    if (expr->kind == EXPR_NAME) return datum_dtype(dtype_from_name(expr->name.text));
    if (expr->kind == EXPR_CALL && string_equal(expr->name.text, "negate")) {
        Datum number = expr->arguments.items[0].value->literal;
        return number.kind == DATUM_INT     ? datum_int(-number.integer)
               : number.kind == DATUM_FLOAT ? datum_float(-number.real)
                                            : NONE;
    }
    if (expr->kind != EXPR_LIST) return expr->literal;
    Datum list = datum_list(arena, expr->arguments.count);
    for (size_t i = 0; i < list.list.count; i++)
        list.list.items[i] = evaluate_constant(arena, expr->arguments.items[i].value);
    return list;
}

static void check_declared_attribute(Checker *checker, Parameter *attribute) {
    static const struct {
        const char *word;
        AttributeKind kind;
        DatumKind datum, item;
    } kinds[] = {
        {"int", ATTRIBUTE_INT, DATUM_INT},
        {"ints", ATTRIBUTE_INTS, DATUM_LIST, DATUM_INT},
        {"float", ATTRIBUTE_FLOAT, DATUM_FLOAT},
        {"floats", ATTRIBUTE_FLOATS, DATUM_LIST, DATUM_FLOAT},
        {"string", ATTRIBUTE_STRING, DATUM_STRING},
        {"strings", ATTRIBUTE_STRINGS, DATUM_LIST, DATUM_STRING},
        {"type", ATTRIBUTE_INT, DATUM_TYPE},
        {"tensor", ATTRIBUTE_TENSOR, DATUM_TENSOR},
        {"graph", ATTRIBUTE_GRAPH, DATUM_VALUE},
    };
    const Expr *value = attribute->value;
    attribute->is_required = value && value->kind == EXPR_CALL &&
                             string_equal(value->name.text, "required") &&
                             value->arguments.count == 1;
    if (attribute->is_required) value = value->arguments.items[0].value;
    Datum fallback = value ? evaluate_constant(checker->arena, value) : NONE;
    DatumKind item = fallback.kind == DATUM_LIST && fallback.list.count
                         ? fallback.list.items[0].kind
                         : DATUM_NONE;
    if (fallback.kind == DATUM_FLOAT) fallback.real = (float)fallback.real;
    for (size_t i = 0; value && i < COUNT_OF(kinds); i++) {
        bool is_named = value->kind == EXPR_NAME && string_equal(value->name.text, kinds[i].word);
        if (!is_named && (fallback.kind != kinds[i].datum || item != kinds[i].item)) continue;
        attribute->kind = kinds[i].kind;
        attribute->holds_type = kinds[i].datum == DATUM_TYPE;
        attribute->default_value = fallback;
        return;
    }
    ERROR(checker, value ? value->span : attribute->name.span,
          "an attribute needs a default value, or one of the kinds int, ints, float, floats, "
          "string, strings, type, tensor and graph");
}

static void bind_parameters(VariableScope *scope, ParameterList parameters) {
    EACH_REF (parameter, parameters) {
        if (parameter->variadic && parameter != &LAST(parameters))
            ERROR(scope->checker, parameter->name.span, "`...` can only come last");
        scope_add(scope, (Variable){.kind = VARIABLE_NAMED, .name = parameter->name});
    }
}

static bool is_single_input(const Declaration *declaration, const Expr *expr) {
    return expr->kind == EXPR_VARIABLE && (size_t)expr->slot < declaration->inputs.count &&
           !declaration->inputs.items[expr->slot].variadic;
}

static void check_declaration(Checker *checker, Declaration *declaration) {
    VariableScope scope = {checker};
    check_modifiers(checker, &declaration->header, HAS_VERSIONS | HAS_COMMUTATIVE, "an `op`");
    bind_parameters(&scope, declaration->inputs);
    bind_parameters(&scope, declaration->attributes);
    if (scope_find(&scope, OUTPUT_COUNT_NAME) == NO_SLOT && scope.variables.count < MAX_VARIABLES)
        scope_add(&scope, (Variable){.kind = VARIABLE_NAMED,
                                     .name = {.text = OUTPUT_COUNT_NAME,
                                              .span = declaration->header.name.span}});
    EACH_REF (attribute, declaration->attributes) check_declared_attribute(checker, attribute);
    EACH_REF (input, declaration->inputs) check_expression(&scope, input->value);
    EACH_REF (output, declaration->outputs) check_expression(&scope, output->value);
    check_clauses(&scope, declaration->clauses,
                  BIT(CLAUSE_FOLD) | BIT(CLAUSE_MEANS) | BIT(CLAUSE_SHARED) | BIT(CLAUSE_ELEMENTS) |
                      BIT(CLAUSE_BINDS) | BIT(CLAUSE_REQUIRE),
                  "an `op`");
    const Clause *shared = find_clause(declaration->clauses, CLAUSE_SHARED);
    if (shared && !is_single_input(declaration, shared->value))
        ERROR(checker, shared->value->span, "`shared` takes the name of one input");
}

static void check_definition(Checker *checker, Definition *definition) {
    VariableScope scope = {.checker = checker, .can_build_nodes = true};
    bind_parameters(&scope, definition->parameters);
    // A default value can refer only to the preceding parameters.
    EACH_REF (variable, scope.variables) variable->in_scope = false;
    for (size_t i = 0; i < definition->parameters.count && i < MAX_VARIABLES; i++) {
        check_expression(&scope, definition->parameters.items[i].value);
        scope.variables.items[i].in_scope = true;
    }
    size_t previous_diagnostic_count = checker->syntax->diagnostics.count;
    check_expression(&scope, definition->body);
    check_expression(&scope, definition->description);
    if (definition->direction)
        PUSH(checker->context->arena, checker->rules->analyses, definition);
    else if (previous_diagnostic_count == checker->syntax->diagnostics.count)
        warn_unused(&scope);
}

// Options -----------------------------------------------------------------------------------------

static const char *const option_kind_names[] = {
    [DATUM_BOOL] = "bool",     [DATUM_INT] = "int",   [DATUM_FLOAT] = "float",
    [DATUM_STRING] = "string", [DATUM_TYPE] = "type", [DATUM_LIST] = "list",
};

static void bind_known_option(Checker *checker, Option *option) {
    for (KnownOption id = 0; id < KNOWN_OPTION_COUNT; id++) {
        const KnownOptionInfo *known = &known_options[id];
        if (!string_equal(known->name, option->header.name.text)) continue;
        checker->rules->known_options[id] = option;
        option->is_known = true;
        bool is_widened = known->kind == DATUM_FLOAT && option->kind == DATUM_INT;
        if (option->kind && option->kind != known->kind && !is_widened)
            ERROR(checker, option->kind_span, "qcc reads option `%s`, so its kind must be `%s`",
                  known->name, option_kind_names[known->kind]);
    }
}

static void check_option(Checker *checker, Option *option) {
    const Expr *first = option->choices.items[0];
    for (DatumKind kind = DATUM_BOOL; kind < COUNT_OF(option_kind_names); kind++)
        if (option->choices.count == 1 && first->kind == EXPR_NAME &&
            string_equal(first->name.text, option_kind_names[kind]))
            option->kind = kind;
    if (option->kind) option->choices.count = 0;
    EACH (choice, option->choices) {
        choice->literal = evaluate_constant(checker->arena, choice);
        option->kind = first->literal.kind;
        if (choice->literal.kind == DATUM_NONE || choice->literal.kind != option->kind)
            ERROR(checker, choice->span,
                  "an option must be a bool, int, float, string, type or list, or one of several "
                  "literals of one kind");
    }
    bind_known_option(checker, option);
    check_modifiers(checker, &option->header, HAS_FOR, "an option");
    check_expression(&(VariableScope){checker}, option->default_value);
    check_option_value(checker, option, option->default_value);
}

static void check_pin(Checker *checker, Pin *pin) {
    EACH (argument, pin->arguments) {
        check_expression(&(VariableScope){checker}, argument.value);
        Suggestion nearest = {.misspelled = argument.label.text ? argument.label.text : ""};
        for (const Builtin *annotation = annotation_builtins; annotation->name; annotation++)
            for (size_t i = 1; i < builtin_parameter_count(annotation); i++)
                if (annotation->parameters[i].kind != PARAM_VALUE)
                    suggestion_add_candidate(&nearest, annotation->parameters[i].name);
        if (!argument.label.text)
            ERROR(checker, argument.value->span,
                  "the arguments of a `pin` must be named, as in `type: u16`");
        else if (!nearest.best || !string_equal(nearest.best, argument.label.text))
            ERROR(checker, argument.label.span, "no annotation has a parameter `%s`%s",
                  argument.label.text, suggestion_format(checker->arena, nearest));
    }
}

static Checker *enter_item_layer(Checker *checker, const Header *item) {
    checker->layer = item->layer;
    return checker;
}

static void check_blocks(Checker *checker, ConfigItems blocks, unsigned modifiers, unsigned clauses,
                         const char *item) {
    EACH (block, blocks) {
        VariableScope scope = {enter_item_layer(checker, &block->header)};
        scope.is_example = clauses & BIT(CLAUSE_EXPECT);
        if (scope.is_example)
            scope_add(&scope,
                      (Variable){.kind = VARIABLE_NAMED,
                                 .name = {.text = "sqnr", .span = block->header.name.span}});
        check_modifiers(checker, &block->header, modifiers, item);
        check_clauses(&scope, block->clauses, clauses, item);
        block->variable_count = scope.variables.count;
    }
}

static void check_base_mode(Checker *checker, const ConfigItem *mode) {
    const ConfigItem *base =
        mode->base.text ? find_config_item(checker->rules->modes, mode->base.text) : nullptr;
    if (mode->base.text && (!base || base->base.text))
        ERROR(checker, mode->base.span, "`%s` is not a mode that extends no other mode",
              mode->base.text);
}

void check_items(Checker *checker) {
    Rules *rules = checker->rules;
    for (size_t i = 0; i < rules->options.count; i++) rules->options.items[i]->index = i;
    EACH (group, checker->syntax->groups) check_group(checker, group);
    EACH (option, rules->options) check_option(enter_item_layer(checker, &option->header), option);
    EACH (definition, checker->syntax->definitions)
        check_definition(enter_item_layer(checker, &definition->header), definition);
    EACH (declaration, checker->syntax->declarations)
        check_declaration(enter_item_layer(checker, &declaration->header), declaration);
    EACH (pattern, checker->syntax->patterns) check_pattern_definition(checker, pattern);
    EACH (rule, rules->rules) check_rule(enter_item_layer(checker, &rule->header), rule);
    EACH (pin, rules->pins) check_pin(enter_item_layer(checker, &pin->header), pin);

    EACH (mode, rules->modes) check_base_mode(checker, mode);
    check_blocks(checker, rules->modes, 0, BIT(CLAUSE_SET) | BIT(CLAUSE_REQUIRE), "a mode");
    check_blocks(checker, rules->targets, 0, BIT(CLAUSE_SET) | BIT(CLAUSE_REQUIRE), "a target");
    check_blocks(checker, rules->settings, HAS_FOR, BIT(CLAUSE_SET), "a `set`");
    check_blocks(checker, rules->examples, HAS_FOR | HAS_VERSIONS,
                 BIT(CLAUSE_SET) | BIT(CLAUSE_INPUT) | BIT(CLAUSE_LET) | BIT(CLAUSE_GRAPH) |
                     BIT(CLAUSE_EXPECT),
                 "an example");

    SORT(rules->rules, compare_rules);
    for (size_t i = 0; i < rules->rules.count; i++) rules->rules.items[i]->index = i;
}
