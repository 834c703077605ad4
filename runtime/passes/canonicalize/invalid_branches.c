// A model may have a branch that cannot run on inputs of the shapes that it declares, or that
// --shape gives it, and that is never taken then. A runtime loads such a model only as long as it
// cannot infer those shapes, so the branch must not be simplified.
#include "runtime/engine/op_schema.h"
#include "runtime/engine/rewrite.h"
#include "runtime/passes/canonicalize/canonicalize.h"

static const char *find_node_violation(Engine *engine, Node *node) {
    const Declaration *declaration = engine_find_declaration(engine, node);
    if (!declaration) return nullptr;
    EvalContext eval = eval_context_new(engine, node, BUILD_NOTHING);
    const char *violation = infer_node(&eval, declaration, node);
    return violation ? violation : find_violation(&eval, declaration, node);
}

static bool has_subgraph(const Graph *graph) {
    EACH_NODE (node, graph)
        if (node_has_subgraph(node)) return true;
    return false;
}

bool freeze_invalid_branches(Compilation *compilation) {
    Engine *engine = compilation->engine;
    if (!has_subgraph(engine->model->graph) || !get_bool_option(engine, OPTION_SIMPLIFY))
        return true;
    Context *context = engine->context;
    Engine *trial = engine_fork(engine, engine->model);
    Arena *arena = trial->model->arena;
    Nodes nodes =
        rewrite_stage(trial, STAGE_PREPARE) ? model_collect_nodes(trial->model, arena) : (Nodes){};
    EACH (node, nodes) {
        const Graph *graph = node->graph;
        if (!graph->owner || map_get_by_address(engine->frozen_graphs, graph->source)) continue;
        const char *violation = find_node_violation(trial, node);
        if (!violation) continue;
        map_put_by_address(context->arena, engine->frozen_graphs, graph->source, engine);
        add_note(context,
                 "a subgraph of %s is not simplified, since %s cannot run with these shapes: %s",
                 format_node_label(arena, graph->owner), format_node_label(arena, node), violation);
    }
    arena_free(arena);
    return context->status == STATUS_OK;
}
