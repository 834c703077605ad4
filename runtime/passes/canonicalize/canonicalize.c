#include "runtime/passes/canonicalize/canonicalize.h"

#include "runtime/engine/inference.h"
#include "runtime/engine/rewrite.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/canonicalize/interface.h"
#include "runtime/passes/check/target_check.h"

static int get_required_opset(Engine *engine) {
    int opset = (int)get_number_option(engine, OPTION_MIN_OPSET, 0);
    int limit = target_get_max_opset(engine);
    return limit && opset > limit ? limit : opset;
}

typedef struct InliningQuery {
    Engine *engine;
    RuleIndex quantize_rules;
    int source_opset, target_opset;
    bool is_declared; // the rules declare the function as an operator
    bool simplifies;  // the run only transforms, and its rules should see every node
} InliningQuery;

static bool needs_inlining(void *user, const char *op) {
    const InliningQuery *query = user;
    if (query->source_opset < query->target_opset &&
        is_changed_by_upgrade(query->engine, op, query->source_opset, query->target_opset))
        return true;
    if (query->simplifies) return !query->is_declared;
    RuleList rules = get_operator_rules(&query->quantize_rules, &(Node){.op = op});
    EACH (rule, rules)
        if (!query->is_declared && !find_clause(rule->clauses, CLAUSE_SAVES)) return true;
    return false;
}

bool inline_functions(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Model *model = engine->model;
    int opset = get_required_opset(engine), source_opset = model_get_opset(model, "");
    InliningQuery query = {.engine = engine,
                           .quantize_rules = build_rule_index(
                               engine, STAGE_QUANTIZE, source_opset > opset ? source_opset : opset),
                           .source_opset = source_opset,
                           .target_opset = opset,
                           .simplifies = string_equal(engine->configuration.mode, MODE_TRANSFORM) &&
                                         get_bool_option(engine, OPTION_SIMPLIFY)};
    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) {
        if (!node->graph || !onnx_calls_function(model, node)) continue;
        query.is_declared = engine_find_declaration(engine, node);
        if (onnx_function_contains(model, node, needs_inlining, &query) &&
            !onnx_inline_call(model, node))
            return false;
    }
    return true;
}

// nullptr unless a later pass needs the model as it is now.
static const Model *take_snapshot(const Compilation *compilation) {
    const Job *job = &compilation->job;
    bool is_needed = compilation->accuracy.samples || job->saves_statistics || job->verification;
    return is_needed ? model_snapshot(compilation->engine->model) : nullptr;
}

bool infer_types(Compilation *compilation) {
    Model *model = compilation->engine->model;
    if (!infer_loaded_model(compilation->engine)) return false;
    // The evaluation finds inner values by their names, so those of inlined functions must be
    // final.
    if (compilation->accuracy.samples && model->inlined.count) model_finalize(model);
    compilation->input_model = take_snapshot(compilation);
    return true;
}

bool upgrade_opset(Compilation *compilation) {
    Engine *engine = compilation->engine;
    return upgrade_model(engine, get_required_opset(engine), &compilation->upgrade_failure_reason);
}

bool report_upgrade_failure(Compilation *compilation) {
    const Model *model = compilation->engine->model;
    if (compilation->upgrade_failure_reason)
        warn_user(model->context, "the opset stays at %d: %s", model_get_opset(model, ""),
                  compilation->upgrade_failure_reason);
    return true;
}

bool canonicalize_graph(Compilation *compilation) {
    compilation->unprepared_model = take_snapshot(compilation);
    return rewrite_stage(compilation->engine, STAGE_PREPARE);
}

bool finalize_float_model(Compilation *compilation) {
    Engine *engine = compilation->engine;
    if (get_bool_option(engine, OPTION_SIMPLIFY))
        EACH (output, engine->model->graph->outputs)
            declare_inferred_sizes(engine->model, output->value);
    model_finalize(engine->model);
    return true;
}

bool add_io_ports(Compilation *compilation) {
    Engine *engine = compilation->engine;
    if (!get_bool_option(engine, OPTION_INTEGER_IO)) return true;
    compilation->ports = graph_io_add_ports(engine->model);
    return compilation->ports.count ||
           fail_usage(engine->context, "--integer-io has no effect: no input or output is f32");
}
