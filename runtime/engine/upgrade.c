// Upgrades the opset one version at a time. At each step, a node is unchanged if it has the same
// declaration in both versions; otherwise an `upgrade` rule rewrites it.
#include "runtime/engine/inference.h"
#include "runtime/engine/rewrite.h"

bool is_changed_by_upgrade(Engine *engine, const char *op, int from, int to) {
    if (strchr(op, '.')) return false;
    const Operator *declared_op = map_get(&engine->rules->operators, op);
    const Declaration *before =
        declared_op ? find_operator_declaration(declared_op, from) : nullptr;
    const Declaration *after = declared_op ? find_operator_declaration(declared_op, to) : nullptr;
    return before != after ||
           (!before && !get_bool_option(engine, OPTION_UPGRADE_KEEPS_UNDECLARED));
}

// Returns nullptr on success, or the reason why no rule applies.
static const char *upgrade_node(Engine *engine, const RuleIndex *index, Node *node, int opset) {
    MatchFailure nearest = {};
    Nodes inserted = {};
    RuleList rules = get_operator_rules(index, node);
    EACH (rule, rules) {
        Match match;
        if (!match_rule(engine, rule, node, opset, &match, &nearest)) continue;
        if (commit_match(&match, &inserted)) return nullptr;
        ensure_no_rule_error(&match.eval);
        nearest = (MatchFailure){.rule = rule, .reason = match.eval.failure.message};
    }
    Arena *arena = engine->context->arena;
    return format(
        arena, "%s cannot be upgraded to opset %d: %s", format_node_label(arena, node), opset,
        nearest.rule ? format_match_failure(arena, &nearest) : "there is no `upgrade` rule for it");
}

static const char *upgrade_one_version(Engine *engine, int opset) {
    RuleIndex index = build_rule_index(engine, STAGE_UPGRADE, opset);
    Nodes nodes = model_collect_nodes(engine->model, engine->model->arena);
    EACH (node, nodes) {
        if (!node->graph || !is_changed_by_upgrade(engine, node->op, opset - 1, opset)) continue;
        const char *failure_reason = upgrade_node(engine, &index, node, opset);
        if (failure_reason) return failure_reason;
    }
    model_set_opset(engine->model, "", opset);
    return nullptr;
}

bool upgrade_model(Engine *engine, int opset, const char **failure_reason) {
    Model *original = engine->model;
    int from = model_get_opset(original, "");
    *failure_reason = nullptr;
    if (from == 0 || from >= opset) return true;

    engine->model = model_snapshot(original);
    for (int step = from + 1; step <= opset && !*failure_reason; step++)
        *failure_reason = upgrade_one_version(engine, step);
    if (engine->context->status != STATUS_OK) return false;
    if (*failure_reason) {
        arena_free(engine->model->arena);
        engine->model = original;
        EACH (rule, engine->rules->rules)
            if (rule->stage == STAGE_UPGRADE) engine->fired[rule->index] = 0;
    }
    engine_end_stage(engine, STAGE_UPGRADE);
    return infer_model(engine);
}
