// `qcc explain MODEL [NODE]`. Each function emits the same content as text rows and as JSON.
#include "compiler/driver/report/decision_label.h"
#include "compiler/driver/report/node_history.h"
#include "compiler/driver/report/rule_report.h"
#include "compiler/driver/report/trace.h"
#include "runtime/engine/analysis.h"
#include "runtime/onnx/onnx.h"

#include <inttypes.h>

typedef struct Explainer {
    const Compilation *compilation;
    Context *context;
    Arena *arena;
    Text text;
} Explainer;

static void add_row(Explainer *explainer, const char *heading, const char *content) {
    text_add(&explainer->text, "  %-*s %s\n", LABEL_WIDTH, heading,
             string_escape(explainer->arena, content));
}

// Adds the name of `rule` and the location of `span` to `json`, and returns "name (file:line)".
static const char *describe_rule_location(Explainer *explainer, cJSON *json, const Rule *rule,
                                          Span span) {
    cJSON_AddStringToObject(json, "rule", rule->header.name.text);
    json_add_location(json, span);
    return format(explainer->arena, "%s (%s)", rule->header.name.text,
                  span_format_location(explainer->arena, span));
}

// Quantization specs ------------------------------------------------------------------------------

// Adds [min, max] of `tensor` to `json` as `key`. Returns them as text, as one number if equal.
static const char *describe_value_range(Explainer *explainer, cJSON *json, const char *key,
                                        const Tensor *tensor) {
    Context *context = explainer->context;
    double bounds[] = {
        tensor_read_first(context, tensor_reduce(context, REDUCE_MIN, tensor, WHOLE_TENSOR)),
        tensor_read_first(context, tensor_reduce(context, REDUCE_MAX, tensor, WHOLE_TENSOR))};
    cJSON_AddItemToObject(json, key, cJSON_CreateDoubleArray(bounds, COUNT_OF(bounds)));
    return bounds[0] == bounds[1] ? format(explainer->arena, "%.6g", bounds[0])
                                  : format(explainer->arena, "%.3g to %.3g", bounds[0], bounds[1]);
}

static void add_parameters(Explainer *explainer, Text *row, cJSON *json,
                           const ResolvedQuantSpec *resolved) {
    Grouping grouping = get_resolved_grouping(resolved);
    text_add(row, ", scale %s",
             describe_value_range(explainer, json, "scale", resolved->parameters.scale));
    if (grouping.block) {
        cJSON_AddNumberToObject(json, "block", (double)grouping.block);
        text_add(row, " in blocks of %" PRId64, grouping.block);
    }
    if (grouping.axis != NO_AXIS) {
        cJSON_AddNumberToObject(json, "axis", grouping.axis);
        text_add(row, " along axis %d", grouping.axis);
    }
    text_add(row, ", zero point %s",
             describe_value_range(explainer, json, "zero_point", resolved->parameters.zero_point));
}

static void explain_quant_spec(Explainer *explainer, cJSON *list, const char *direction,
                               size_t slot, const ResolvedQuantSpec *resolved) {
    static const struct {
        const char *builtin, *term; // for the JSON and for the text
    } annotation_names[] = {
        [SPEC_STATIC] = {.builtin = "calibrated", .term = "static"},
        [SPEC_SHARED] = {.builtin = "joined", .term = "shared"},
        [SPEC_DYNAMIC] = {.builtin = "dynamic", .term = "dynamic"},
        [SPEC_WEIGHT] = {.builtin = "rounded", .term = "weight"},
        [SPEC_BIAS] = {.builtin = "accumulated", .term = "bias"},
        [SPEC_FLOAT_CAST] = {.builtin = "converted", .term = "cast"},
    };
    const QuantSpec *spec = resolved->request;
    if (!spec) return;
    const char *type = dtype_get_name(get_resolved_type(resolved));
    cJSON *json = json_append_object(list);
    cJSON_AddNumberToObject(json, direction, (double)slot);
    cJSON_AddStringToObject(json, "value", spec->value->name);
    cJSON_AddStringToObject(json, "verb", annotation_names[spec->kind].builtin);
    cJSON_AddStringToObject(json, "type", type);

    Text row = {.arena = explainer->arena};
    text_add(&row, "'%s': %s, %s", spec->value->name, annotation_names[spec->kind].term, type);
    if (resolved->parameters.scale) add_parameters(explainer, &row, json, resolved);
    if (spec->per_row)
        text_add(&row, ", a scale for each row, zero point %d", spec->row_zero_point);
    if (spec->role) text_add(&row, ", role \"%s\"", spec->role);
    if (spec->optional) text_add(&row, ", only for quantized consumers");
    add_row(explainer, format(explainer->arena, "%s %zu", direction, slot), text_get_string(&row));
}

// Decisions ---------------------------------------------------------------------------------------

static void explain_match_failures(Explainer *explainer, cJSON *json, MatchFailures failures) {
    cJSON *list = cJSON_AddArrayToObject(json, "declined");
    EACH_REF (failure, failures) {
        cJSON *entry = json_append_object(list);
        const char *location =
                       describe_rule_location(explainer, entry, failure->rule, failure->span),
                   *reason = format_match_failure(explainer->arena, failure);
        cJSON_AddStringToObject(entry, "reason", reason);
        cJSON_AddStringToObject(entry, "clause", span_format_text(explainer->arena, failure->span));
        add_row(explainer, "declined", format(explainer->arena, "%s: %s", location, reason));
    }
}

// The facts that the rules have read about the node's tensors.
static void explain_facts(Explainer *explainer, cJSON *json, const Decision *decision) {
    Engine *engine = explainer->compilation->engine;
    cJSON *list = cJSON_AddArrayToObject(json, "facts");
    EACH (value, decision->operands)
        EACH (analysis, engine->rules->analyses) {
            const char *fact =
                value->constant ? nullptr : analysis_describe_fact(engine, analysis, value);
            if (!fact) continue;
            cJSON *entry = json_append_object(list);
            cJSON_AddStringToObject(entry, "analysis", analysis->header.name.text);
            cJSON_AddStringToObject(entry, "value", value->name);
            cJSON_AddStringToObject(entry, "fact", fact);
            add_row(explainer, analysis->header.name.text,
                    format(explainer->arena, "'%s': %s", value->name, fact));
        }
}

static bool is_original_node(const NodeHistory *history, const Node *node) {
    return node->origins.items[0] == history->origin && string_equal(node->op, history->origin->op);
}

static void explain_decision(Explainer *explainer, cJSON *json, const NodeHistory *history,
                             const Decision *decision) {
    static const char *const status_names[] = {
        [QUANT_STATUS_QUANTIZED] = "quantized",   [QUANT_STATUS_NO_RULE] = "no rule",
        [QUANT_STATUS_EXCLUDED] = "excluded",     [QUANT_STATUS_KEPT_FLOAT] = "kept",
        [QUANT_STATUS_MATCH_FAILED] = "declined", [QUANT_STATUS_UNPROFITABLE] = "unpaid",
        [QUANT_STATUS_PREQUANTIZED] = "given"};
    const Node *node = decision->node;
    const Rule *rule = decision->rule;
    bool is_quantized = decision->status == QUANT_STATUS_QUANTIZED;
    cJSON_AddStringToObject(json, "op", node->op);
    cJSON_AddStringToObject(json, "verdict", status_names[decision->status]);
    const char *location =
        rule ? describe_rule_location(explainer, json, rule, rule->header.name.span) : nullptr;

    Text row = {.arena = explainer->arena};
    if (!is_original_node(history, node))
        text_add(&row, "as %s: ", format_node_label(explainer->arena, node));
    DecisionLabel label = label_decision(explainer->compilation, decision);
    if (is_quantized) {
        text_add(&row, "by %s%s%s", location, *label.reason ? ": " : "", label.reason);
    } else {
        cJSON_AddStringToObject(json, "reason", decision->reason);
        text_add(&row, "%s", label.reason);
        if (rule && decision->status != QUANT_STATUS_MATCH_FAILED)
            text_add(&row, "; %s by %s",
                     decision->status == QUANT_STATUS_KEPT_FLOAT ? "kept" : "matched", location);
    }
    add_row(explainer, label.text, text_get_string(&row));

    cJSON *specs = cJSON_AddArrayToObject(json, "grants");
    for (size_t slot = 0; is_quantized && slot < node->input_count; slot++)
        explain_quant_spec(explainer, specs, "input", slot, &decision->inputs[slot]);
    for (size_t slot = 0; is_quantized && slot < node->output_count; slot++)
        explain_quant_spec(explainer, specs, "output", slot, &decision->outputs[slot]);
    explain_facts(explainer, json, decision);
    explain_match_failures(explainer, json, decision->failures);
}

// Nodes -------------------------------------------------------------------------------------------

static void explain_rewrites(Explainer *explainer, cJSON *list, const NodeHistory *history,
                             bool after_quantize) {
    EACH (rule, history->rewrites) {
        if ((rule->stage > STAGE_QUANTIZE) != after_quantize) continue;
        cJSON *json = json_append_object(list);
        cJSON_AddStringToObject(json, "stage", get_stage_name(rule->stage));
        const char *location =
            describe_rule_location(explainer, json, rule, rule->header.name.span);
        add_row(explainer, get_stage_name(rule->stage),
                format(explainer->arena, "by %s", location));
    }
}

// Says why a node that no rule replaced is not in the result.
static const char *describe_dead_node(Arena *arena, const NodeHistory *history) {
    const NodeHistory *consumer = find_replaced_consumer(history);
    if (!consumer) return "no graph output depends on it";
    const char *cause =
        consumer->rewrites.count
            ? format(arena, "rewritten by %s", LAST(consumer->rewrites)->header.name.text)
        : consumer->folded ? "folded"
                           : "merged with a duplicate";
    return format(arena, "it has no consumers left, since %s '%s' was %s", consumer->origin->op,
                  consumer->origin->name, cause);
}

static void explain_results(Explainer *explainer, cJSON *json, const NodeHistory *history) {
    Text row = {.arena = explainer->arena};
    cJSON *list = cJSON_AddArrayToObject(json, "became");
    EACH (node, history->results) {
        cJSON_AddItemToArray(list, cJSON_CreateString(node->op));
        text_add(&row, "%s%s", row.length ? ", " : "", node->op);
    }
    cJSON_AddBoolToObject(json, "folded", history->folded);
    if (row.length) {
        bool is_unchanged = string_equal(text_get_string(&row), history->origin->op);
        if (!is_unchanged)
            add_row(explainer, "became", text_get_string(&row));
        else if (!history->rewrites.count && !history->decisions.count)
            add_row(explainer, "unchanged", "no rule rewrote it");
    } else if (history->merged_into) {
        cJSON_AddStringToObject(json, "merged_into", history->merged_into);
        add_row(explainer, "merged",
                format(explainer->arena, "into '%s', which computes the same value",
                       history->merged_into));
    } else if (history->folded || history->is_constant) {
        add_row(explainer, "became", "a constant");
    } else if (history->rewrites.count) {
        add_row(explainer, "became", "nothing");
    } else {
        const char *reason = describe_dead_node(explainer->arena, history);
        cJSON_AddStringToObject(json, "removed", reason);
        add_row(explainer, "became", format(explainer->arena, "nothing: %s", reason));
    }
}

static void explain_node_history(Explainer *explainer, cJSON *json, const NodeHistory *history) {
    const Origin *origin = history->origin;
    cJSON_AddStringToObject(json, "name", origin->name);
    cJSON_AddStringToObject(json, "op", origin->op);
    text_add(&explainer->text, "%s '%s'\n", string_escape(explainer->arena, origin->op),
             string_escape(explainer->arena, origin->name));

    cJSON *rewrites = cJSON_AddArrayToObject(json, "rewrites"),
          *decisions = cJSON_AddArrayToObject(json, "decisions");
    explain_rewrites(explainer, rewrites, history, false);
    // The decision for the original node precedes those for the nodes that rules derived from it.
    for (int is_original = 1; is_original >= 0; is_original--)
        EACH (decision, history->decisions)
            if (is_original_node(history, decision->node) == is_original)
                explain_decision(explainer, json_append_object(decisions), history, decision);
    explain_rewrites(explainer, rewrites, history, true);
    explain_results(explainer, json, history);
}

static void explain_nodes(Driver *driver, Text *text, const Compilation *compilation,
                          const NodeHistories *histories, const char *glob) {
    Explainer explainer = {.compilation = compilation,
                           .context = driver->context,
                           .arena = text->arena,
                           .text = *text};
    cJSON *nodes = cJSON_AddArrayToObject(driver->json, "nodes");
    EACH (history, histories->all)
        if (!glob || origin_is_selected(glob, history->origin))
            explain_node_history(&explainer, json_append_object(nodes), history);
    *text = explainer.text;
}

static bool selects_any_node(const NodeHistories *histories, const char *glob) {
    EACH (history, histories->all)
        if (origin_is_selected(glob, history->origin)) return true;
    return false;
}

bool run_explain(Driver *driver) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    Job *job = &command_line->job;
    const char *glob = command_line->operands.count > 1 ? command_line->operands.items[1] : nullptr;
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, command_line->operands.items[0]) : nullptr;
    if (!model) return false;

    NodeHistories histories;
    Compilation compilation;
    bool explains_rules = command_line->explained_rules.count;
    job->observer = node_histories_begin(&histories, model);
    if ((explains_rules && !watch_explained_rules(driver, rules, model)) ||
        !install_tracer(driver) || !complete_job(driver, rules, model) ||
        !pipeline_run(&compilation, get_model_goal(&job->configuration), rules, model, *job))
        return false;
    node_histories_finish(&histories, &compilation);
    if (glob && !selects_any_node(&histories, glob))
        return fail_usage(context, "'%s' matches no node", glob);

    Text text = {.arena = context->arena};
    cJSON_AddStringToObject(driver->json, "mode", job->configuration.mode);
    cJSON_AddStringToObject(driver->json, "target", job->configuration.target);
    if (explains_rules)
        explain_rules(driver, &text, &compilation, glob);
    else
        explain_nodes(driver, &text, &compilation, &histories, glob);
    print_notes(driver);
    if (!command_line->json) fputs(text_get_string(&text), driver->out);
    return true;
}
