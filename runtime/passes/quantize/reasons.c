// Explains why no rule annotated a node. The rules for one operator often cover different cases, so
// the reason lists the failure of every rule that reached the latest phase. The failure of a
// fallback rule never replaces those of the primary rules.
#include "runtime/passes/quantize/solver.h"

typedef enum MatchPhase {
    PHASE_PATTERN,
    PHASE_OPSET,
    PHASE_CONDITION,
    PHASE_ANNOTATION
} MatchPhase;

static MatchPhase get_failure_phase(const MatchFailure *failure) {
    if (!failure->clause) return PHASE_OPSET;
    return failure->clause->kind == CLAUSE_MATCH     ? PHASE_PATTERN
           : failure->clause->kind == CLAUSE_REWRITE ? PHASE_ANNOTATION
                                                     : PHASE_CONDITION;
}

static bool is_fallback(const MatchFailure *failure) {
    return failure->rule->header.modifiers.priority < 0;
}

static const MatchFailure *find_closest_failure(MatchFailures failures, bool fallbacks) {
    const MatchFailure *closest = nullptr;
    EACH_REF (failure, failures) {
        if (is_fallback(failure) != fallbacks) continue;
        if (!closest || get_failure_phase(failure) > get_failure_phase(closest) ||
            (get_failure_phase(failure) == get_failure_phase(closest) &&
             failure->progress > closest->progress))
            closest = failure;
    }
    return closest;
}

static void add_reasons(Text *text, MatchFailures failures, const MatchFailure *closest) {
    EACH_REF (failure, failures) {
        bool is_equally_close = get_failure_phase(failure) == get_failure_phase(closest) &&
                                get_failure_phase(failure) > PHASE_OPSET &&
                                is_fallback(failure) == is_fallback(closest);
        if (failure != closest && !is_equally_close) continue;
        const char *reason = format_match_failure(text->arena, failure);
        if (!strstr(text_get_string(text), reason))
            text_add(text, "%s%s", text->length ? "; " : "", reason);
    }
}

RuleIndex index_later_rules(const Engine *engine) {
    Arena *arena = engine->model->arena;
    RuleIndex index = {};
    EACH (rule, engine->rules->rules) {
        const Modifiers *modifiers = &rule->header.modifiers;
        if (rule->stage == STAGE_QUANTIZE && engine_enables(engine, modifiers) &&
            modifiers->since > model_get_opset(engine->model, ""))
            index_add(arena, &index, rule);
    }
    return index;
}

void set_decision_reason(Solver *solver, Decision *decision, RuleList later) {
    bool is_weight_only =
        decision->status == QUANT_STATUS_QUANTIZED && decision_is_weight_only(decision);
    if (is_weight_only) decision->reason = "no rule gives it an integer kernel in this mode";
    if (!is_weight_only && decision->status != QUANT_STATUS_NO_RULE) return;

    int opset = model_get_opset(solver->engine->model, "");
    EACH (rule, later)
        PUSH(solver->arena, decision->failures,
             (MatchFailure){.rule = rule,
                            .span = rule->header.name.span,
                            .reason = format(solver->arena, "its rule needs opset %d, not %d",
                                             rule->header.modifiers.since, opset)});
    const MatchFailure *primary = find_closest_failure(decision->failures, false),
                       *fallback = find_closest_failure(decision->failures, true);
    const MatchFailure *closest = primary ? primary : fallback;
    if (!closest) return;

    Text reason = {solver->arena};
    add_reasons(&reason, decision->failures, closest);
    decision->reason = text_get_string(&reason);
    if (is_weight_only) return;
    if (primary && fallback && get_failure_phase(fallback) != PHASE_PATTERN)
        add_reasons(&reason, decision->failures, fallback);
    decision->status = QUANT_STATUS_MATCH_FAILED;
    decision->rule = closest->rule;
    decision->span = closest->span;
    decision->reason = text_get_string(&reason);
}
