#include "runtime/passes/check/target_check.h"

#include "runtime/engine/match.h"
#include "runtime/onnx/onnx.h"
#include "runtime/support/globs.h"

typedef struct TargetChecker {
    Engine *engine;
    Arena *arena;
    Findings findings;
    Map findings_by_key;
} TargetChecker;

const char *target_get_default_mode(const Rules *rules, Model *model, Configuration configuration) {
    Engine *engine = engine_new_without_mode(rules, model, configuration);
    Datum mode = engine ? get_option(engine, OPTION_DEFAULT_MODE) : NONE;
    if (model->context->status != STATUS_OK) return nullptr;
    return mode.kind == DATUM_STRING ? mode.string : "dynamic";
}

int target_get_max_opset(Engine *engine) {
    return (int)get_number_option(engine, OPTION_MAX_OPSET, 0);
}

// `node` may be nullptr.
static void add_finding(TargetChecker *checker, Finding finding, Node *node) {
    Arena *arena = checker->arena;
    const char *key = format(arena, "%s\n%s", node ? node->op : "", finding.text);
    Finding *existing = map_get(&checker->findings_by_key, key);
    if (!existing) {
        finding.text = string_escape(arena, finding.text);
        map_put(arena, &checker->findings_by_key, key,
                existing = arena_copy(arena, &finding, sizeof finding));
        PUSH(arena, checker->findings, existing);
    }
    if (node) PUSH(arena, existing->nodes, node);
}

static bool has_fixed_shape(const Value *input) {
    bool is_fixed = input->type.rank == 0 || input->dims;
    for (int axis = 0; is_fixed && axis < input->type.rank; axis++)
        is_fixed = input->dims[axis] >= 0;
    return is_fixed;
}

static void check_model(TargetChecker *checker) {
    Engine *engine = checker->engine;
    int opset = model_get_opset(engine->model, ""), limit = target_get_max_opset(engine);
    if (limit && opset > limit)
        add_finding(
            checker,
            (Finding){.is_error = true,
                      .text = format(checker->arena,
                                     "the model is at opset %d, and the target's --max-opset is %d",
                                     opset, limit),
                      .is_certain =
                          configuration_has_flag(&engine->configuration, OPTION_MAX_OPSET)},
            nullptr);
    if (!get_bool_option(engine, OPTION_FIXED_SHAPES)) return;
    EACH (input, engine->model->graph->inputs)
        if (!input->constant && !has_fixed_shape(input))
            add_finding(checker,
                        (Finding){.is_error = true,
                                  .text = format(checker->arena,
                                                 "input '%s' needs a fixed shape; pass --shape",
                                                 input->name),
                                  .is_certain = true},
                        nullptr);
}

static void check_operators(TargetChecker *checker, Nodes nodes) {
    Engine *engine = checker->engine;
    Strings domains = get_list_option(engine, OPTION_DOMAINS),
            missing = get_list_option(engine, OPTION_MISSING_OPERATORS);
    bool has_domains = engine->rules->known_options[OPTION_DOMAINS];
    EACH (node, nodes) {
        if (has_domains && *node->domain && !matches_any_glob(domains, node->domain) &&
            !onnx_calls_function(engine->model, node))
            add_finding(
                checker,
                (Finding){.is_error = true, .text = "the target does not support its domain"},
                node);
        else if (matches_any_glob(missing, node->op))
            add_finding(
                checker,
                (Finding){.is_error = true, .text = "the target does not support this operator"},
                node);
    }
}

static void apply_rules(TargetChecker *checker, Nodes nodes, Stage stage) {
    Engine *engine = checker->engine;
    int opset = model_get_opset(engine->model, "");
    RuleIndex index = build_rule_index(engine, stage, opset);
    EACH (node, nodes) {
        RuleList rules = get_operator_rules(&index, node);
        EACH (rule, rules) {
            Match match;
            if (!match_rule(engine, rule, node, opset, &match, nullptr)) continue;
            engine->fired[rule->index]++;
            add_finding(
                checker,
                (Finding){.is_error = stage == STAGE_FORBID, .text = match.reason, .rule = rule},
                node);
        }
    }
}

Findings target_check_model(Engine *engine) {
    TargetChecker checker = {.engine = engine, .arena = engine->context->arena};
    check_model(&checker);
    return checker.findings;
}

bool target_lint(Engine *engine, Stage last, Findings *findings) {
    TargetChecker checker = {.engine = engine, .arena = engine->context->arena};
    Nodes nodes = model_collect_nodes(engine->model, engine->model->arena);
    check_model(&checker);
    check_operators(&checker, nodes);
    for (Stage stage = STAGE_FORBID; stage <= last; stage++) apply_rules(&checker, nodes, stage);
    *findings = checker.findings;
    return engine->context->status == STATUS_OK;
}

static const char *format_nodes_and_text(Arena *arena, const Finding *finding, size_t max_count) {
    Nodes nodes = finding->nodes;
    if (!nodes.count) return finding->text;
    Text text = {.arena = arena};
    for (size_t i = 0; i < nodes.count && i < max_count; i++)
        text_add(&text, "%s%s", i ? ", " : "", format_node_label(arena, nodes.items[i]));
    if (nodes.count > max_count) text_add(&text, " and %zu more", nodes.count - max_count);
    text_add(&text, ": %s", finding->text);
    return text_get_string(&text);
}

const char *format_finding(Arena *arena, const Finding *finding) {
    return format_nodes_and_text(arena, finding, 1);
}

const char *format_finding_in_detail(Arena *arena, const Finding *finding) {
    return format_nodes_and_text(arena, finding, 5);
}
