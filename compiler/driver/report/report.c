#include "compiler/driver/report/report.h"

#include "compiler/driver/report/decision_label.h"
#include "runtime/execute/legalize.h"
#include "runtime/support/output.h"

static const unsigned char html_template[] = {
#include "report.html.inc"
    0};
static const char data_placeholder[] = "{\"data\": \"goes here\"}";

// Layers ------------------------------------------------------------------------------------------

static void add_range(cJSON *json, const char *key, double low, double high) {
    cJSON_AddItemToObject(json, key, cJSON_CreateDoubleArray((double[]){low, high}, 2));
}

static void describe_distribution(cJSON *json, const LayerHistogram *distribution) {
    add_range(json, "range", distribution->low, distribution->high);
    cJSON_AddNumberToObject(json, "clipped", (double)distribution->clipped);
    cJSON *counts = cJSON_AddArrayToObject(json, "counts");
    for (size_t bin = 0; bin < LAYER_BINS; bin++)
        cJSON_AddItemToArray(counts, cJSON_CreateNumber((double)distribution->counts[bin]));
}

void describe_layers(cJSON *json, LayerScores layers) {
    cJSON *list = cJSON_AddArrayToObject(json, "layers");
    EACH_REF (layer, layers) {
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "name", layer->score.name);
        cJSON_AddStringToObject(entry, "op", layer->op);
        cJSON_AddNumberToObject(entry, "sqnr", score_get_sqnr(&layer->score));
        cJSON_AddNumberToObject(entry, "sqnr_before", error_to_decibels(layer->error_before));
        if (layer->qparams.type) {
            cJSON_AddStringToObject(entry, "type", dtype_get_name(layer->qparams.type));
            add_range(entry, "range", get_representable_min(layer->qparams),
                      get_representable_max(layer->qparams));
        }
        if (layer->distribution)
            describe_distribution(cJSON_AddObjectToObject(entry, "histogram"), layer->distribution);
    }
}

// The reference is the prepared model, in which channels are scaled as they are in the result.
bool report_measure_layers(Driver *driver, const Compilation *compilation) {
    const Accuracy *accuracy = &compilation->accuracy;
    if (!driver->command_line.report || !accuracy->samples) return true;
    const Model *result = legalize_copy(compilation->engine, compilation->engine->model);
    LayerOptions options = {.clamping_operators =
                                get_list_option(compilation->engine, OPTION_CLAMPING_OPERATORS),
                            .segmentation = get_segmentation(compilation->engine),
                            .distributions = REPORT_DISTRIBUTIONS};
    LayerScores layers;
    if (!result ||
        !layers_compare(accuracy->prepared_model, result, accuracy->samples, options, &layers))
        return false;
    describe_layers(driver->json, layers);
    return true;
}

// Nodes -------------------------------------------------------------------------------------------

static void describe_node(Arena *arena, cJSON *json, const Compilation *compilation,
                          const Decision *decision) {
    // The values of "category", which are CSS classes in the page.
    static const char *const kind_names[] = {[LABEL_QUANTIZED_COMPUTE] = "quantized",
                                             [LABEL_FLOAT_COMPUTE] = "quantized",
                                             [LABEL_PREQUANTIZED] = "given",
                                             [LABEL_WEIGHT_ONLY] = "stored",
                                             [LABEL_FLOAT] = "float"};
    DecisionLabel label = label_decision(compilation, decision);
    const Node *node = decision->node;
    // If the node's output is quantized, a DequantizeLinear now produces the original value.
    const QuantSpec *spec =
        decision->outputs && node->output_count ? decision->outputs->request : nullptr;
    const Value *output = spec ? spec->value : node_get_output(node, 0);
    const Rule *rule = decision->rule;
    cJSON_AddStringToObject(json, "op", node_get_op_type(node));
    cJSON *names = cJSON_AddArrayToObject(json, "names");
    EACH (origin, node->origins) cJSON_AddItemToArray(names, cJSON_CreateString(origin->name));
    if (output) cJSON_AddStringToObject(json, "value", output->name);
    cJSON_AddStringToObject(json, "category", kind_names[label.kind]);
    cJSON_AddStringToObject(json, "label", label.text);
    if (*label.reason) cJSON_AddStringToObject(json, "reason", label.reason);
    if (rule && decision->status != QUANT_STATUS_MATCH_FAILED) {
        cJSON_AddStringToObject(json, "rule", rule->header.name.text);
        cJSON_AddStringToObject(json, "location",
                                span_format_location(arena, rule->header.name.span));
    }
    if (label.is_fallback) cJSON_AddTrueToObject(json, "raised");
}

static void describe_nodes(Arena *arena, cJSON *json, const Compilation *compilation) {
    cJSON *list = cJSON_AddArrayToObject(json, "nodes");
    EACH_REF (decision, compilation->decisions)
        if (is_reportable_decision(decision))
            describe_node(arena, json_append_object(list), compilation, decision);
}

// The page ----------------------------------------------------------------------------------------

// Escapes each "<", so that no name in `json` can close the enclosing script element.
static void append_escaped_json(Text *text, const char *json) {
    while (*json) {
        int length = (int)strcspn(json, "<");
        text_add(text, "%.*s%s", length, json, json[length] ? "\\u003c" : "");
        json += length + (json[length] != 0);
    }
}

bool report_write(Driver *driver, const Compilation *compilation) {
    if (!driver->command_line.report) return true;
    Context *context = driver->context;
    Arena *arena = context->arena;
    cJSON *data = cJSON_Duplicate(driver->json, true);
    arena_defer(arena, json_delete, data);
    if (compilation) describe_nodes(arena, data, compilation);
    cJSON *remarks = cJSON_AddArrayToObject(data, "remarks");
    EACH (warning, context->warnings) cJSON_AddItemToArray(remarks, cJSON_CreateString(warning));
    EACH (note_text, context->notes) cJSON_AddItemToArray(remarks, cJSON_CreateString(note_text));

    const char *json = json_serialize(arena, data, false);
    const char *start = (const char *)html_template, *placeholder = strstr(start, data_placeholder);
    Text text = {.arena = arena};
    text_add(&text, "%.*s", (int)(placeholder - start), start);
    append_escaped_json(&text, json);
    text_add(&text, "%s", placeholder + strlen(data_placeholder));
    return output_write_file(context, driver->command_line.report, text_get_string(&text),
                             text.length);
}
