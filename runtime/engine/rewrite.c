// The worklist rewriter. A round visits each node once, in order, and visits the nodes that a
// rewrite creates immediately. Most rewrites therefore occur in the first round, and the last round
// only confirms the fixed point.
#include "runtime/engine/rewrite.h"

#include "runtime/engine/folding.h"
#include "runtime/engine/inference.h"

enum {
    MAX_GENERATIONS = 200,
    REWRITES_PER_NODE = 100, // limits rules that add nodes without raising the generation
    RECENT_RULE_COUNT = 32,
};

typedef struct Rewriter {
    Engine *engine;
    Stage stage;
    RuleIndex index;
    size_t
        first_rule;   // rules with a lower index are at their fixed point; 0 once the model changes
    size_t last_rule; // rules with a higher index are not yet enabled
    Nodes pending;
    size_t count, budget;
    ConstantFolder folder;
    const Rule *recent[RECENT_RULE_COUNT];
} Rewriter;

static bool fail_nontermination(const Rewriter *rewriter, const Rule *latest, const Node *node) {
    Context *context = rewriter->engine->context;
    Text text = {context->arena};
    text_add(&text, "rewriting does not terminate: `%s`", latest->header.name.text);
    size_t other_count = 0;
    EACH (rule, rewriter->index.all) {
        bool is_recent = false;
        for (size_t i = 0; i < RECENT_RULE_COUNT; i++) is_recent |= rewriter->recent[i] == rule;
        if (!is_recent || rule == latest) continue;
        text_add(&text, " and `%s` (%s)", rule->header.name.text,
                 span_format_location(text.arena, rule->header.name.span));
        other_count++;
    }
    text_add(&text, " %s, at %s",
             other_count ? "match each other's results" : "matches its own result",
             format_node_label(text.arena, node));
    return fail_at(context, latest->header.name.span, text_get_string(&text));
}

static bool try_rules(Rewriter *rewriter, Node *node) {
    Engine *engine = rewriter->engine;
    RuleList rules = get_candidate_rules(engine, &rewriter->index, node);
    EACH (rule, rules) {
        if (rule->index > rewriter->last_rule || engine->context->status != STATUS_OK) break;
        Match match;
        if (rule->index < rewriter->first_rule ||
            !match_rule(engine, rule, node, model_get_opset(engine->model, ""), &match, nullptr))
            continue;
        if (node->generation > MAX_GENERATIONS || rewriter->count > rewriter->budget)
            return fail_nontermination(rewriter, rule, node);
        if (commit_match(&match, &rewriter->pending)) {
            rewriter->first_rule = 0;
            rewriter->recent[rewriter->count++ % RECENT_RULE_COUNT] = rule;
            return true;
        }
        ensure_no_rule_error(&match.eval);
    }
    return false;
}

static bool is_frozen(const Engine *engine, const Graph *graph) {
    for (; engine->frozen_graphs->count && graph->owner; graph = graph_get_parent(graph))
        if (map_get_by_address(engine->frozen_graphs, graph->source)) return true;
    return false;
}

// Returns whether the model changed.
static bool run_round(Rewriter *rewriter) {
    Engine *engine = rewriter->engine;
    Arena *scratch = arena_new(engine->model->arena);
    Nodes nodes = model_collect_nodes(engine->model, scratch);
    if (!rewriter->budget) rewriter->budget = (nodes.count + 10) * REWRITES_PER_NODE;
    bool changed = false, canonicalizes = rewriter->stage == STAGE_PREPARE;
    ShapeInferrer *inferrer = inferrer_new(engine, scratch);
    rewriter->folder.deferred = (Map){};
    EACH (next, nodes) {
        for (Node *node = next; node && engine->context->status == STATUS_OK;
             node = rewriter->pending.count ? rewriter->pending.items[--rewriter->pending.count]
                                            : nullptr) {
            if (!node->graph || (canonicalizes && (!inferrer_update_node(inferrer, node) ||
                                                   is_frozen(engine, node->graph))))
                continue;
            changed |= (canonicalizes && !rewriter->first_rule &&
                        fold_constants(&rewriter->folder, node, &rewriter->pending)) ||
                       try_rules(rewriter, node);
        }
    }
    arena_free(scratch);
    if (canonicalizes && !rewriter->first_rule && rewriter->folder.looks_ahead)
        changed |= merge_equal_nodes(engine, true) > 0;
    return changed && engine->context->status == STATUS_OK;
}

static bool has_same_precedence(const Rule *a, const Rule *b) {
    return a->header.layer == b->header.layer &&
           a->header.modifiers.priority == b->header.modifiers.priority;
}

// Registers the initializers by tensor, so that a rule that derives an existing constant reuses it.
static void register_initializers(Model *model) {
    EACH (value, model->graph->initializers)
        if (!map_get_by_address(&model->constants_by_tensor, value->constant))
            map_put_by_address(model->arena, &model->constants_by_tensor, value->constant, value);
}

bool rewrite_stage(Engine *engine, Stage stage) {
    Rewriter rewriter = {.engine = engine,
                         .stage = stage,
                         .index =
                             build_rule_index(engine, stage, model_get_opset(engine->model, ""))};
    if (stage == STAGE_PREPARE) rewriter.folder = folder_new(engine);
    if (rewriter.folder.looks_ahead) remove_dead_nodes(engine);
    register_initializers(engine->model);
    if (stage == STAGE_TIDY) merge_equal_nodes(engine, false);

    RuleList rules = rewriter.index.all;
    for (size_t i = 0; i < rules.count; i++) {
        if (i + 1 < rules.count && has_same_precedence(rules.items[i], rules.items[i + 1]))
            continue;
        rewriter.last_rule = rules.items[i]->index;
        while (run_round(&rewriter)) {
        }
        rewriter.first_rule = rewriter.last_rule + 1;
    }
    if (stage == STAGE_TIDY && rewriter.count) merge_equal_nodes(engine, false);
    if (engine->context->status != STATUS_OK) return false;
    engine_end_stage(engine, stage);
    return true;
}

bool dry_run_stage(Engine *engine, Stage stage) {
    int opset = model_get_opset(engine->model, "");
    RuleIndex index = build_rule_index(engine, stage, opset);
    Nodes nodes =
        index.all.count ? model_collect_nodes(engine->model, engine->model->arena) : (Nodes){};
    // The facts of a dry run are discarded, since they may depend on statistics that it requests.
    struct AnalysisState *analyses = engine->model->analyses;
    engine->model->analyses = nullptr;
    EACH (node, nodes) {
        RuleList rules = get_operator_rules(&index, node);
        Match match;
        EACH (rule, rules) match_rule(engine, rule, node, opset, &match, nullptr);
    }
    engine->model->analyses = analyses;
    return engine->context->status == STATUS_OK;
}

bool decompose_operators(Engine *engine) {
    Arena *arena = engine->model->arena;
    Nodes pending = model_collect_nodes(engine->model, arena);
    size_t budget = (pending.count + 10) * REWRITES_PER_NODE;
    for (size_t i = 0; i < pending.count; i++) {
        Node *node = pending.items[i];
        const Declaration *declaration =
            node->graph ? engine_find_declaration(engine, node) : nullptr;
        const Clause *decomposition =
            declaration ? find_clause(declaration->clauses, CLAUSE_MEANS) : nullptr;
        if (!decomposition) continue;
        if (node->generation > MAX_GENERATIONS || i > budget)
            return fail_at(engine->context, decomposition->span,
                           "the decomposition of this operator is recursive");

        Match match = match_single_node(engine, node, BUILD_NODES);
        Frame frame;
        declaration_bind(arena, declaration, node, frame);
        DatumList results = convert_to_outputs(
            arena, evaluate_outputs(&match.eval, frame, decomposition->value, node->output_count));
        for (size_t slot = 0; slot < node->output_count && slot < results.count; slot++)
            match_add_replacement(&match, node->outputs[slot], results.items[slot]);
        if (results.count < node->output_count)
            raise_rule_error(&match.eval, "`means` produces fewer outputs than the node has");
        if (!eval_has_failed(&match.eval) && commit_match(&match, &pending)) continue;
        if (!match.eval.failure.span.source) match.eval.failure.span = decomposition->span;
        match.eval.failure.is_rule_error = true;
        return ensure_no_rule_error(&match.eval);
    }
    return true;
}
