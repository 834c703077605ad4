#include "runtime/pipeline/rule_diagnosis.h"

// The solver's decisions --------------------------------------------------------------------------

static void set_outcome(RuleAttempt *attempt, int progress, Span span, const char *reason) {
    if (attempt->span.source != span.source || attempt->span.begin != span.begin)
        attempt->detail = nullptr;
    attempt->progress = progress;
    attempt->span = span;
    attempt->reason = reason;
}

// Completes the attempt of the `quantize` rule `rule` with the solver's `decision` for its node.
static void apply_decision(Arena *arena, RuleAttempt *attempt, const Rule *rule,
                           const Decision *decision) {
    bool is_selected =
        decision->status == QUANT_STATUS_QUANTIZED || decision->status == QUANT_STATUS_UNPROFITABLE;
    if (is_selected && decision->rule == rule) {
        const Clause *saves = find_clause(rule->clauses, CLAUSE_SAVES);
        attempt->has_fired |= decision->status == QUANT_STATUS_QUANTIZED;
        set_outcome(attempt, PROGRESS_ACTION, saves ? saves->value->span : rule->header.name.span,
                    decision->reason);
        return;
    }
    EACH_REF (failure, decision->failures) {
        if (failure->rule != rule) continue;
        set_outcome(attempt, failure->progress, failure->span,
                    format_match_failure(arena, failure));
        return;
    }
    if (attempt->reason && attempt->progress >= 0) return;

    int progress = attempt->progress == PROGRESS_MATCHED ? PROGRESS_MATCHED : PROGRESS_NOT_TRIED;
    const Name *other = decision->rule ? &decision->rule->header.name : nullptr;
    if (other && is_selected)
        set_outcome(attempt, progress, other->span,
                    format(arena, "`%s` was selected first", other->text));
    else if (other && decision->status == QUANT_STATUS_KEPT_FLOAT)
        set_outcome(attempt, progress, other->span,
                    format(arena, "`%s` keeps the node in float", other->text));
    else
        set_outcome(attempt, progress, (Span){}, decision->reason);
}

// Rules that are never tried ----------------------------------------------------------------------

static const char *join_names(Arena *arena, Names names, const char *separator) {
    Text text = {.arena = arena};
    EACH (name, names) text_add(&text, "%s%s", text.length ? separator : "", name.text);
    return text_get_string(&text);
}

// Returns why `rule` is not meant for this run, or nullptr.
static const char *find_scope_mismatch(const Compilation *compilation, const Rule *rule) {
    const Engine *engine = compilation->engine;
    const Configuration *configuration = &engine->configuration;
    const Modifiers *modifiers = &rule->header.modifiers;
    const bool *has_run = compilation->job.observer.monitor->has_run;
    Arena *arena = engine->context->arena;
    if (!engine_has_mode(engine, modifiers->modes))
        return format(arena, "it does not apply to mode %s, only to %s", configuration->mode,
                      join_names(arena, modifiers->modes, ", "));
    if (!is_name_allowed(modifiers->targets, configuration->target))
        return format(arena, "it does not apply to target %s, only to %s", configuration->target,
                      join_names(arena, modifiers->targets, ", "));

    Stage stage = rule->stage;
    if (stage == STAGE_INFER)
        return engine->fired[rule->index]
                   ? nullptr
                   : format(arena, "it matched no node for which a rule queried the analysis `%s`",
                            rule->analysis->header.name.text);
    if (stage == STAGE_MEASURE || stage == STAGE_OBSERVE)
        return has_run[stage]
                   ? nullptr
                   : format(arena, "the stage `%s` runs only when qcc %s the model",
                            get_stage_name(stage), stage == STAGE_MEASURE ? "runs" : "calibrates");
    if (is_diagnostic_stage(stage) && stage != STAGE_KEEP &&
        compilation->job.observer.monitor->records_by_rule[rule->index]->attempts.count)
        return nullptr;
    if (stage == STAGE_WARN) return "the stage `warn` runs only in `qcc lint` and `qcc test`";
    if (stage > STAGE_PREPARE && !has_run[STAGE_QUANTIZE])
        return format(arena, "the stage `%s` does not run in mode %s", get_stage_name(stage),
                      configuration->mode);
    if (stage == STAGE_UPGRADE && !has_run[stage])
        return format(arena, "the model stays at opset %d, and needs no upgrade",
                      model_get_opset(engine->model, ""));
    return nullptr;
}

// Returns why `rule`, which is meant for this run, applied to no node; or nullptr.
static const char *find_inactive_reason(const Compilation *compilation, const Rule *rule) {
    const Engine *engine = compilation->engine;
    Arena *arena = engine->context->arena;
    int opset = model_get_opset(engine->model, "");
    if (rule->stage == STAGE_UPGRADE && compilation->upgrade_failure_reason)
        return compilation->upgrade_failure_reason;
    if (engine->disabled[rule->index]) return "qcc disabled it for this run";
    if (rule->stage == STAGE_UPGRADE
            ? opset < rule->header.modifiers.to
            : !engine->fired[rule->index] && !is_rule_active(engine, rule, opset))
        return format(arena, "it does not apply to a model whose final opset is %d", opset);
    if (rule->stage == STAGE_BALANCE && !compilation->job.observer.monitor->has_run[STAGE_BALANCE])
        return "the stage `balance` runs only with --calib, and without a ranges file";
    return nullptr;
}

// Diagnoses ---------------------------------------------------------------------------------------

static int get_group_progress(const FailureGroup *group) {
    return group->attempts.items[0]->progress;
}

static int compare_groups(const void *left, const void *right) {
    const FailureGroup *a = *(FailureGroup *const *)left, *b = *(FailureGroup *const *)right;
    if (get_group_progress(a) != get_group_progress(b))
        return get_group_progress(a) > get_group_progress(b) ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static void add_failure(Arena *arena, RuleDiagnosis *diagnosis, Map *groups, RuleAttempt *attempt) {
    const char *key =
        format(arena, "%d %zu %s", attempt->progress, attempt->span.begin, attempt->reason);
    FailureGroup *group = map_get(groups, key);
    if (!group) {
        group = BOX(arena, FailureGroup, .index = diagnosis->failures.count);
        map_put(arena, groups, key, group);
        PUSH(arena, diagnosis->failures, group);
    }
    PUSH(arena, group->attempts, attempt);
}

static Strings find_unmatched_globs(const Compilation *compilation, const RuleRecord *record) {
    RuleMonitor *monitor = compilation->job.observer.monitor;
    Strings unmatched = {};
    // The nodes of inlined functions are not in the model as it was loaded.
    if (record->globs.count && compilation->engine->model->inlined.count)
        monitor_collect_node_names(monitor, compilation->engine->model);
    EACH (glob, record->globs) {
        bool has_match = map_get(&monitor->node_name_set, glob);
        for (size_t i = 0; !has_match && i < monitor->node_names.count; i++)
            has_match = string_matches_glob(glob, monitor->node_names.items[i]);
        if (!has_match) PUSH(monitor->arena, unmatched, glob);
    }
    return unmatched;
}

RuleDiagnosis diagnose_rule(const Compilation *compilation, const Rule *rule,
                            const char *node_glob) {
    RuleMonitor *monitor = compilation->job.observer.monitor;
    RuleRecord *record = monitor->records_by_rule[rule->index];
    Arena *arena = monitor->arena;
    RuleDiagnosis diagnosis = {.rule = rule,
                               .inactive_reason = find_scope_mismatch(compilation, rule)};
    diagnosis.is_for_other_runs = diagnosis.inactive_reason;
    if (!diagnosis.inactive_reason)
        diagnosis.inactive_reason = find_inactive_reason(compilation, rule);
    if (diagnosis.inactive_reason) return diagnosis;

    EACH_REF (decision, compilation->decisions) {
        if (rule->stage != STAGE_QUANTIZE) break;
        RuleAttempt *attempt = monitor_get_attempt(monitor, record, decision->node);
        if (attempt) apply_decision(arena, attempt, rule, decision);
    }
    Map groups = {};
    EACH (attempt, record->attempts) {
        if (node_glob && !(attempt->origin && origin_is_selected(node_glob, attempt->origin)))
            continue;
        if (!attempt->reason) attempt->reason = "the node was removed before the rule applied";
        if (attempt->has_fired)
            PUSH(arena, diagnosis.firings, attempt);
        else
            add_failure(arena, &diagnosis, &groups, attempt);
    }
    SORT(diagnosis.failures, compare_groups);
    diagnosis.unmatched_globs = find_unmatched_globs(compilation, record);
    if (diagnosis.firings.count || diagnosis.failures.count) return diagnosis;

    const Pattern *root = get_root_pattern(rule);
    diagnosis.inactive_reason = format(
        arena, "there was no %s%s in the stage `%s`%s", root->callee.text ? "root of " : "",
        root->callee.text ? root->callee.text : join_names(arena, root->operators.names, " or "),
        get_stage_name(rule->stage), node_glob ? " among the selected nodes" : "");
    return diagnosis;
}

const char *format_unfired_reason(Arena *arena, const RuleDiagnosis *diagnosis) {
    if (diagnosis->inactive_reason) return diagnosis->inactive_reason;
    if (!diagnosis->failures.count) return "its rewrites were discarded";
    const RuleAttempt *attempt = diagnosis->failures.items[0]->attempts.items[0];
    Text text = {.arena = arena};
    text_add(&text, "at %s, %s", attempt->node_label, attempt->reason);
    if (attempt->detail) text_add(&text, "; %s", attempt->detail);
    if (attempt->span.source) text_add(&text, " (%s)", span_format_location(arena, attempt->span));
    return text_get_string(&text);
}
