#include "runtime/engine/analysis.h"
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/table.h"

// The language has no unbounded loops or recursion, so only a pathological rule reaches these
// limits.
enum { MAX_STEPS = 10 * 1000 * 1000, MAX_DEPTH = 4 * MAX_NESTING };

EvalContext eval_context_new(Engine *engine, Node *root, BuildMode build_mode) {
    return (EvalContext){.engine = engine,
                         .context = engine->context,
                         .arena = engine->model->arena,
                         .root = root,
                         .build_mode = build_mode,
                         .opset = model_get_opset(engine->model, "")};
}

static Datum set_failure(EvalContext *eval, bool is_rule_error, const char *format,
                         va_list arguments) {
    if (!eval_has_failed(eval))
        eval->failure = (EvalFailure){.message = format_v(eval->arena, format, arguments),
                                      .is_rule_error = is_rule_error};
    return NONE;
}

Datum reject_match(EvalContext *eval, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_failure(eval, false, format, arguments);
    va_end(arguments);
    return NONE;
}

Datum raise_rule_error(EvalContext *eval, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_failure(eval, true, format, arguments);
    va_end(arguments);
    return NONE;
}

Datum reject_node(EvalContext *eval, const char *format, ...) {
    if (eval_has_failed(eval)) return NONE;
    va_list arguments;
    va_start(arguments, format);
    set_failure(eval, false, format, arguments);
    va_end(arguments);
    eval->failure.is_violation = true;
    return NONE;
}

bool require_known(EvalContext *eval, Datum datum, const char *subject) {
    if (datum.unknown)
        reject_match(eval, "%s depends on %s", subject, datum_describe_unknown(datum));
    return !eval_has_failed(eval);
}

bool ensure_no_rule_error(const EvalContext *eval) {
    if (!eval->failure.is_rule_error) return true;
    Text text = {eval->arena};
    Span span = eval->failure.span;
    text_add(&text, "%s", string_escape(text.arena, eval->failure.message));
    if (eval->rule) {
        text_add(&text, ", in rule `%s`", eval->rule->header.name.text);
        if (!span.source) span = eval->rule->header.name.span;
    }
    if (eval->root) text_add(&text, ", at %s", format_node_label(text.arena, eval->root));
    return span.source ? fail_at(eval->context, span, text_get_string(&text))
                       : fail(eval->context, "%s", text_get_string(&text));
}

// Calls -------------------------------------------------------------------------------------------

static const Expr *get_operand(const Expr *expr, size_t index) {
    return expr->arguments.items[index].value;
}

DatumList evaluate_list(EvalContext *eval, Frame frame, Arguments arguments) {
    Vec(Datum) items = {.items = NEW_ARRAY(eval->arena, Datum, arguments.count),
                        .capacity = arguments.count};
    EACH (argument, arguments) {
        Datum datum = evaluate(eval, frame, argument.value);
        if (!argument.spread) {
            PUSH(eval->arena, items, datum);
            continue;
        }
        Datum spread = convert_to_list(eval, datum);
        if (!require_known(eval, spread, "a list that is spread") ||
            !add_steps(eval, spread.list.count))
            break;
        EACH (item, spread.list) PUSH(eval->arena, items, item);
    }
    return (DatumList){.items = items.items, .count = items.count};
}

static Datum call_builtin(EvalContext *eval, Frame frame, const Expr *call) {
    Datum arguments[MAX_BUILTIN_PARAMETERS] = {};
    for (size_t i = 0; i < call->arguments.count; i++)
        if (get_operand(call, i)) arguments[i] = evaluate(eval, frame, get_operand(call, i));
    return eval_has_failed(eval) ? NONE : builtin_call(eval, call->builtin, arguments);
}

static Datum call_definition(EvalContext *eval, Frame frame, const Expr *call,
                             size_t output_count) {
    const Definition *definition = call->definition;
    Frame callee;
    callee[0] = NONE;
    for (size_t i = 0; i < definition->parameters.count; i++) {
        const Expr *argument = get_operand(call, i),
                   *default_value = definition->parameters.items[i].value;
        callee[i] = argument        ? evaluate(eval, frame, argument)
                    : default_value ? evaluate(eval, callee, default_value)
                                    : NONE;
    }
    if (definition->direction) return analysis_get_fact(eval, definition, callee[0]);
    return evaluate_outputs(eval, callee, definition->body, output_count);
}

// Clears the failure of `eval` and passes it to Lua: returns the message of a rule error, or stores
// a match failure in `result` as false with a reason.
static const char *forward_failure_to_hook(EvalContext *eval, Datum *result) {
    EvalFailure failure = eval->failure;
    eval->failure = (EvalFailure){};
    if (failure.message && !failure.is_rule_error)
        *result = datum_false_with_reason(failure.message);
    return failure.is_rule_error ? failure.message : nullptr;
}

static const char *call_from_hook(void *caller, const char *name, DatumList arguments,
                                  Datum *result) {
    *result = builtin_call_named(caller, name, arguments);
    return forward_failure_to_hook(caller, result);
}

static const char *get_option_for_hook(void *caller, const char *name, Datum *result) {
    EvalContext *eval = caller;
    const Option *option = rules_find_option(eval->engine->rules, name);
    *result = option ? evaluate_option(eval, option)
                     : raise_rule_error(eval, "there is no option `%s`", name);
    return forward_failure_to_hook(eval, result);
}

static void print_from_hook(void *caller, Span span, const char *text) {
    const Observer *observer = &((EvalContext *)caller)->engine->observer;
    if (observer->on_print) observer->on_print(observer->user, span, text);
}

Datum evaluate_hook(EvalContext *eval, const Hook *hook, DatumList arguments) {
    if (eval->in_hook)
        return raise_rule_error(eval, "a hook cannot read an option that calls another hook");
    if (eval_has_failed(eval)) return NONE;

    Datum result = NONE;
    HookError error;
    eval->in_hook = true;
    if (!hooks_call(eval->engine->rules->hooks, hook, arguments,
                    (HookHost){.call = call_from_hook,
                               .option = get_option_for_hook,
                               .print = print_from_hook,
                               .caller = eval},
                    eval->arena, &result, &error))
        eval->failure =
            (EvalFailure){.message = error.message, .span = error.span, .is_rule_error = true};
    eval->in_hook = false;
    return result;
}

// Expressions -------------------------------------------------------------------------------------

bool add_steps(EvalContext *eval, size_t steps) {
    eval->steps += steps;
    if (eval->steps > MAX_STEPS)
        raise_rule_error(eval, "evaluation exceeds the limit of %d steps", MAX_STEPS);
    return !eval_has_failed(eval);
}

static Datum evaluate_comprehension(EvalContext *eval, Frame frame, const Expr *expr) {
    Datum source = convert_to_list(eval, evaluate(eval, frame, get_operand(expr, 1)));
    if (source.kind == DATUM_NONE) return source;
    Datum results = datum_list(eval->arena, source.list.count);
    results.list.count = 0;
    for (size_t i = 0; i < source.list.count && !eval_has_failed(eval); i++) {
        frame[expr->slot] = source.list.items[i];
        Datum is_selected = expr->arguments.count > 2 ? evaluate(eval, frame, get_operand(expr, 2))
                                                      : datum_bool(true);
        if (is_selected.unknown == UNKNOWN_COMPARISON) return is_selected;
        if (datum_is_true(is_selected))
            results.list.items[results.list.count++] = evaluate(eval, frame, get_operand(expr, 0));
    }
    return results;
}

static Datum evaluate_stored(EvalContext *eval, Frame frame, const Expr *expr) {
    bool saved_no_fold = eval->no_fold;
    eval->no_fold = true;
    Datum result = evaluate(eval, frame, get_operand(expr, 0));
    eval->no_fold = saved_no_fold;
    return result;
}

static Datum evaluate_conditional(EvalContext *eval, Frame frame, const Expr *expr,
                                  size_t output_count) {
    Datum first = evaluate(eval, frame, get_operand(expr, 0));
    bool is_true = datum_is_true(first);
    bool is_undecided = first.unknown == UNKNOWN_COMPARISON;
    if (expr->kind == EXPR_IF)
        return is_undecided ? first
                            : evaluate_outputs(eval, frame, get_operand(expr, is_true ? 1 : 2),
                                               output_count);
    bool short_circuits = expr->kind == EXPR_AND  ? !is_true
                          : expr->kind == EXPR_OR ? is_true
                                                  : first.kind != DATUM_NONE;
    if (short_circuits) return first;
    Datum second = evaluate_outputs(eval, frame, get_operand(expr, 1), output_count);
    return expr->kind == EXPR_OR && is_undecided && !datum_is_true(second) ? first : second;
}

static Datum dispatch_expr(EvalContext *eval, Frame frame, const Expr *expr, size_t output_count) {
    switch (expr->kind) {
    case EXPR_LITERAL: return expr->literal;
    case EXPR_VARIABLE: return frame[expr->slot];
    case EXPR_OPTION: return evaluate_option(eval, expr->option);
    case EXPR_FIRED: return datum_bool(eval->engine->fired[expr->rule->index] > 0);
    case EXPR_LIST:
        return (Datum){.kind = DATUM_LIST, .list = evaluate_list(eval, frame, expr->arguments)};
    case EXPR_EACH: return evaluate_comprehension(eval, frame, expr);
    case EXPR_NODE: return build_node(eval, frame, expr, output_count);
    case EXPR_STORED: return evaluate_stored(eval, frame, expr);
    case EXPR_TABLE: return table_look_up(expr->table, frame[0].list);
    case EXPR_BUILTIN: return call_builtin(eval, frame, expr);
    case EXPR_DEFINITION: return call_definition(eval, frame, expr, output_count);
    case EXPR_HOOK:
        return evaluate_hook(eval, expr->hook, evaluate_list(eval, frame, expr->arguments));
    case EXPR_AND:
    case EXPR_OR:
    case EXPR_COALESCE:
    case EXPR_IF: return evaluate_conditional(eval, frame, expr, output_count);
    case EXPR_NAME:
    case EXPR_CALL: break; // already resolved by the checker
    }
    return NONE;
}

Datum evaluate_outputs(EvalContext *eval, Frame frame, const Expr *expr, size_t count) {
    if (eval_has_failed(eval)) return NONE;
    Datum result = NONE;
    if (++eval->depth > MAX_DEPTH)
        raise_rule_error(eval, "this expression is recursive or nested too deeply");
    else if (add_steps(eval, 1))
        result = dispatch_expr(eval, frame, expr, count);
    eval->depth--;

    if (!eval_has_failed(eval)) return result;
    if (!eval->failure.span.source) eval->failure.span = expr->span;
    return NONE;
}

Datum evaluate(EvalContext *eval, Frame frame, const Expr *expr) {
    return evaluate_outputs(eval, frame, expr, 0);
}

// Clauses -----------------------------------------------------------------------------------------

void bind_clause(EvalContext *eval, Frame frame, const Clause *clause) {
    size_t count = clause->targets.count;
    Datum value = evaluate_outputs(eval, frame, clause->value, count > 1 ? count : 0);
    DatumList parts =
        count > 1 ? convert_to_list(eval, value).list : (DatumList){.items = &value, .count = 1};
    if (count > 1 && value.kind != DATUM_NONE && parts.count != count && !eval_has_failed(eval)) {
        raise_rule_error(eval, "expected %zu values to unpack, found %zu", count, parts.count);
        eval->failure.span = clause->value->span;
    }
    for (size_t i = 0; i < count; i++)
        frame[clause->targets.items[i]->slot] =
            i < parts.count ? parts.items[i] : datum_unknown(value.unknown);
}

// Returns the first operand of `and` that is false, or nullptr. `result` receives its value.
static const Expr *find_false_conjunct(EvalContext *eval, Frame frame, const Expr *expr,
                                       Datum *result) {
    if (expr->kind != EXPR_AND) {
        *result = evaluate(eval, frame, expr);
        return datum_is_true(*result) ? nullptr : expr;
    }
    const Expr *first = find_false_conjunct(eval, frame, get_operand(expr, 0), result);
    return first ? first : find_false_conjunct(eval, frame, get_operand(expr, 1), result);
}

bool test_clause(EvalContext *eval, Frame frame, const Clause *clause) {
    Datum result;
    const Expr *conjunct = find_false_conjunct(eval, frame, clause->value, &result);
    if (!conjunct) return true;

    const char *reason = result.kind == DATUM_BOOL ? result.reason : nullptr;
    if (result.unknown)
        reason =
            format(eval->arena, "`%s` depends on %s", span_format_text(eval->arena, conjunct->span),
                   datum_describe_unknown(result));
    if (clause->detail) reason = convert_to_text(eval, evaluate(eval, frame, clause->detail));
    if (!eval_has_failed(eval))
        eval->failure = (EvalFailure){.message = reason ? reason : conjunct->failure_message,
                                      .span = conjunct->span};
    return false;
}
