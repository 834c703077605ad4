#include "runtime/passes/quantize/quantize_model.h"

#include "runtime/engine/rewrite.h"
#include "runtime/support/suggestion.h"

bool configure_solver(Compilation *compilation) {
    Engine *engine = compilation->engine;
    Datum method = get_option(engine, OPTION_METHOD);
    RangeChoice choice = {.method = METHOD_MINMAX,
                          .percentile = get_number_option(engine, OPTION_PERCENTILE, 0),
                          .averaging_constant = get_number_option(engine, OPTION_AVERAGING, 0)};
    if (method.kind == DATUM_STRING && !parse_range_method(method.string, &choice.method))
        return fail_usage(engine->context, "there is no calibration method '%s'", method.string);
    compilation->solve_options =
        (SolveOptions){.include = compilation->job.include,
                       .exclude = compilation->job.exclude,
                       .range_choice = choice,
                       .force = get_bool_option(engine, OPTION_FORCE),
                       .follower_gain = get_number_option(engine, OPTION_FOLLOWER_GAIN, 0)};
    if (compilation->job.calibration)
        compilation->solve_options.rounder = rounder_new(
            engine->context,
            (RounderOptions){.samples = compilation->job.calibration,
                             .memory = get_number_option(engine, OPTION_REFINE_MEMORY, 0) * 1e6,
                             .is_sequential = get_bool_option(engine, OPTION_SEQUENTIAL_ROUNDING) &&
                                              !samples_are_stateful(compilation->job.calibration)});
    if (compilation->job.ranges.count && !get_bool_option(engine, OPTION_CALIBRATES))
        return fail_usage(engine->context, "--ranges has no effect with --mode %s",
                          engine->configuration.mode);
    return engine->context->status == STATUS_OK;
}

bool check_node_selection(Compilation *compilation) {
    return check_node_globs(compilation->engine->model, &compilation->solve_options);
}

static size_t count_rule_firings(const Engine *engine, Stage first, Stage last) {
    size_t count = 0;
    EACH (rule, engine->rules->rules)
        if (first <= rule->stage && rule->stage <= last) count += engine->fired[rule->index];
    return count;
}

static bool check_fully_lowered(Engine *engine) {
    Model *model = engine->model;
    Nodes nodes = model_collect_nodes(model, model->arena);
    EACH (node, nodes) {
        if (!op_is_internal(node->op)) continue;
        RuleIndex index = build_rule_index(engine, STAGE_LOWER, model_get_opset(model, ""));
        RuleList rules = get_operator_rules(&index, node);
        MatchFailure closest_failure = {};
        Match match;
        EACH (rule, rules)
            match_rule(engine, rule, node, model_get_opset(model, ""), &match, &closest_failure);
        return fail(
            engine->context, "no `lower` rule matches %s, which rule `%s` created, at opset %d%s%s",
            format_node_label(model->arena, node), node->rule, model_get_opset(model, ""),
            closest_failure.rule ? ": " : "",
            closest_failure.rule ? format_match_failure(model->arena, &closest_failure) : "");
    }
    return true;
}

static const char *explain_unused_pin(const Model *model, const char *glob) {
    Arena *arena = model->arena;
    Values values = model_collect_values(model, arena);
    EACH (initializer, model->graph->initializers) PUSH(arena, values, initializer);
    Suggestion nearest = {.misspelled = glob};
    EACH (value, values) {
        if (string_matches_glob(glob, value->name))
            return format(arena, "it matches '%s', which no rule annotates", value->name);
        suggestion_add_candidate(&nearest, value->name);
    }
    return format(arena, "it matches no tensor%s", suggestion_format(arena, nearest));
}

static bool check_rules_had_effect(Engine *engine) {
    const Rules *rules = engine->rules;
    for (size_t i = 0; i < rules->pins.count; i++) {
        Name glob = rules->pins.items[i]->header.name;
        if (!engine->pinned[i] && get_bool_option(engine, OPTION_STRICT_PINS))
            return fail_usage(engine->context,
                              "'%s' is pinned, but no rule quantizes a value of that name",
                              glob.text);
        if (!engine->pinned[i])
            warn_user(engine->context, "%s: no rule quantizes a value named '%s': %s",
                      span_format_location(engine->context->arena, glob.span), glob.text,
                      explain_unused_pin(engine->model, glob.text));
    }
    bool has_no_effect =
        rules->rules.count && !rules->modes.count && !count_rule_firings(engine, 0, STAGE_COUNT);
    return !has_no_effect || fail(engine->context, "the rules change nothing; to add them to the "
                                                   "standard rules, pass `-r std -r PATH`");
}

bool quantize_model(Compilation *compilation) {
    Engine *engine = compilation->engine;
    if (!rewrite_stage(engine, STAGE_LIFT)) return false;
    // A model that is quantized already can change its format without samples.
    if (get_bool_option(engine, OPTION_CALIBRATES) && !compilation->provenance.sample_count &&
        !count_rule_firings(engine, STAGE_LIFT, STAGE_LIFT))
        return fail_usage(engine->context,
                          "--mode %s needs samples: pass --calib PATH or --ranges FILE",
                          engine->configuration.mode);

    if (!tune_nodes(engine) ||
        !solve_quantization(engine, &compilation->solve_options, &compilation->decisions,
                            &compilation->weight_coverage) ||
        !rewrite_stage(engine, STAGE_LOWER) || !check_fully_lowered(engine) ||
        !rewrite_stage(engine, STAGE_TIDY) ||
        (!compilation->is_candidate && !check_rules_had_effect(engine)))
        return false;
    model_finalize(engine->model);
    return true;
}

Compilation fork_candidate(const Compilation *compilation, const Model *model) {
    Compilation candidate = *compilation;
    candidate.is_candidate = true;
    candidate.engine = engine_fork(compilation->engine, model);
    return candidate;
}
