#include "runtime/passes/evaluate/slow_layers.h"

#include "runtime/execute/profile.h"

enum { MAX_LAYERS_SHOWN = 5 };

// A layer that loses less than this fraction of the worst layer's loss is not reported.
static constexpr double min_relative_loss = 0.1;

// A node of the float model. One with a weight includes the chain of unary nodes after it, since
// the runtime may fuse those differently in the two models.
typedef struct TimedLayer {
    const Origin *origin;
    bool has_weight;
    double lost_seconds; // its time in the quantized model, minus that in the float model
} TimedLayer;

typedef struct LayerTable {
    Arena *arena;
    Vec(TimedLayer *) layers;
    Map by_node;                      // of either model
    Map by_node_name, by_output_name; // of the float model
} LayerTable;

// The float model ---------------------------------------------------------------------------------

static bool has_weight(const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input && input->constant && input->type.rank > 1) return true;
    }
    return false;
}

// The layer that `node` continues, or nullptr.
static TimedLayer *find_continued_layer(const LayerTable *table, const Node *node) {
    const Value *activation = nullptr;
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (!input || input->constant) continue;
        if (activation) return nullptr;
        activation = input;
    }
    if (!activation || !activation->producer || activation->use_count > 1 || has_weight(node))
        return nullptr;
    TimedLayer *layer = map_get_by_address(&table->by_node, activation->producer);
    return layer && layer->has_weight ? layer : nullptr;
}

static void add_float_times(LayerTable *table, NodeTimes times) {
    EACH (time, times) {
        const Node *node = time.node;
        const Value *output = node_get_output(node, 0);
        if (!node->origins.count || !output || output->constant) continue;
        TimedLayer *layer = map_get(&table->by_node_name, node->origins.items[0]->name);
        if (!layer) layer = find_continued_layer(table, node);
        if (!layer) {
            layer = BOX(table->arena, TimedLayer, .origin = node->origins.items[0],
                        .has_weight = has_weight(node));
            PUSH(table->arena, table->layers, layer);
        }
        layer->lost_seconds -= time.seconds;
        map_put_by_address(table->arena, &table->by_node, node, layer);
        map_put(table->arena, &table->by_node_name, node->origins.items[0]->name, layer);
        map_put(table->arena, &table->by_output_name, output->name, layer);
    }
}

// The quantized model -----------------------------------------------------------------------------

// By the node's name, or else by that of its output or of a consumer. A node that a quantizer
// inserted, such as the one that dequantizes a weight, thus counts for the layer that it feeds.
static TimedLayer *find_layer(const LayerTable *table, const Node *node) {
    TimedLayer *layer = nullptr;
    EACH (origin, node->origins)
        if (!layer) layer = map_get(&table->by_node_name, origin->name);
    const Value *output = node_get_output(node, 0);
    if (layer || !output) return layer;
    layer = map_get(&table->by_output_name, output->name);
    EACH_USE (use, output)
        if (!layer && use->node) layer = map_get_by_address(&table->by_node, use->node);
    return layer;
}

static void add_quantized_times(LayerTable *table, NodeTimes times) {
    for (size_t index = times.count; index-- > 0;) {
        NodeTime time = times.items[index];
        TimedLayer *layer = find_layer(table, time.node);
        if (!layer) continue;
        layer->lost_seconds += time.seconds;
        map_put_by_address(table->arena, &table->by_node, time.node, layer);
    }
}

// Reporting ---------------------------------------------------------------------------------------

static int compare_losses(const void *left, const void *right) {
    const TimedLayer *a = *(TimedLayer *const *)left, *b = *(TimedLayer *const *)right;
    return (a->lost_seconds < b->lost_seconds) - (a->lost_seconds > b->lost_seconds);
}

static void format_slowest_layers(LayerTable *table, Text *text) {
    if (!table->layers.count) return;
    qsort(table->layers.items, table->layers.count, sizeof *table->layers.items, compare_losses);
    double min_loss = min_relative_loss * table->layers.items[0]->lost_seconds;
    size_t slow_count = 0;
    EACH (layer, table->layers)
        if (layer->lost_seconds > min_loss && slow_count++ < MAX_LAYERS_SHOWN)
            text_add(text, "%s'%s' (%s, +%.2f ms)",
                     slow_count == 1 ? "; most time is lost in " : ", ", layer->origin->name,
                     layer->origin->op, 1000 * layer->lost_seconds);
    if (slow_count > MAX_LAYERS_SHOWN)
        text_add(text, " and %zu more", slow_count - MAX_LAYERS_SHOWN);
}

const char *describe_slow_layers(const Model *original, const Model *quantized,
                                 Segmentation segmentation, Samples *samples, size_t run_count) {
    Context *context = original->context;
    LayerTable table = {.arena = arena_new(context->arena)};
    Text text = {.arena = context->arena};
    NodeTimes float_times, quantized_times;
    if (profile_nodes(original, segmentation, samples, run_count, table.arena, &float_times) &&
        profile_nodes(quantized, segmentation, samples, run_count, table.arena, &quantized_times)) {
        add_float_times(&table, float_times);
        add_quantized_times(&table, quantized_times);
        format_slowest_layers(&table, &text);
    } else {
        text_add(&text, "; its layers cannot be profiled: %s", context->error);
        clear_error(context);
    }
    arena_free(table.arena);
    return text_get_string(&text);
}
