// Most records come from the engine's own attempts. The engine skips a rule if the operands of a
// node exclude it or another rule applies first, so the monitor also probes: it matches the rule
// before another rule replaces the node, and at the end of the stage.
#include "runtime/engine/rule_monitor.h"

#include "runtime/engine/op_schema.h"

RuleMonitor *monitor_new(Arena *arena, const Rules *rules) {
    return BOX(arena, RuleMonitor, .arena = arena,
               .records_by_rule = NEW_ARRAY(arena, RuleRecord *, rules->rules.count));
}

void monitor_watch_rule(RuleMonitor *monitor, const Rule *rule) {
    RuleRecord **record = &monitor->records_by_rule[rule->index];
    if (*record) return;
    *record = BOX(monitor->arena, RuleRecord, .rule = rule);
    PUSH(monitor->arena, monitor->records, *record);
}

static void add_unique_string(Arena *arena, Strings *strings, Map *set, const char *string) {
    if (map_get(set, string)) return;
    PUSH(arena, *strings, format(arena, "%s", string));
    map_put(arena, set, string, strings);
}

void monitor_collect_node_names(RuleMonitor *monitor, const Model *model) {
    Arena *scratch = arena_new(monitor->arena);
    Nodes nodes = model_collect_nodes(model, scratch);
    EACH (node, nodes)
        EACH (origin, node->origins)
            add_unique_string(monitor->arena, &monitor->node_names, &monitor->node_name_set,
                              origin->name);
    arena_free(scratch);
}

static const Operator *find_root_operator(const Rule *rule, const Node *node) {
    return find_member_operator(&get_root_pattern(rule)->operators, node->op);
}

// A node keeps its label when a rule rebuilds it or the model is copied.
RuleAttempt *monitor_get_attempt(RuleMonitor *monitor, RuleRecord *record, const Node *node) {
    const Origin *origin = node->origins.count ? node->origins.items[0] : nullptr;
    const void *key[] = {find_root_operator(record->rule, node), origin, origin ? nullptr : node};
    if (!key[0]) return nullptr;
    RuleAttempt **attempt = (RuleAttempt **)map_find_or_insert(
        monitor->arena, &record->attempts_by_node, (const void *)key, sizeof key);
    if (*attempt) return *attempt;
    *attempt = BOX(monitor->arena, RuleAttempt, .origin = origin, .progress = INT_MIN,
                   .node_label = format_node_label(monitor->arena, node));
    PUSH(monitor->arena, record->attempts, *attempt);
    return *attempt;
}

// Returns the record of `rule` if its attempts on the model of `engine` count, or nullptr.
static RuleRecord *find_active_record(const Engine *engine, const Rule *rule) {
    const RuleMonitor *monitor = engine->observer.monitor;
    if (!rule || engine->statistics_requests ||
        (engine->observer.is_on_copy && rule->stage < STAGE_MEASURE) ||
        (monitor->stops_at_first_firing && engine->fired[rule->index]))
        return nullptr;
    return monitor->records_by_rule[rule->index];
}

// Returns the attempt of `rule` at `node`, reset to `progress`; or nullptr if an earlier one came
// at least as far.
static RuleAttempt *advance_attempt(const Engine *engine, const Rule *rule, const Node *node,
                                    int progress) {
    RuleRecord *record = find_active_record(engine, rule);
    RuleAttempt *attempt =
        record ? monitor_get_attempt(engine->observer.monitor, record, node) : nullptr;
    if (!attempt || attempt->has_fired || attempt->progress >= progress) return nullptr;
    *attempt = (RuleAttempt){
        .origin = attempt->origin, .node_label = attempt->node_label, .progress = progress};
    return attempt;
}

static void record_firing(const Engine *engine, const Rule *rule, const Node *node) {
    RuleRecord *record = find_active_record(engine, rule);
    if (record) monitor_get_attempt(engine->observer.monitor, record, node)->has_fired = true;
}

// Details -----------------------------------------------------------------------------------------

// Returns a copy of `engine` on which evaluation has no visible effect.
static Engine make_silent_engine(const Engine *engine) {
    Engine copy = *engine;
    copy.observer = (Observer){};
    copy.pinned = NEW_ARRAY(engine->model->arena, bool, engine->rules->pins.count);
    return copy;
}

const char *format_operand_values(const EvalContext *eval, Frame frame, const Expr *expr) {
    Engine engine = make_silent_engine(eval->engine);
    Text text = {.arena = eval->context->arena};
    EACH (operand, expr->arguments) {
        if (expr->kind != EXPR_BUILTIN || !operand.value || operand.value->kind == EXPR_LITERAL)
            continue;
        EvalContext operand_eval = eval_context_new(&engine, eval->root, BUILD_NOTHING);
        Datum datum = evaluate(&operand_eval, frame, operand.value);
        const char *source_text = span_format_text(text.arena, operand.value->span),
                   *value = datum_format(eval->context, datum);
        if (!eval_has_failed(&operand_eval) && datum.kind != DATUM_BOOL &&
            datum.kind != DATUM_VALUE && !string_equal(source_text, value))
            text_add(&text, "%s%s is %s", text.length ? ", and " : "", source_text, value);
    }
    return text.length ? text_get_string(&text) : nullptr;
}

static const Expr *find_conjunct(const Expr *condition, Span span) {
    if (condition->kind != EXPR_AND)
        return condition->span.begin == span.begin && condition->span.source == span.source
                   ? condition
                   : nullptr;
    const Expr *first = find_conjunct(condition->arguments.items[0].value, span);
    return first ? first : find_conjunct(condition->arguments.items[1].value, span);
}

static const char *describe_consumers(Arena *arena, const Value *value) {
    enum { MAX_LISTED_CONSUMERS = 4 };
    Text text = {.arena = arena};
    size_t count = 0;
    EACH_USE (use, value)
        if (count++ < MAX_LISTED_CONSUMERS)
            text_add(&text, "%s%s", text.length ? ", " : "",
                     use->node ? format_node_label(arena, use->node) : "the graph's outputs");
    return format(arena, "'%s' is read by %s%s", value->name, text_get_string(&text),
                  count > MAX_LISTED_CONSUMERS ? " and others" : "");
}

// Gives only the rank if the symbolic sizes are too long to read.
static const char *describe_type(Context *context, Datum value) {
    enum { MAX_SHAPE_LENGTH = 48 };
    Arena *arena = context->arena;
    Type type = datum_get_type(value);
    if (!type.element) return "of unknown type";
    const char *element = dtype_get_name(type.element);
    if (type.rank == UNKNOWN_RANK) return format(arena, "%s of unknown rank", element);
    const char *shape = datum_format(context, get_shape_list(arena, value));
    return strlen(shape) <= MAX_SHAPE_LENGTH ? format(arena, "%s%s", element, shape)
                                             : format(arena, "%s of rank %d", element, type.rank);
}

static const char *describe_subject(Context *context, Datum subject) {
    Arena *arena = context->arena;
    const Value *value = subject.kind == DATUM_VALUE ? subject.value : nullptr;
    if (!value || value->constant)
        return format(arena, "found %s",
                      datum_format(context, value ? datum_tensor(value->constant) : subject));
    const Node *producer = value->producer;
    const char *type = describe_type(context, subject);
    if (!producer) return format(arena, "found the graph input '%s', %s", value->name, type);
    return format(arena, "found %s%s with %zu input%s%s, %s",
                  producer->outputs[0] == value ? "" : "a later output of ",
                  format_node_label(arena, producer), producer->input_count,
                  get_plural_suffix(producer->input_count),
                  producer->rule ? format(arena, ", created by `%s`", producer->rule) : "", type);
}

// Events ------------------------------------------------------------------------------------------

void monitor_record_mismatch(const EvalContext *eval, Frame frame, const MatchFailure *failure,
                             Datum subject) {
    RuleAttempt *attempt = advance_attempt(eval->engine, eval->rule, eval->root, failure->progress);
    if (!attempt) return;
    Arena *arena = eval->engine->observer.monitor->arena;
    const Clause *clause = failure->clause;
    attempt->span = failure->span;
    attempt->reason = format(arena, "%s", format_match_failure(arena, failure));
    const Expr *conjunct =
        clause->kind == CLAUSE_WHEN ? find_conjunct(clause->value, failure->span) : nullptr;
    if (conjunct && !eval->failure.is_rule_error)
        attempt->detail = format_operand_values(eval, frame, conjunct);
    else if (subject.kind == DATUM_VALUE && failure->reason && !failure->constraint)
        attempt->detail = describe_consumers(arena, subject.value); // one is outside the pattern
    else if (!is_absent(subject))
        attempt->detail = describe_subject(eval->context, subject);
}

// A match is not yet a firing if a commit or the solver can still reject it.
void monitor_record_match(const EvalContext *eval) {
    const Rule *rule = eval->rule;
    if (is_rewrite_stage(rule->stage) || rule->stage == STAGE_QUANTIZE)
        advance_attempt(eval->engine, rule, eval->root, PROGRESS_MATCHED);
    else
        record_firing(eval->engine, rule, eval->root);
}

void monitor_record_rejected_rewrite(const EvalContext *eval) {
    RuleAttempt *attempt = advance_attempt(eval->engine, eval->rule, eval->root, PROGRESS_ACTION);
    if (!attempt) return;
    attempt->span = find_clause(eval->rule->clauses, CLAUSE_REWRITE)->value->span;
    attempt->reason = format(eval->engine->observer.monitor->arena, "%s", eval->failure.message);
}

// The run would not have tried this match, so an error in it is not reported.
static bool probe_rule(const Engine *engine, const Rule *rule, Node *node, int opset) {
    if (engine->context->status != STATUS_OK) return false;
    Engine copy = make_silent_engine(engine);
    copy.observer =
        (Observer){.monitor = engine->observer.monitor, .is_on_copy = engine->observer.is_on_copy};
    Match match;
    bool matches = match_rule(&copy, rule, node, opset, &match, nullptr);
    clear_error(engine->context);
    return matches;
}

// `applied_rule` replaces `node`. It is nullptr for constant folding.
static void record_replacement(Engine *engine, RuleRecord *record, Node *node,
                               const Rule *applied_rule, int opset) {
    RuleMonitor *monitor = engine->observer.monitor;
    const Rule *rule = record->rule;
    Stage stage = applied_rule ? applied_rule->stage : STAGE_PREPARE;
    RuleAttempt *attempt = nullptr;
    if (stage < rule->stage)
        attempt = advance_attempt(engine, rule, node, PROGRESS_NODE_REPLACED);
    else if (stage == rule->stage && is_rule_active(engine, rule, opset) &&
             probe_rule(engine, rule, node, opset))
        attempt = monitor_get_attempt(monitor, record, node);
    if (!attempt || attempt->reason) return;

    const char *subject = applied_rule
                              ? format(monitor->arena, "`%s`", applied_rule->header.name.text)
                              : "constant folding";
    if (applied_rule) attempt->span = applied_rule->header.name.span;
    attempt->reason = stage == rule->stage
                          ? format(monitor->arena, "%s was applied first", subject)
                          : format(monitor->arena, "%s replaced the node in the earlier stage `%s`",
                                   subject, get_stage_name(stage));
}

void monitor_record_rewrite(Engine *engine, const Rewrite *rewrite) {
    record_firing(engine, rewrite->rule, rewrite->matched.items[0]);
    if (engine->observer.is_on_copy && (!rewrite->rule || rewrite->rule->stage < STAGE_MEASURE))
        return;
    EACH (record, engine->observer.monitor->records) {
        if (record->rule == rewrite->rule || !find_active_record(engine, record->rule)) continue;
        EACH (node, rewrite->matched)
            if (find_root_operator(record->rule, node))
                record_replacement(engine, record, node, rewrite->rule, rewrite->opset);
    }
}

// `quantize` rules are probed on the output of `lift`. The engine tries the rules of `upgrade` and
// of the other stages that do not rewrite on every node.
static bool is_probed_after(Stage rule_stage, Stage stage) {
    return rule_stage == STAGE_QUANTIZE ? stage == STAGE_LIFT
                                        : rule_stage == stage && stage != STAGE_UPGRADE;
}

void monitor_record_stage_end(const Engine *engine, Stage stage) {
    RuleMonitor *monitor = engine->observer.monitor;
    if (engine->observer.is_on_copy && stage < STAGE_MEASURE) return;
    monitor->has_run[stage] = true;
    int opset = model_get_opset(engine->model, "");
    Nodes nodes = {};
    EACH (record, monitor->records) {
        const Rule *rule = record->rule;
        if (!is_probed_after(rule->stage, stage) || !find_active_record(engine, rule) ||
            !is_rule_active(engine, rule, opset))
            continue;
        if (!nodes.count) nodes = model_collect_nodes(engine->model, engine->model->arena);
        EACH (node, nodes)
            if (find_root_operator(rule, node)) probe_rule(engine, rule, node, opset);
    }
}

void monitor_record_glob(const EvalContext *eval, const char *glob) {
    RuleMonitor *monitor = eval->engine->observer.monitor;
    RuleRecord *record = eval->rule ? monitor->records_by_rule[eval->rule->index] : nullptr;
    if (record) add_unique_string(monitor->arena, &record->globs, &record->glob_set, glob);
}
