// The summary of a run, as text and as JSON.
#include "compiler/driver/driver.h"
#include "compiler/driver/report/decision_label.h"
#include "compiler/driver/report/float_weights.h"
#include "runtime/passes/task_metric/task_metric.h"

#include <inttypes.h>

enum { MAX_OPERATORS_SHOWN = 8 };

// The groups of nodes in the JSON output.
typedef enum NodeCategory {
    CATEGORY_QUANTIZED,
    CATEGORY_PREQUANTIZED,
    CATEGORY_WEIGHT_ONLY,
    CATEGORY_FLOAT,
    CATEGORY_NO_RULE
} NodeCategory;
static const char *const category_keys[] = {"quantized", "given", "stored", "float", "float"};

// The nodes of one group are listed together.
typedef struct NodeGroup {
    int rank; // groups are sorted by this
    const char *name, *reason;
    bool lists_every_operator;
} NodeGroup;
typedef NodeGroup GroupFunction(const Compilation *compilation, const Decision *decision);

// The number of nodes that have the same operator and group.
typedef struct OperatorCount {
    const char *op;
    NodeGroup group;
    size_t count, insertion_index;
} OperatorCount;
typedef Vec(OperatorCount *) OperatorCounts;

static int compare_operator_counts(const void *left, const void *right) {
    const OperatorCount *a = *(OperatorCount *const *)left, *b = *(OperatorCount *const *)right;
    if (a->group.rank != b->group.rank) return a->group.rank < b->group.rank ? -1 : 1;
    if (a->count != b->count) return a->count > b->count ? -1 : 1;
    return a->insertion_index < b->insertion_index ? -1 : 1;
}

static NodeCategory categorize_decision(const Decision *decision) {
    if (decision->status == QUANT_STATUS_QUANTIZED)
        return decision_is_weight_only(decision) ? CATEGORY_WEIGHT_ONLY : CATEGORY_QUANTIZED;
    if (decision->status == QUANT_STATUS_PREQUANTIZED) return CATEGORY_PREQUANTIZED;
    return decision->status == QUANT_STATUS_NO_RULE ? CATEGORY_NO_RULE : CATEGORY_FLOAT;
}

static NodeGroup get_json_group(const Compilation *, const Decision *decision) {
    NodeCategory category = categorize_decision(decision);
    return (NodeGroup){.rank = (int)category,
                       .name = category_keys[category],
                       .reason = category == CATEGORY_QUANTIZED ? "" : decision->reason};
}

// Among the nodes with one label, the fallbacks come first and those without a rule last.
static NodeGroup get_text_group(const Compilation *compilation, const Decision *decision) {
    enum { ORDER_FALLBACK, ORDER_OTHER, ORDER_NO_RULE, ORDER_COUNT };
    DecisionLabel label = label_decision(compilation, decision);
    int order = label.is_fallback                          ? ORDER_FALLBACK
                : decision->status == QUANT_STATUS_NO_RULE ? ORDER_NO_RULE
                                                           : ORDER_OTHER;
    return (NodeGroup){.rank = (int)label.kind * ORDER_COUNT + order,
                       .name = label.text,
                       .reason = label.reason,
                       .lists_every_operator = !*label.reason};
}

// False for internal operators, and for constants, shape arithmetic and nodes that a rule added, if
// they are not quantized.
bool is_reportable_decision(const Decision *decision) {
    const Node *node = decision->node;
    const Value *output = node_get_output(node, 0);
    if (op_is_internal(node->op)) return false;
    return decision->status == QUANT_STATUS_QUANTIZED ||
           (node->input_count && !node->has_borrowed_origins &&
            (!output || !output->type.element || dtype_is_float(output->type.element)));
}

static OperatorCounts count_operators(const Compilation *compilation, GroupFunction *get_group) {
    Arena *arena = compilation->engine->context->arena;
    OperatorCounts counts = {};
    Map by_key = {};
    Text key = {.arena = arena};
    EACH_REF (decision, compilation->decisions) {
        if (!is_reportable_decision(decision)) continue;
        NodeGroup group = get_group(compilation, decision);
        key.length = 0;
        text_add(&key, "%d %s %s\n%s", group.rank, group.name, decision->node->op, group.reason);
        OperatorCount *found = map_get(&by_key, text_get_string(&key));
        if (!found) {
            found = BOX(arena, OperatorCount, .op = node_get_op_type(decision->node),
                        .group = group, .insertion_index = counts.count);
            PUSH(arena, counts, found);
            map_put(arena, &by_key, text_get_string(&key), found);
        }
        found->count++;
    }
    SORT(counts, compare_operator_counts);
    return counts;
}

// Text --------------------------------------------------------------------------------------------

const char *format_size(Arena *arena, uint64_t bytes) {
    double size = (double)bytes;
    return size >= 1e9   ? format(arena, "%.2f GB", size / 1e9)
           : size >= 1e6 ? format(arena, "%.1f MB", size / 1e6)
                         : format(arena, "%.1f kB", size / 1e3);
}

const char *format_size_change(Arena *arena, ModelFiles files) {
    return format(arena, "%s -> %s (%.0f%%)", format_size(arena, files.size_before),
                  format_size(arena, files.size_after),
                  100 * (double)files.size_after / (double)files.size_before);
}

const char *format_port(Arena *arena, const Port *port) {
    return format(arena, "'%s' is %s, with scale %.9g and zero point %g", port->name,
                  dtype_get_name(port->type), port->scale, port->zero_point);
}

void add_summary_row(Text *summary, const char *heading, const char *text) {
    text_add(summary, "  %-*s %s\n", LABEL_WIDTH, heading, string_escape(summary->arena, text));
}

// Returns text like "3 Conv, 2 MatMul: the reason" for the entries of `counts` in `group`, and sets
// their `count` to 0.
static const char *consume_group_counts(Arena *arena, OperatorCounts counts, NodeGroup group) {
    Text text = {.arena = arena};
    size_t shown_count = 0, omitted_count = 0;
    EACH (entry, counts) {
        if (entry->group.rank != group.rank || !string_equal(entry->group.name, group.name) ||
            !string_equal(entry->group.reason, group.reason))
            continue;
        if (shown_count++ < MAX_OPERATORS_SHOWN || group.lists_every_operator)
            text_add(&text, "%s%zu %s", text.length ? ", " : "", entry->count, entry->op);
        else
            omitted_count += entry->count;
        entry->count = 0;
    }
    if (omitted_count) text_add(&text, " and %zu more", omitted_count);
    if (*group.reason) text_add(&text, ": %s", group.reason);
    return text_get_string(&text);
}

static void add_decisions(Text *summary, const Compilation *compilation) {
    OperatorCounts counts = count_operators(compilation, get_text_group);
    if (!counts.count || string_equal(counts.items[0]->group.name, "float"))
        add_summary_row(summary, "quantized", "nothing");
    const char *previous = "";
    EACH (entry, counts) {
        if (!entry->count) continue;
        const char *heading = entry->group.name;
        add_summary_row(summary, string_equal(heading, previous) ? "" : heading,
                        consume_group_counts(summary->arena, counts, entry->group));
        previous = heading;
    }
}

static double get_bits_per_weight(const WeightCoverage *coverage) {
    return 8 * (double)coverage->block_weight_bytes / (double)coverage->block_weight_count;
}

// Returns the number of nodes with the format of `setting` if it is the first with it, or else 0.
static size_t count_nodes_in_format(NodeSettings formats, const NodeSetting *setting) {
    size_t count = 0;
    EACH_REF (other, formats) {
        if (other->choice != setting->choice) continue;
        if (other < setting) return 0;
        count++;
    }
    return count;
}

static void add_bits_per_weight(Text *summary, const Compilation *compilation) {
    if (!compilation->weight_coverage.block_weight_count) return;
    add_summary_row(summary, "bits",
                    format(summary->arena, "%.2f per weight, with scales and zero points",
                           get_bits_per_weight(&compilation->weight_coverage)));
    EACH_REF (setting, compilation->weight_formats) {
        size_t count = count_nodes_in_format(compilation->weight_formats, setting);
        if (count)
            add_summary_row(summary, "",
                            format(summary->arena, "%zu node%s in the format %s", count,
                                   get_plural_suffix(count), setting->choice));
    }
}

static void add_accuracy(Text *summary, const Accuracy *accuracy) {
    enum { MAX_SCORES_SHOWN = 4 };
    Arena *arena = summary->arena;
    if (!accuracy->samples) {
        add_summary_row(summary, "accuracy",
                        "not measured; pass validation samples with --eval PATH");
        return;
    }
    const Comparison *comparison = &accuracy->evaluation.comparison;
    size_t count = samples_get_count(accuracy->samples);
    Text text = {.arena = arena};
    text_add(&text, "%s", format_accuracy(arena, &accuracy->evaluation));
    const char *sample_kind = samples_are_random(accuracy->samples) ? "random"
                              : accuracy->is_validated              ? "validation"
                                                                    : "calibration";
    bool is_validated = accuracy->is_validated && !samples_are_random(accuracy->samples);
    text_add(&text, " on %zu %s sample%s%s", count, sample_kind, get_plural_suffix(count),
             is_validated ? "" : ": not validated");
    if (accuracy->fallbacks.count)
        text_add(&text, "; %zu layer%s fell back to meet %s", accuracy->fallbacks.count,
                 get_plural_suffix(accuracy->fallbacks.count), accuracy->goal);
    add_summary_row(summary, "accuracy", text_get_string(&text));
    size_t shown_count = 0, cache_count = 0;
    EACH_REF (score, comparison->scores) {
        if (score->role == SCORE_CACHE)
            cache_count++;
        else if (shown_count++ < MAX_SCORES_SHOWN || score == accuracy->evaluation.worst)
            add_summary_row(summary, "", format_score(arena, score));
    }
    if (cache_count)
        add_summary_row(summary, "",
                        format(arena, "%zu cache output%s: not evaluated", cache_count,
                               get_plural_suffix(cache_count)));
    Strings speeds = format_speed(arena, accuracy->speed);
    for (size_t i = 0; i < speeds.count; i++)
        add_summary_row(summary, i ? "" : "speed", speeds.items[i]);
}

static const char *format_requirements(Arena *arena, const Model *model, RuntimeVersion runtime) {
    Text text = {.arena = arena};
    if (runtime.release) text_add(&text, "ONNX Runtime %s or later", runtime.release);
    if (runtime.cause) text_add(&text, ", for %s", runtime.cause);
    const char *separator = runtime.release ? "; " : "";
    EACH (opset, model->opsets) {
        text_add(&text, "%s%s %d", separator, *opset.domain ? opset.domain : "opset",
                 opset.version);
        separator = ", ";
    }
    return text_get_string(&text);
}

static void add_summary(Text *summary, const Compilation *compilation, ModelFiles files,
                        bool dry_run) {
    const Context *context = compilation->engine->context;
    Arena *arena = summary->arena;
    const Configuration *configuration = &compilation->job.configuration;
    text_add(summary, "%s -> %s (%s, for %s%s)\n", string_escape(arena, files.input),
             string_escape(arena, files.output), configuration->mode, configuration->target,
             dry_run ? "; not written" : "");
    add_summary_row(summary, "size", format_size_change(arena, files));
    if (files.data_path)
        add_summary_row(summary, "weights",
                        format(arena, "in %s, which must stay beside the model", files.data_path));
    add_decisions(summary, compilation);
    add_bits_per_weight(summary, compilation);
    add_float_weights(summary, &compilation->weight_coverage);
    add_summary_row(summary, "needs",
                    format_requirements(arena, compilation->engine->model, files.runtime));
    EACH_REF (port, compilation->ports)
        add_summary_row(summary, port->is_input ? "input" : "output", format_port(arena, port));
    uint64_t sample_count = compilation->provenance.sample_count;
    if (sample_count)
        add_summary_row(summary, "samples",
                        format(arena, "%" PRIu64 " calibration sample%s", sample_count,
                               get_plural_suffix(sample_count)));
    EACH (note_text, context->notes) add_summary_row(summary, "note", note_text);
    if (get_graph_metric(&compilation->job))
        add_summary_row(summary, "metric", format_task_metric(arena, compilation->job.metric));
    add_accuracy(summary, &compilation->accuracy);
}

// JSON --------------------------------------------------------------------------------------------

void describe_model_files(cJSON *json, ModelFiles files) {
    cJSON_AddStringToObject(json, "input", files.input);
    if (files.output) cJSON_AddStringToObject(json, "output", files.output);
    if (files.data_path) cJSON_AddStringToObject(json, "data", files.data_path);
    cJSON_AddNumberToObject(json, "size_before", (double)files.size_before);
    cJSON_AddNumberToObject(json, "size_after", (double)files.size_after);
}

void describe_rule_firings(cJSON *json, const Engine *engine) {
    cJSON *fired = cJSON_AddObjectToObject(json, "rules");
    EACH (rule, engine->rules->rules)
        if (engine->fired[rule->index])
            cJSON_AddNumberToObject(fired, rule->header.name.text,
                                    (double)engine->fired[rule->index]);
}

static void describe_ports(cJSON *list, Ports ports) {
    EACH (port, ports) {
        cJSON *json = json_append_object(list);
        cJSON_AddStringToObject(json, port.is_input ? "input" : "output", port.name);
        cJSON_AddStringToObject(json, "type", dtype_get_name(port.type));
        cJSON_AddNumberToObject(json, "scale", port.scale);
        cJSON_AddNumberToObject(json, "zero_point", port.zero_point);
    }
}

static void describe_bits_per_weight(cJSON *json, const Compilation *compilation) {
    if (!compilation->weight_coverage.block_weight_count) return;
    cJSON_AddNumberToObject(json, "bits_per_weight",
                            get_bits_per_weight(&compilation->weight_coverage));
    cJSON *formats = compilation->weight_formats.count
                         ? cJSON_AddObjectToObject(json, "weight_formats")
                         : nullptr;
    EACH_REF (setting, compilation->weight_formats) {
        size_t count = count_nodes_in_format(compilation->weight_formats, setting);
        if (count) cJSON_AddNumberToObject(formats, setting->choice, (double)count);
    }
}

static void describe_run(cJSON *json, const Compilation *compilation, ModelFiles files) {
    describe_model_files(json, files);
    cJSON_AddStringToObject(json, "mode", compilation->job.configuration.mode);
    cJSON_AddStringToObject(json, "target", compilation->job.configuration.target);
    cJSON_AddNumberToObject(json, "samples", (double)compilation->provenance.sample_count);

    cJSON *opsets = cJSON_AddObjectToObject(json, "opsets");
    EACH (opset, compilation->engine->model->opsets)
        cJSON_AddNumberToObject(opsets, opset.domain, opset.version);
    if (files.runtime.release)
        cJSON_AddStringToObject(json, "min_onnxruntime", files.runtime.release);
    cJSON *quantized = cJSON_AddObjectToObject(json, "quantized");
    for (NodeCategory category = CATEGORY_PREQUANTIZED; category <= CATEGORY_FLOAT; category++)
        cJSON_AddArrayToObject(json, category_keys[category]);
    OperatorCounts counts = count_operators(compilation, get_json_group);
    EACH (entry, counts) {
        if (entry->group.rank == CATEGORY_QUANTIZED) {
            cJSON_AddNumberToObject(quantized, entry->op, (double)entry->count);
            continue;
        }
        cJSON *group = cJSON_CreateObject();
        cJSON_AddStringToObject(group, "op", entry->op);
        cJSON_AddNumberToObject(group, "count", (double)entry->count);
        cJSON_AddStringToObject(group, "reason", entry->group.reason);
        cJSON_AddItemToArray(cJSON_GetObjectItem(json, entry->group.name), group);
    }
    describe_float_weights(compilation->engine->context->arena, json,
                           &compilation->weight_coverage);
    describe_bits_per_weight(json, compilation);
    if (compilation->ports.count)
        describe_ports(cJSON_AddArrayToObject(json, "codes"), compilation->ports);
    if (compilation->accuracy.samples)
        describe_accuracy(compilation->engine->context->arena, json, &compilation->accuracy);
    if (get_graph_metric(&compilation->job)) describe_task_metric(json, compilation->job.metric);
    describe_rule_firings(json, compilation->engine);
}

void write_summary(Driver *driver, const Compilation *compilation, ModelFiles files) {
    Context *context = driver->context;
    describe_run(driver->json, compilation, files);
    progress_clear(context);
    Text summary = {.arena = context->arena};
    add_summary(&summary, compilation, files, driver->command_line.dry_run);
    if (!driver->command_line.quiet) fputs(text_get_string(&summary), driver->err);
}
