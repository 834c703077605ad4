// Instruments the copy of a model that calibration runs. `observe` rules see which values are
// observed, and may move an observer to a value that has the same elements and is cheaper to read.
#include "runtime/passes/calibrate/instrumentation.h"

#include "runtime/engine/op_schema.h"
#include "runtime/engine/rewrite.h"
#include "runtime/execute/legalize.h"
#include "runtime/passes/calibrate/collect.h"
#include "runtime/statistics/statistics.h"

// Adds an `op` node that consumes each observed value, and moves the value's statistics to the
// node's output. Returns those outputs.
static Values insert_observer_nodes(Model *model, const char *op) {
    Values values = collect_observed_values(model, model->arena), markers = {};
    EACH (value, values) {
        Value *marker = value_new(model, value->name, true);
        marker->statistics = value->statistics;
        value->statistics = nullptr;
        PUSH(model->arena, markers, marker);

        Node *node = node_new(model, "", op, 1, 1);
        if (statistics_has_channels(marker->statistics))
            PUSH(model->arena, node->attributes,
                 (Attribute){.name = "by_channel", .kind = ATTRIBUTE_INT, .datum = datum_int(1)});
        node_set_input(node, 0, value);
        node_set_output(node, 0, marker);
        node_insert(node, value->graph, nullptr);
    }
    return markers;
}

// Moves the statistics of each of `markers` to the current input of its node, and removes the node.
static bool remove_observer_nodes(Model *model, const char *op, Values markers) {
    EACH (marker, markers) {
        Node *node = marker->producer;
        Value *value = node_get_input(node, 0);
        const char *problem = !node->graph || !string_equal(node->op, op) ? "was removed"
                              : !value || value->constant ? "has a missing or constant input"
                              : value->statistics         ? "has the same input as another observer"
                                                          : nullptr;
        if (problem)
            return fail(model->context, "after the `observe` rules, the %s of `%s` %s", op,
                        string_escape(model->arena, marker->name), problem);
        value->statistics = marker->statistics;
        node_set_input(node, 0, nullptr); // or its producer might be removed as well
        node_remove(model, node);
    }
    return true;
}

// Rules that name no operator to mark observed values have no `observe` stage.
static bool apply_observe_rules(Engine *engine) {
    Datum op = get_option(engine, OPTION_OBSERVING_OPERATOR);
    if (op.kind != DATUM_STRING) return engine->context->status == STATUS_OK;
    Values markers = insert_observer_nodes(engine->model, op.string);
    return rewrite_stage(engine, STAGE_OBSERVE) && decompose_operators(engine) &&
           remove_observer_nodes(engine->model, op.string, markers);
}

static ValueAliases find_value_aliases(const Engine *engine) {
    Arena *arena = engine->model->arena;
    ValueAliases value_aliases = {};
    Nodes nodes = model_collect_nodes(engine->model, arena);
    EACH (node, nodes) {
        ValueAlias sharing = {.value = node_get_output(node, 0),
                              .source = find_preserved_input(engine, node)};
        if (sharing.value && sharing.source) PUSH(arena, value_aliases, sharing);
    }
    return value_aliases;
}

bool observe_samples(const Engine *original, Samples *samples) {
    Model *model = model_snapshot(original->model);
    Engine *engine = engine_for_model(original, model);
    bool succeeded =
        legalize_model(engine) && apply_observe_rules(engine) &&
        collect_calibration_statistics(
            engine, samples,
            (CollectOptions){.overlap = get_bool_option(engine, OPTION_OVERLAP_SAMPLES),
                             .value_aliases = find_value_aliases(engine)});
    arena_free(model->arena);
    return succeeded;
}
