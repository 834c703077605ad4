#include "runtime/rule_test/expectations.h"

#include "runtime/engine/builtins/builtins.h"

enum { COVERS_FIRING = 1, COVERS_DECLINING = 2 };

static void add_expectation(Arena *arena, Expectations *expectations, const Expr *expr) {
    if (expr->kind == EXPR_AND) {
        EACH (operand, expr->arguments) add_expectation(arena, expectations, operand.value);
        return;
    }
    bool negated = expr->kind == EXPR_BUILTIN && string_equal(expr->builtin->name, "not");
    const Expr *subject = negated ? expr->arguments.items[0].value : expr;
    // `expect rule or condition` is for a rule that fires only on some machines.
    while (!negated && subject->kind == EXPR_OR) subject = subject->arguments.items[0].value;
    PUSH(arena, *expectations,
         (Expectation){.expr = expr,
                       .rule = subject->kind == EXPR_FIRED ? subject->rule : nullptr,
                       .negated = negated});
}

Expectations collect_expectations(Arena *arena, const ConfigItem *example) {
    Expectations expectations = {};
    EACH_REF (clause, example->clauses)
        if (clause->kind == CLAUSE_EXPECT) add_expectation(arena, &expectations, clause->value);
    return expectations;
}

RuleMonitor *watch_expected_rules(Arena *arena, const Rules *rules, Expectations expectations) {
    RuleMonitor *monitor = monitor_new(arena, rules);
    monitor->stops_at_first_firing = true;
    EACH (expectation, expectations)
        if (expectation.rule && !expectation.negated) monitor_watch_rule(monitor, expectation.rule);
    return monitor;
}

// Compilation callbacks ---------------------------------------------------------------------------

void expectations_observe_nodes(Expectations expectations, Nodes nodes) {
    EACH_REF (expectation, expectations) {
        if (!expectation->rule) continue;
        const OperatorSet *operators = &get_root_pattern(expectation->rule)->operators;
        EACH (node, nodes)
            if (find_member_operator(operators, node->op)) expectation->has_seen_root = true;
    }
}

void expectations_observe_model(Expectations expectations, const Model *model) {
    expectations_observe_nodes(expectations, model_collect_nodes(model, model->arena));
}

// Failure messages --------------------------------------------------------------------------------

const char *expectation_check(const Expectation *expectation, const Compilation *compilation,
                              Frame frame) {
    EvalContext eval = eval_context_new(compilation->engine, nullptr, BUILD_NOTHING);
    Datum result = evaluate(&eval, frame, expectation->expr);
    if (!ensure_no_rule_error(&eval) || datum_is_true(result)) return nullptr;
    if (eval_has_failed(&eval)) return eval.failure.message;
    if (expectation->rule && expectation->negated) return "it fired";
    if (expectation->rule) {
        RuleDiagnosis diagnosis = diagnose_rule(compilation, expectation->rule, nullptr);
        return format(eval.arena, "it did not fire: %s",
                      format_unfired_reason(eval.arena, &diagnosis));
    }
    if (result.kind == DATUM_BOOL && result.reason) return result.reason;
    const char *values = format_operand_values(&eval, frame, expectation->expr);
    return values ? values : "it is false";
}

// Coverage ----------------------------------------------------------------------------------------

void expectation_record_coverage(Tester *tester, const Expectation *expectation,
                                 const Engine *engine) {
    const Rule *rule = expectation->rule;
    if (rule && !expectation->negated)
        tester->covered[rule->index] |= COVERS_FIRING;
    else if (rule && expectation->has_seen_root && engine_enables(engine, &rule->header.modifiers))
        tester->covered[rule->index] |= COVERS_DECLINING;
}

// An example cannot contain a subgraph, and its model must be runnable before any rule is applied.
static bool can_have_example(const Rule *rule) {
    enum { OLDEST_RUNNABLE_OPSET = 7 };
    if (rule->stage != STAGE_UPGRADE) return true;
    int opset = rule->header.modifiers.to - 1;
    const Declaration *root =
        find_operator_declaration(get_root_pattern(rule)->operators.members.items[0], opset);
    if (root)
        EACH_REF (attribute, root->attributes)
            if (attribute->kind == ATTRIBUTE_GRAPH) return false;
    return opset >= OLDEST_RUNNABLE_OPSET;
}

static bool has_subgraph(const Operator *op) {
    EACH (declaration, op->declarations)
        EACH (attribute, declaration->attributes)
            if (attribute.kind == ATTRIBUTE_GRAPH) return true;
    return false;
}

const char *find_missing_example(const Tester *tester, const Rule *rule) {
    if (!can_have_example(rule)) return nullptr;
    Arena *arena = tester->context->arena;
    const char *name = rule->header.name.text;
    unsigned covered = tester->covered[rule->index];
    bool can_be_built = false;
    EACH (op, get_root_pattern(rule)->operators.members) can_be_built |= !has_subgraph(op);
    if (!can_be_built) return nullptr;
    if (!(covered & COVERS_FIRING)) return format(arena, "no example has `expect %s`", name);
    if ((covered & COVERS_DECLINING) || !find_clause(rule->clauses, CLAUSE_WHEN)) return nullptr;
    return format(arena,
                  "no example has `expect not %s`, in one of its modes and with a %s to decline",
                  name, get_root_pattern(rule)->operators.names.items[0].text);
}
