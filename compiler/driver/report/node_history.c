#include "compiler/driver/report/node_history.h"

static NodeHistory *get_or_create_history(NodeHistories *histories, const Origin *origin) {
    NodeHistory *history = map_get_by_address(&histories->by_origin, origin);
    if (history) return history;
    history = BOX(histories->arena, NodeHistory, .origin = origin);
    map_put_by_address(histories->arena, &histories->by_origin, origin, history);
    PUSH(histories->arena, histories->all, history);
    return history;
}

static void record_rule(Arena *arena, NodeHistory *history, const Rule *rule) {
    history->folded |= !rule;
    EACH (existing, history->rewrites)
        if (existing == rule) return;
    if (rule) PUSH(arena, history->rewrites, rule);
}

static void record_rewrite(void *user, const Engine *, const Rewrite *rewrite) {
    NodeHistories *histories = user;
    EACH (node, rewrite->matched)
        EACH (origin, node->origins)
            record_rule(histories->arena, get_or_create_history(histories, origin), rewrite->rule);
    EACH (replacement, rewrite->replacements)
        EACH (origin, replacement.original->producer->origins)
            if (replacement.value->constant)
                get_or_create_history(histories, origin)->is_constant = true;
}

static void record_merge(void *user, const Node *node, const Value *equal_value) {
    const Node *producer = equal_value->producer;
    NodeHistories *histories = user;
    EACH (origin, node->origins)
        get_or_create_history(histories, origin)->merged_into =
            format(histories->arena, "%s",
                   producer->origins.count ? producer->origins.items[0]->name : equal_value->name);
}

// The `quantize` stage may run repeatedly. Drops the later stages' rewrites from the previous run.
static void discard_stale_rewrites(void *user, const Engine *, Stage stage) {
    const NodeHistories *histories = user;
    if (stage != STAGE_QUANTIZE) return;
    EACH (history, histories->all)
        while (history->rewrites.count && LAST(history->rewrites)->stage > STAGE_QUANTIZE)
            history->rewrites.count--;
}

// Rules treat a Constant node as a constant value, not as a node.
static bool is_compute_node(const Node *node) {
    return !string_equal(node->op, "Constant");
}

static NodeHistory *find_history(const NodeHistories *histories, const Node *node) {
    return node && node->origins.count
               ? map_get_by_address(&histories->by_origin, node->origins.items[0])
               : nullptr;
}

static void link_producers(const NodeHistories *histories, const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        NodeHistory *producer = input ? find_history(histories, input->producer) : nullptr;
        if (producer) producer->consumer = find_history(histories, node);
    }
}

const NodeHistory *find_replaced_consumer(const NodeHistory *history) {
    do history = history->consumer;
    while (history && !history->rewrites.count && !history->folded && !history->merged_into);
    return history;
}

Observer node_histories_begin(NodeHistories *histories, const Model *model) {
    *histories = (NodeHistories){.arena = model->context->arena};
    Nodes nodes = model_collect_nodes(model, histories->arena);
    EACH (node, nodes)
        if (is_compute_node(node))
            EACH (origin, node->origins) get_or_create_history(histories, origin);
    EACH (node, nodes) link_producers(histories, node);
    return (Observer){.before_rewrite = record_rewrite,
                      .before_merge = record_merge,
                      .after_stage = discard_stale_rewrites,
                      .user = histories};
}

// Removes the rules of an opset upgrade that failed and was rolled back.
static void remove_reverted_rewrites(NodeHistory *history, const Engine *engine) {
    size_t kept_count = 0;
    EACH (rule, history->rewrites)
        if (engine->fired[rule->index]) history->rewrites.items[kept_count++] = rule;
    history->rewrites.count = kept_count;
}

void node_histories_finish(NodeHistories *histories, const Compilation *compilation) {
    EACH_REF (decision, compilation->decisions) {
        if (!is_compute_node(decision->node)) continue;
        EACH (origin, decision->node->origins) {
            NodeHistory *history = get_or_create_history(histories, origin);
            PUSH(histories->arena, history->decisions, decision);
        }
    }
    Nodes nodes = model_collect_nodes(compilation->engine->model, histories->arena);
    EACH (node, nodes) {
        EACH (origin, node->origins) {
            NodeHistory *history = map_get_by_address(&histories->by_origin, origin);
            if (history) PUSH(histories->arena, history->results, node);
        }
    }
    EACH (history, histories->all) remove_reverted_rewrites(history, compilation->engine);
}
