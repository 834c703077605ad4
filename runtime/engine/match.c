// Runs the clauses of a rule on a node.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/matcher.h"
#include "runtime/engine/op_schema.h"
#include "runtime/engine/rule_monitor.h"

enum { CLAUSE_PROGRESS = 1000 };

Match match_single_node(Engine *engine, Node *node, BuildMode build_mode) {
    Match match = {.eval = eval_context_new(engine, node, build_mode)};
    PUSH(match.eval.arena, match.matched, node);
    return match;
}

void match_add_replacement(Match *match, Value *original, Datum datum) {
    if (original)
        PUSH(match->eval.arena, match->results,
             (MatchResult){.original = original, .datum = datum});
}

// Clauses -----------------------------------------------------------------------------------------

static const char OUTSIDE_CONSUMER[] =
    "a tensor inside the pattern has a consumer outside it; `shared` allows that";

static bool run_match(Matcher *matcher, const Clause *clause) {
    Clauses clauses = matcher->eval->rule->clauses;
    Span span = clause->pattern->span;
    if (!match_statement(matcher, clause, clause == clauses.items))
        return record_mismatch(matcher, span, nullptr);
    bool is_last = true;
    for (const Clause *later = clause + 1; later < clauses.items + clauses.count; later++)
        is_last &= !later->pattern;
    return !is_last || !matcher->exclusive || matcher->eval->rule->has_computed_targets ||
           is_self_contained(matcher) || record_mismatch(matcher, span, OUTSIDE_CONSUMER);
}

// If a `let` selects the values to replace, the roots are known only in the `rewrite` clause.
static void check_computed_roots(Matcher *matcher, Values originals) {
    EACH (original, originals)
        if (original) PUSH(matcher->eval->arena, matcher->roots, original->producer);
    if (!is_self_contained(matcher)) reject_match(matcher->eval, "%s", OUTSIDE_CONSUMER);
}

// Appends the values that `target` names, with nullptr for an absent one. Returns whether it is a
// list.
static bool collect_target_values(Matcher *matcher, const Pattern *target, Values *values) {
    EvalContext *eval = matcher->eval;
    Datum named = target->slot == NO_SLOT ? NONE : matcher->frame[target->slot];
    if (target->output != NO_SLOT)
        named = target->variadic ? get_output_list(eval->arena, eval->root, (size_t)target->output)
                                 : datum_value(node_get_output(eval->root, (size_t)target->output));
    DatumList items =
        named.kind == DATUM_LIST ? named.list : (DatumList){.items = &named, .count = 1};
    EACH (item, items) {
        if (item.kind != DATUM_VALUE && item.kind != DATUM_NONE)
            raise_rule_error(eval, "`%s` is %s, which `rewrite` cannot replace", target->name.text,
                             datum_get_kind_name(item.kind));
        PUSH(eval->arena, *values, item.kind == DATUM_VALUE ? item.value : nullptr);
    }
    return named.kind == DATUM_LIST;
}

static void run_rewrite(Matcher *matcher, const Clause *clause) {
    EvalContext *eval = matcher->eval;
    Values originals = {};
    bool has_list = false;
    EACH (target, clause->targets) has_list |= collect_target_values(matcher, target, &originals);
    if (eval->rule->has_computed_targets) check_computed_roots(matcher, originals);

    size_t count = originals.count;
    Datum value = evaluate_outputs(eval, matcher->frame, clause->value, count);
    bool is_single =
        count == 1 && !has_list && (value.kind != DATUM_LIST || eval->build_mode == BUILD_NODES);
    DatumList results = is_single ? (DatumList){.items = &value, .count = 1}
                                  : convert_to_outputs(eval->arena, value);
    EACH (result, results) require_known(eval, result, "its result");
    if (value.kind == DATUM_NONE && !eval->input_specs)
        reject_match(eval, "the result of the rewrite is unknown");
    if (results.count != count && eval->build_mode == BUILD_NODES)
        raise_rule_error(eval, "the pattern has %zu outputs, but the rewrite has %zu results",
                         count, results.count);
    for (size_t i = 0; i < count && i < results.count && !eval_has_failed(eval); i++)
        match_add_replacement(matcher->match, originals.items[i], results.items[i]);
}

static void run_fact(Matcher *matcher, const Clause *clause) {
    EvalContext *eval = matcher->eval;
    DatumList subjects =
        convert_to_outputs(eval->arena, evaluate(eval, matcher->frame, clause->detail));
    Datum fact = evaluate(eval, matcher->frame, clause->value);
    if (fact.kind == DATUM_NONE) reject_match(eval, "the fact is unknown");
    EACH (subject, subjects)
        if (subject.kind == DATUM_VALUE) match_add_replacement(matcher->match, subject.value, fact);
}

static bool run_clause(Matcher *matcher, const Clause *clause) {
    EvalContext *eval = matcher->eval;
    Match *match = matcher->match;
    Datum *frame = matcher->frame, value;
    switch (clause->kind) {
    case CLAUSE_MATCH:
    case CLAUSE_EACH: return run_match(matcher, clause);
    case CLAUSE_WHEN: test_clause(eval, frame, clause); break;
    case CLAUSE_LET: bind_clause(eval, frame, clause); break;
    case CLAUSE_REWRITE: run_rewrite(matcher, clause); break;
    case CLAUSE_FACT: run_fact(matcher, clause); break;
    case CLAUSE_BECAUSE:
        match->reason = convert_to_text(eval, evaluate(eval, frame, clause->value));
        break;
    case CLAUSE_SAVES:
        value = coerce_datum(eval, PARAM_NUMBER, evaluate(eval, frame, clause->value));
        match->follows = value.kind != DATUM_NONE;
        match->saves = match->follows ? datum_get_number(value) : 0;
        break;
    case CLAUSE_SET:
        value = validate_option_value(eval, clause->option, evaluate(eval, frame, clause->value));
        PUSH(eval->arena, match->settings, (Setting){.option = clause->option, .value = value});
        break;
    default: break;
    }
    if (!eval_has_failed(eval)) return true;
    if (!eval->failure.span.source) eval->failure.span = clause->value->span;
    return record_mismatch(matcher, eval->failure.span, eval->failure.message);
}

// Rules -------------------------------------------------------------------------------------------

static bool run_pass(Matcher *matcher, const Rule *rule, MatchFailure *nearest) {
    EACH_REF (clause, rule->clauses) {
        if (run_clause(matcher, clause)) {
            matcher->progress += CLAUSE_PROGRESS;
            continue;
        }
        bool is_monitored = matcher->eval->engine->observer.monitor;
        if (!nearest && !is_monitored) return false;
        MatchFailure failure = {.rule = rule,
                                .progress = matcher->progress,
                                .span = matcher->failure_span,
                                .reason = matcher->reason,
                                .clause = clause,
                                .found = matcher->found,
                                .constraint = matcher->constraint};
        if (nearest && (!nearest->rule || failure.progress >= nearest->progress))
            *nearest = failure;
        if (is_monitored)
            monitor_record_mismatch(matcher->eval, matcher->frame, &failure, matcher->subject);
        return false;
    }
    return true;
}

bool match_rule(Engine *engine, const Rule *rule, Node *node, int opset, Match *match,
                MatchFailure *nearest) {
    bool is_once = rule->header.modifiers.once || rule->stage == STAGE_INTERFACE;
    if (is_once && node->rule == rule->header.name.text) return false;
    bool rewrites = is_rewrite_stage(rule->stage);
    // An `infer` rule builds nodes only to fold them.
    BuildMode build_mode = rewrites || rule->stage == STAGE_INFER ? BUILD_NODES
                           : rule->stage == STAGE_QUANTIZE        ? BUILD_ANNOTATION
                                                                  : BUILD_NOTHING;
    Frame frame;
    Choices choices = {};
    do {
        *match = (Match){.eval = eval_context_new(engine, node, build_mode)};
        match->eval.rule = rule;
        match->eval.opset = opset;
        Matcher matcher = {.match = match,
                           .eval = &match->eval,
                           .frame = frame,
                           .exclusive = rewrites,
                           .choices = &choices};
        if (run_pass(&matcher, rule, nearest)) {
            if (engine->observer.monitor) monitor_record_match(&match->eval);
            return true;
        }
        if (!ensure_no_rule_error(&match->eval)) return false;
    } while (choices_advance(&choices));
    return false;
}

const char *format_match_failure(Arena *arena, const MatchFailure *miss) {
    if (miss->reason) return miss->reason;
    const char *pattern = span_format_text(arena, miss->span),
               *constraint_text =
                   miss->constraint ? span_format_text(arena, miss->constraint->span) : "";
    if (string_equal(constraint_text, "const"))
        return format(arena, "`%s` requires a constant, but the value is computed at run time",
                      pattern);
    if (!string_equal(constraint_text, "float") && !dtype_from_name(constraint_text))
        return format(arena, "it does not match `%s`", pattern);
    return miss->found.element
               ? format(arena, "the tensor type is %s", dtype_get_name(miss->found.element))
               : "the tensor type is unknown";
}
