// Warnings about valid but probably unintended input: items of one layer that shadow each other, or
// whose precedence depends only on their file names. Shadowing of a lower layer is intentional.
#include "compiler/checker.h"
#include "runtime/engine/builtins/builtins.h"

typedef struct Linter {
    Context *context;
    Syntax *syntax;
    Map risks_by_definition; // memoized RISK_* masks
} Linter;

// Applicability of items --------------------------------------------------------------------------

static bool has_common_name(Names a, Names b) {
    EACH (name, a)
        if (is_name_allowed(b, name.text)) return true;
    return !a.count;
}

static bool subsumes_names(Names general, Names specific) {
    EACH (name, specific)
        if (!is_name_allowed(general, name.text)) return false;
    return specific.count || !general.count;
}

static bool can_apply_together(const Header *first, const Header *second) {
    const Modifiers *a = &first->modifiers, *b = &second->modifiers;
    return first->layer == second->layer && has_common_name(a->modes, b->modes) &&
           has_common_name(a->targets, b->targets) && a->since <= b->until &&
           b->since <= a->until && a->to == b->to;
}

static bool subsumes_modifiers(const Header *general, const Header *specific) {
    const Modifiers *a = &general->modifiers, *b = &specific->modifiers;
    return subsumes_names(a->modes, b->modes) && subsumes_names(a->targets, b->targets) &&
           a->since <= b->since && b->until <= a->until && (b->once || !a->once);
}

static bool has_same_source(const Header *a, const Header *b) {
    return a->name.span.source == b->name.span.source;
}

// Reasons why a rule may fail after its pattern has matched ---------------------------------------

// A bit mask. Each annotation builtin has its own bit, starting at RISK_FIRST_ANNOTATION.
enum { RISK_DECLINES = 1, RISK_COMPUTES = 2, RISK_FIRST_ANNOTATION = 4 };

static unsigned compute_failure_risks(Linter *linter, const Expr *expr, int depth);

static unsigned compute_definition_risks(Linter *linter, const Definition *definition, int depth) {
    unsigned *risks = map_get_by_address(&linter->risks_by_definition, definition);
    if (risks) return *risks;
    risks = BOX(linter->context->arena, unsigned, RISK_DECLINES); // for recursive calls
    map_put_by_address(linter->context->arena, &linter->risks_by_definition, definition, risks);
    return *risks = compute_failure_risks(linter, definition->body, depth);
}

static unsigned compute_failure_risks(Linter *linter, const Expr *expr, int depth) {
    if (!expr) return 0;
    if (depth > 4 * MAX_NESTING || expr->kind == EXPR_HOOK) return RISK_DECLINES;
    unsigned risks = 0;
    if (expr->kind == EXPR_DEFINITION)
        risks = compute_definition_risks(linter, expr->definition, depth + 1);
    else if (expr->kind == EXPR_BUILTIN && expr->builtin->is_annotation)
        risks = (unsigned)RISK_FIRST_ANNOTATION << (expr->builtin - annotation_builtins);
    else if (expr->kind == EXPR_BUILTIN)
        risks = string_equal(expr->builtin->name, "decline") ? RISK_DECLINES : RISK_COMPUTES;
    EACH (argument, expr->arguments)
        risks |= compute_failure_risks(linter, argument.value, depth + 1);
    EACH (attribute, expr->attributes)
        if (!attribute.spread && attribute.value->kind != EXPR_LITERAL) risks |= RISK_COMPUTES;
    return risks;
}

static unsigned compute_rule_risks(Linter *linter, const Rule *rule) {
    unsigned risks = 0;
    EACH_REF (clause, rule->clauses) {
        if (clause->pattern && clause != rule->clauses.items) risks |= RISK_DECLINES;
        if (clause->kind != CLAUSE_WHEN) risks |= compute_failure_risks(linter, clause->value, 0);
    }
    return risks;
}

// Whether `first` may fail and leave the node to `second`. An annotation builtin fails if its spec
// is unsupported, which leaves the node to a rule with fewer requirements.
static bool can_fall_through(Linter *linter, const Rule *first, const Rule *second) {
    unsigned risks = compute_rule_risks(linter, first);
    if (first->stage != STAGE_QUANTIZE) return risks;
    return (risks & RISK_DECLINES) ||
           (risks & ~compute_rule_risks(linter, second) & ~(unsigned)RISK_COMPUTES);
}

// Rules -------------------------------------------------------------------------------------------

static const char *get_clause_text(Arena *arena, const Clause *clause) {
    Span span = clause->span;
    span.end = clause->pattern ? clause->pattern->span.end : clause->value->span.end;
    return span_format_text(arena, span);
}

// Whether `second` contains the exact text of each clause of `first`, except `rewrite` and `saves`.
static bool repeats_conditions(Arena *arena, const Rule *first, const Rule *second) {
    EACH_REF (clause, first->clauses) {
        bool is_repeated = clause->kind == CLAUSE_REWRITE || clause->kind == CLAUSE_SAVES;
        EACH_REF (other, second->clauses)
            is_repeated |=
                string_equal(get_clause_text(arena, clause), get_clause_text(arena, other));
        if (!is_repeated) return false;
    }
    return true;
}

static bool subsumes_outputs(Context *context, Patterns general, Patterns specific) {
    for (size_t i = 0; i < general.count && general.count == specific.count; i++)
        if (!subsumes_pattern(context, general.items[i], specific.items[i], false)) return false;
    return general.count == specific.count;
}

static bool shadows_rule(Linter *linter, const Rule *first, const Rule *second) {
    Context *context = linter->context;
    if (first->stage == STAGE_TUNE || !subsumes_modifiers(&first->header, &second->header) ||
        can_fall_through(linter, first, second))
        return false;
    return repeats_conditions(context->arena, first, second) ||
           (!find_clause(first->clauses, CLAUSE_WHEN) &&
            subsumes_outputs(context, first->clauses.items->targets,
                             second->clauses.items->targets) &&
            subsumes_pattern(context, get_root_pattern(first), get_root_pattern(second),
                             is_rewrite_stage(first->stage)));
}

static bool has_common_option(Clauses a, Clauses b) {
    EACH (first, a)
        EACH (second, b)
            if (first.option && first.option == second.option) return true;
    return false;
}

static bool has_same_precedence(const Rule *a, const Rule *b) {
    return !has_same_source(&a->header, &b->header) && a->specificity == b->specificity &&
           a->header.modifiers.priority == b->header.modifiers.priority &&
           (a->stage != STAGE_TUNE || has_common_option(a->clauses, b->clauses));
}

// Reports the first earlier rule that shadows `rule` or has the same precedence.
static void lint_rule(Linter *linter, const Rules *rules, const Rule *rule) {
    Name name = rule->header.name;
    for (size_t i = 0; i < rule->index && !is_diagnostic_stage(rule->stage); i++) {
        const Rule *earlier = rules->rules.items[i];
        if (earlier->stage != rule->stage || earlier->analysis != rule->analysis ||
            !can_apply_together(&earlier->header, &rule->header) ||
            !can_patterns_overlap(linter->context, get_root_pattern(earlier),
                                  get_root_pattern(rule)))
            continue;
        bool is_shadowed = shadows_rule(linter, earlier, rule);
        if (!is_shadowed && !has_same_precedence(earlier, rule)) continue;
        const char *other =
            format(linter->context->arena, "`%s` (%s)", earlier->header.name.text,
                   span_format_location(linter->context->arena, earlier->header.name.span));
        if (is_shadowed)
            WARNING(linter, name.span,
                    "`%s` is unreachable: %s is tried first and matches all of the same nodes",
                    name.text, other);
        else
            WARNING(linter, name.span,
                    "`%s` and %s can match the same node, and neither has precedence; give one a "
                    "`priority`, or put both in one file",
                    name.text, other);
        return;
    }
}

// Settings ----------------------------------------------------------------------------------------

static void warn_set_twice(Linter *linter, const Clause *first, const Clause *second) {
    Name name = second->targets.items[0]->name;
    WARNING(linter, name.span, "`%s` is set twice; the setting at %s takes precedence", name.text,
            span_format_location(linter->context->arena, first->span));
}

// Within a file, a more specific `set` may precede a more general one.
static void lint_settings(Linter *linter, ConfigItems settings) {
    for (size_t i = 0; i < settings.count; i++) {
        for (size_t j = 0; j < i; j++) {
            const ConfigItem *first = settings.items[j], *second = settings.items[i];
            if (!has_common_option(first->clauses, second->clauses) ||
                !can_apply_together(&first->header, &second->header) ||
                (has_same_source(&first->header, &second->header) &&
                 !subsumes_modifiers(&first->header, &second->header)))
                continue;
            warn_set_twice(linter, first->clauses.items, second->clauses.items);
            break;
        }
    }
}

static void lint_blocks(Linter *linter, ConfigItems blocks) {
    EACH (block, blocks)
        EACH_REF (second, block->clauses)
            for (const Clause *first = block->clauses.items; first < second; first++)
                if (first->option && first->option == second->option)
                    warn_set_twice(linter, first, second);
}

void lint_rules(Context *context, CompileResult *compiled) {
    const Rules *rules = compiled->rules;
    Syntax syntax = {.arena = context->arena, .diagnostics = compiled->diagnostics};
    Linter linter = {.context = context, .syntax = &syntax};
    EACH (rule, rules->rules) lint_rule(&linter, rules, rule);
    lint_settings(&linter, rules->settings);
    lint_blocks(&linter, rules->modes);
    lint_blocks(&linter, rules->targets);
    compiled->diagnostics = sort_diagnostics(syntax.diagnostics);
}
