// Reports the values and subgraphs that the calibration statistics do not cover.
#include "runtime/passes/calibrate/collect.h"
#include "runtime/statistics/statistics.h"

#include <inttypes.h>

// Inside a model, infinities are usually masks. In its inputs they are usually mistakes.
static void report_non_finite(const Model *model, Values values) {
    Context *context = model->context;
    const Value *first = nullptr;
    size_t count = 0;
    EACH (value, values)
        if (statistics_get_non_finite_count(value->statistics) && !count++) first = value;
    if (!first) return;
    bool is_input = !first->producer && first->graph == model->graph;
    (is_input ? warn_user : add_note)(
        context,
        "calibrated ranges exclude NaN and infinity in %zu value%s, first %" PRIu64 " in `%s`",
        count, get_plural_suffix(count), statistics_get_non_finite_count(first->statistics),
        string_escape(context->arena, first->name));
}

static void report_unexecuted_subgraphs(const Model *model, Arena *arena, Values values) {
    Map visited_graphs = {}; // graphs that were executed, or are already counted
    EACH (value, values)
        if (statistics_has_finite_values(value->statistics) ||
            statistics_get_non_finite_count(value->statistics))
            map_put_by_address(arena, &visited_graphs, value->graph, value);

    const Value *first = nullptr;
    size_t count = 0;
    EACH (value, values) {
        if (!value->graph->owner || map_get_by_address(&visited_graphs, value->graph)) continue;
        map_put_by_address(arena, &visited_graphs, value->graph, value);
        if (!count++) first = value;
    }
    if (first)
        add_note(model->context,
                 "no sample reached %zu subgraph%s, first in `%s`: those subgraphs are not "
                 "evaluated, and only their weights are quantized",
                 count, get_plural_suffix(count), string_escape(arena, first->name));
}

void report_calibration_coverage(const Model *model) {
    Arena *scratch = arena_new(model->context->arena);
    Values values = collect_observed_values(model, scratch);
    report_non_finite(model, values);
    report_unexecuted_subgraphs(model, scratch, values);
    arena_free(scratch);
}
