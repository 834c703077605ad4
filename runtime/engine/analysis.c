// Facts are computed from a stack instead of by recursion, since a chain of them is as long as the
// graph is deep. A rule that needs a fact that is not yet known gets an unknown, and runs again
// once it is. A fact that depends on itself stays unknown to that rule.
#include "runtime/engine/analysis.h"

#include "runtime/engine/match.h"

typedef struct Fact {
    const Definition *analysis;
    Value *value;
    enum { FACT_NEEDED, FACT_STARTED, FACT_KNOWN } state;
    Datum datum;
} Fact;

typedef struct AnalysisState {
    Map facts;   // by analysis and value
    Map indexes; // the RuleIndex of each analysis
    Vec(Fact *) stack;
} AnalysisState;

static Fact *get_fact(Model *model, const Definition *analysis, Value *value) {
    if (!model->analyses) model->analyses = NEW(model->arena, AnalysisState);
    const void *key[] = {analysis, value};
    Fact **fact =
        (Fact **)map_find_or_insert(model->arena, &model->analyses->facts, key, sizeof key);
    if (!*fact) *fact = BOX(model->arena, Fact, .analysis = analysis, .value = value);
    return *fact;
}

static const RuleIndex *get_rule_index(const Engine *engine, const Definition *analysis) {
    Model *model = engine->model;
    RuleIndex *index = map_get_by_address(&model->analyses->indexes, analysis);
    if (index) return index;
    index = NEW(model->arena, RuleIndex);
    RuleList rules = build_rule_index(engine, STAGE_INFER, model_get_opset(model, "")).all;
    EACH (rule, rules)
        if (rule->analysis == analysis) index_add(model->arena, index, rule);
    map_put_by_address(model->arena, &model->analyses->indexes, analysis, index);
    return index;
}

static Datum evaluate_for_subject(EvalContext *eval, const Expr *expr, Datum subject) {
    Frame frame;
    frame[0] = subject;
    return evaluate(eval, frame, expr);
}

// Computing one fact ------------------------------------------------------------------------------

static Datum compute_default(Engine *engine, const Fact *fact) {
    EvalContext eval = eval_context_new(engine, fact->value->producer, BUILD_NOTHING);
    Datum datum = evaluate_for_subject(&eval, fact->analysis->body, datum_value(fact->value));
    ensure_no_rule_error(&eval);
    return datum;
}

// Returns the results of the first rule that matches `node`, if the rules lacked no fact.
static Match apply_first_rule(Engine *engine, const Fact *fact, Node *node) {
    const AnalysisState *state = engine->model->analyses;
    size_t stack_size = state->stack.count;
    RuleList rules = get_operator_rules(get_rule_index(engine, fact->analysis), node);
    EACH (rule, rules) {
        Match match;
        bool matches =
            match_rule(engine, rule, node, model_get_opset(engine->model, ""), &match, nullptr);
        if (state->stack.count > stack_size) break;
        if (!matches) continue;
        engine->fired[rule->index]++;
        return match;
    }
    return (Match){};
}

static Datum compute_forward(Engine *engine, const Fact *fact) {
    Node *producer = fact->value->constant ? nullptr : fact->value->producer;
    Match match = producer ? apply_first_rule(engine, fact, producer) : (Match){};
    EACH (result, match.results)
        if (result.original == fact->value) return result.datum;
    return compute_default(engine, fact);
}

typedef Vec(Datum) Union;

static void add_to_union(Engine *engine, Union *items, Datum list) {
    DatumList added = list.kind == DATUM_LIST ? list.list : (DatumList){};
    EACH (item, added) {
        bool is_member = false;
        EACH (member, *items) is_member = is_member || datum_equal(engine->context, member, item);
        if (!is_member) PUSH(engine->model->arena, *items, item);
    }
}

// The consumer of a subgraph's output is the node that owns the subgraph.
static Datum compute_backward(Engine *engine, const Fact *fact) {
    Union items = {};
    add_to_union(engine, &items, compute_default(engine, fact));
    EACH_USE (use, fact->value) {
        Node *consumer = use->node            ? use->node
                         : fact->value->graph ? fact->value->graph->owner
                                              : nullptr;
        Match match = consumer ? apply_first_rule(engine, fact, consumer) : (Match){};
        EACH (result, match.results)
            if (result.original == fact->value) add_to_union(engine, &items, result.datum);
    }
    return (Datum){.kind = DATUM_LIST, .list = {.items = items.items, .count = items.count}};
}

// Queries -----------------------------------------------------------------------------------------

static void compute_stacked_facts(Engine *engine) {
    AnalysisState *state = engine->model->analyses;
    while (state->stack.count) {
        size_t stack_size = state->stack.count;
        Fact *fact = LAST(state->stack);
        if (fact->state != FACT_KNOWN && engine->context->status == STATUS_OK) {
            fact->state = FACT_STARTED;
            fact->datum = fact->analysis->direction == DIRECTION_FORWARD
                              ? compute_forward(engine, fact)
                              : compute_backward(engine, fact);
        }
        if (state->stack.count > stack_size) continue;
        fact->state = FACT_KNOWN;
        state->stack.count--;
    }
}

Datum analysis_get_fact(EvalContext *eval, const Definition *analysis, Datum subject) {
    if (subject.kind == DATUM_NONE) return subject;
    if (subject.kind != DATUM_VALUE) return evaluate_for_subject(eval, analysis->body, subject);

    Model *model = eval->engine->model;
    Fact *fact = get_fact(model, analysis, subject.value);
    bool is_nested = model->analyses->stack.count;
    if (fact->state == FACT_NEEDED) PUSH(model->arena, model->analyses->stack, fact);
    if (!is_nested) compute_stacked_facts(eval->engine);
    return fact->state == FACT_KNOWN ? fact->datum : datum_unknown(UNKNOWN_COMPARISON);
}

const char *analysis_describe_fact(Engine *engine, const Definition *analysis, Value *value) {
    if (!analysis->description || get_fact(engine->model, analysis, value)->state != FACT_KNOWN)
        return nullptr;
    EvalContext eval = eval_context_new(engine, value->producer, BUILD_NOTHING);
    Datum description = evaluate_for_subject(&eval, analysis->description, datum_value(value));
    return ensure_no_rule_error(&eval) && description.kind == DATUM_STRING ? description.string
                                                                           : nullptr;
}
