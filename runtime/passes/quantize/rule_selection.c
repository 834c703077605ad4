// Selects the rule, if any, that annotates each node.
#include "runtime/passes/quantize/solver.h"
#include "runtime/support/flag_usage.h"

// Flags -------------------------------------------------------------------------------------------

static bool matches_operator(const char *glob, const char *op) {
    const char *dot = strrchr(op, '.');
    return string_matches_glob(glob, op) || (dot && string_matches_glob(glob, dot + 1));
}

bool origin_is_selected(const char *glob, const Origin *origin) {
    return strncmp(glob, "op:", 3) == 0 ? matches_operator(glob + 3, origin->op)
                                        : string_matches_glob(glob, origin->name);
}

static bool matches_node(const char *glob, const Node *node) {
    EACH (origin, node->origins)
        if (origin_is_selected(glob, origin)) return true;
    return false;
}

static const char *find_matching_glob(Strings globs, const Node *node) {
    EACH (glob, globs)
        if (matches_node(glob, node)) return glob;
    return nullptr;
}

static bool check_globs(const Model *model, Nodes nodes, const char *flag, Strings globs) {
    EACH (glob, globs) {
        bool has_match = false;
        EACH (node, nodes) has_match = has_match || matches_node(glob, node);
        if (!has_match && !report_unused_flag(model->context, flag, glob, "%s '%s' matches no node",
                                              flag, string_escape(model->arena, glob)))
            return false;
    }
    return true;
}

bool check_node_globs(const Model *model, const SolveOptions *options) {
    Nodes nodes = model_collect_nodes(model, model->arena);
    return check_globs(model, nodes, "--include", options->include) &&
           check_globs(model, nodes, "--exclude", options->exclude);
}

static const char *get_exclusion_reason(const Solver *solver, const Node *node) {
    const char *glob = find_matching_glob(solver->options->exclude, node);
    if (glob) return format(solver->arena, "it matches --exclude '%s'", glob);
    bool is_omitted =
        solver->options->include.count && !find_matching_glob(solver->options->include, node);
    return is_omitted ? "it matches no --include" : nullptr;
}

// Rules -------------------------------------------------------------------------------------------

static int get_default_opset(const Engine *engine) {
    return model_get_opset(engine->model, "");
}

static bool check_tuned_node(Engine *engine, Node *node, const Rule *rule) {
    Arena *arena = engine->model->arena;
    Name name = rule->header.name;
    return engine_check_target(engine, node,
                               format(arena, "%s: as `%s` tunes %s, ",
                                      span_format_location(arena, name.span), name.text,
                                      format_node_label(arena, node)));
}

bool tune_nodes(Engine *engine) {
    Map last_rule_by_node = {}; // the rule whose settings take precedence
    Arena *arena = engine->model->arena;
    RuleIndex index = build_rule_index(engine, STAGE_TUNE, get_default_opset(engine));
    Nodes nodes = index.all.count ? model_collect_nodes(engine->model, arena) : (Nodes){};
    EACH (node, nodes) {
        RuleList rules = get_operator_rules(&index, node);
        for (size_t i = rules.count; i-- > 0;) { // the setting added last takes precedence
            Match match;
            if (!match_rule(engine, rules.items[i], node, get_default_opset(engine), &match,
                            nullptr))
                continue;
            engine->fired[rules.items[i]->index]++;
            EACH (tuned, match.matched) {
                map_put_by_address(arena, &last_rule_by_node, tuned, (Rule *)rules.items[i]);
                EACH (setting, match.settings)
                    tuned->settings = BOX(arena, Setting, .option = setting.option,
                                          .value = setting.value, .next = tuned->settings);
            }
        }
    }
    EACH (node, nodes) {
        const Rule *last_rule = map_get_by_address(&last_rule_by_node, node);
        if (last_rule && !check_tuned_node(engine, node, last_rule)) return false;
    }
    return engine->context->status == STATUS_OK;
}

static void apply_keep_rules(Solver *solver) {
    Engine *engine = solver->engine;
    RuleIndex index = build_rule_index(engine, STAGE_KEEP, get_default_opset(engine));
    EACH_REF (root, solver->decisions) {
        RuleList rules = get_operator_rules(&index, root->node);
        EACH (rule, rules) {
            Match match;
            if (!match_rule(engine, rule, root->node, get_default_opset(engine), &match, nullptr))
                continue;
            engine->fired[rule->index]++;
            EACH (node, match.matched) {
                Decision *kept = map_get_by_address(&solver->decision_by_node, node);
                if (!kept->rule || rule->index < kept->rule->index)
                    *kept = (Decision){.node = node,
                                       .status = QUANT_STATUS_KEPT_FLOAT,
                                       .rule = rule,
                                       .span = rule->header.name.span,
                                       .reason = match.reason};
            }
        }
    }
}

static void check_channels(EvalContext *eval, const Tensor *bias, const QuantSpec *weight) {
    Grouping grouping = weight->grouping;
    if (weight->kind != SPEC_WEIGHT || grouping.block)
        reject_match(eval, "its weight has neither per-tensor nor per-channel scales");
    else if (grouping.axis != NO_AXIS &&
             (bias->rank != 1 || bias->count != weight->value->constant->dims[grouping.axis]))
        reject_match(eval, "its bias does not have one element for each channel");
}

static void check_parameter_source(EvalContext *eval, const Decision *annotation,
                                   const ResolvedQuantSpec *resolved) {
    const QuantSpec *spec = resolved->request;
    if (!spec->source) return;
    const ResolvedQuantSpec *source = find_resolved_spec(annotation, spec->source, resolved);
    const ResolvedQuantSpec *weight =
        spec->weight ? find_resolved_spec(annotation, spec->weight, resolved) : nullptr;
    if (!source || (spec->weight && !weight))
        raise_rule_error(eval,
                         "the parameters of '%s' depend on a value that the rule does not quantize",
                         spec->value->name);
    else if (source->request->kind != SPEC_STATIC)
        reject_match(eval, "the tensor has no calibrated scale");
    else if (weight)
        check_channels(eval, spec->value->constant, weight->request);
}

// Stops the evaluation of `match` if its specs are inconsistent.
static Decision build_annotation(Match *match) {
    EvalContext *eval = &match->eval;
    Node *node = eval->root;
    Decision annotation = {.node = node,
                           .status = QUANT_STATUS_QUANTIZED,
                           .rule = eval->rule,
                           .is_propagated = match->follows,
                           .benefit = match->saves};
    annotation.inputs =
        NEW_ARRAY(eval->arena, ResolvedQuantSpec, node->input_count + node->output_count);
    annotation.outputs = annotation.inputs + node->input_count;
    if (!eval->input_specs)
        raise_rule_error(eval, "the rule does not annotate the matched %s", node->op);
    if (eval_has_failed(eval)) return annotation;

    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        annotation.inputs[slot].request = eval->input_specs[slot];
        annotation.has_float_activation |= input && !input->constant && !eval->input_specs[slot] &&
                                           dtype_is_float(input->type.element);
    }
    for (size_t slot = 0; slot < node->output_count; slot++) {
        const QuantSpec *spec = nullptr;
        EACH (result, match->results)
            if (result.original == node->outputs[slot] && result.datum.kind == DATUM_QUANT_SPEC)
                spec = result.datum.request;
        if (!spec) continue;
        annotation.outputs[slot].request = spec;
        if (spec->value != node->outputs[slot] || !is_propagatable_spec(spec))
            raise_rule_error(eval, "an output can only be annotated with `calibrated`, `joined` or "
                                   "`converted`, at its own index");
    }
    EACH_RESOLVED_SPEC (resolved, &annotation) check_parameter_source(eval, &annotation, resolved);
    return annotation;
}

static bool quantizes_activation(const Decision *annotation) {
    EACH_RESOLVED_SPEC (resolved, annotation)
        if (!resolved->request->value->constant) return true;
    return false;
}

// `weight_only_reason` is nullptr if activations may be quantized too.
static void select_rule(Solver *solver, RuleList rules, Decision *decision,
                        const char *weight_only_reason) {
    Node *node = decision->node;
    const char *exclusion_reason = get_exclusion_reason(solver, node);
    if (exclusion_reason) {
        *decision =
            (Decision){.node = node, .status = QUANT_STATUS_EXCLUDED, .reason = exclusion_reason};
        return;
    }
    if (datum_is_true(get_node_option(solver->engine, node, OPTION_IN_FLOAT))) {
        *decision = (Decision){.node = node,
                               .status = QUANT_STATUS_KEPT_FLOAT,
                               .reason = "it is kept in float for accuracy"};
        return;
    }
    const Rule *keep_rule = decision->rule;
    EACH (rule, rules) {
        if (keep_rule && rule->header.layer->rank <= keep_rule->header.layer->rank) break;
        Match match;
        MatchFailure failure = {};
        if (match_rule(solver->engine, rule, node, get_default_opset(solver->engine), &match,
                       &failure)) {
            Decision annotation = build_annotation(&match);
            if (weight_only_reason && !eval_has_failed(&match.eval) &&
                quantizes_activation(&annotation))
                reject_match(&match.eval, "%s", weight_only_reason);
            if (!eval_has_failed(&match.eval)) {
                annotation.failures = decision->failures;
                annotation.benefit += solver->options->follower_gain;
                const Map *forced = solver->options->forced_nodes;
                if (forced && map_get_by_address(forced, node)) annotation.is_propagated = false;
                *decision = annotation;
                return;
            }
            if (!ensure_no_rule_error(&match.eval)) return;
            const Clause *rewrite = find_clause(rule->clauses, CLAUSE_REWRITE);
            failure = (MatchFailure){.rule = rule,
                                     .progress = INT_MAX,
                                     .span = rewrite->value->span,
                                     .reason = match.eval.failure.message,
                                     .clause = rewrite};
        }
        bool is_inapplicable = failure.reason && !*failure.reason;
        if (failure.rule && !is_inapplicable) PUSH(solver->arena, decision->failures, failure);
    }
}

static bool is_dequantized(const Value *value) {
    const char *op = value && value->producer ? node_get_op_type(value->producer) : "";
    return string_equal(op, OP_DEQUANTIZE) || string_equal(op, "DequantizeLinear");
}

static bool has_only_quantized_inputs(const Node *node) {
    for (size_t slot = 1; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input && !input->constant && !is_dequantized(input)) return false;
    }
    return is_dequantized(node_get_input(node, 0));
}

static Values collect_operands(Arena *arena, const Node *node) {
    size_t count = node->input_count + node->output_count;
    Values operands = {.items = NEW_ARRAY(arena, Value *, count), .capacity = count};
    for (size_t slot = 0; slot < count; slot++) {
        Value *value = slot < node->input_count ? node_get_input(node, slot)
                                                : node->outputs[slot - node->input_count];
        if (value) PUSH(arena, operands, value);
    }
    return operands;
}

bool annotate_nodes(Solver *solver) {
    Engine *engine = solver->engine;
    Nodes nodes = model_collect_nodes(engine->model, solver->arena);
    const char *no_rule_reason = format(solver->arena, "no rule quantizes this operator in %s mode",
                                        engine->configuration.mode);
    solver->decisions = (Decisions){.items = NEW_ARRAY(solver->arena, Decision, nodes.count),
                                    .capacity = nodes.count};
    EACH (node, nodes) {
        PUSH(solver->arena, solver->decisions,
             (Decision){.node = node, .status = QUANT_STATUS_NO_RULE, .reason = no_rule_reason});
        map_put_by_address(solver->arena, &solver->decision_by_node, node,
                           &LAST(solver->decisions));
    }
    apply_keep_rules(solver);

    RuleIndex index = build_rule_index(engine, STAGE_QUANTIZE, get_default_opset(engine));
    RuleIndex later = index_later_rules(engine);
    EACH_REF (decision, solver->decisions) {
        RuleList rules = get_operator_rules(&index, decision->node);
        if (!rules.count && !get_operator_rules(&later, decision->node).count) continue;
        if (solver->context->status != STATUS_OK) break;
        bool weights_only =
            datum_is_true(get_node_option(engine, decision->node, OPTION_WEIGHTS_ONLY));
        select_rule(solver, rules, decision,
                    weights_only ? "it computes in float for accuracy" : nullptr);
        set_decision_reason(solver, decision, get_operator_rules(&later, decision->node));
        if (decision->status == QUANT_STATUS_MATCH_FAILED &&
            has_only_quantized_inputs(decision->node))
            *decision = (Decision){.node = decision->node,
                                   .status = QUANT_STATUS_PREQUANTIZED,
                                   .reason = "its inputs are already quantized"};
    }
    EACH_REF (decision, solver->decisions)
        decision->operands = collect_operands(solver->arena, decision->node);
    return solver->context->status == STATUS_OK;
}

static bool reads_constant_matrix(const Node *node) {
    for (size_t slot = 0; slot < node->input_count; slot++) {
        const Value *input = node_get_input(node, slot);
        if (input && input->constant && input->constant->rank > 1) return true;
    }
    return false;
}

bool apply_weight_only_fallback(Solver *solver) {
    RuleIndex index =
        build_rule_index(solver->engine, STAGE_QUANTIZE, get_default_opset(solver->engine));
    EACH_REF (decision, solver->decisions) {
        if (decision->status != QUANT_STATUS_UNPROFITABLE || !reads_constant_matrix(decision->node))
            continue;
        Decision fallback = {.node = decision->node, .status = QUANT_STATUS_UNPROFITABLE};
        select_rule(solver, get_operator_rules(&index, decision->node), &fallback,
                    decision->reason);
        fallback.reason = decision->reason;
        if (fallback.status == QUANT_STATUS_QUANTIZED) *decision = fallback;
    }
    return solver->context->status == STATUS_OK;
}
