// Matches patterns against the graph.
#include "runtime/engine/matcher.h"
#include "runtime/engine/op_schema.h"

// Choices -----------------------------------------------------------------------------------------

static int choose_option(Choices *choices, size_t option_count) {
    if (option_count < 2 || choices->count == MAX_CHOICE_POINTS) return 0;
    choices->option_counts[choices->count] = (int)option_count;
    return choices->selected[choices->count++];
}

bool choices_advance(Choices *choices) {
    for (int point = choices->count; point-- > 0;) {
        if (++choices->selected[point] < choices->option_counts[point]) {
            choices->count = 0;
            return ++choices->pass_count < MAX_MATCH_PASSES;
        }
        choices->selected[point] = 0;
    }
    return false;
}

// Patterns ----------------------------------------------------------------------------------------

static bool match_pattern(Matcher *matcher, const Pattern *pattern, Datum subject,
                          bool may_be_none);

bool record_mismatch(Matcher *matcher, Span span, const char *reason) {
    if (matcher->failure_span.source) return false;
    matcher->failure_span = span;
    matcher->reason = reason;
    return false;
}

static bool bind_name(Matcher *matcher, const Pattern *pattern, Datum subject) {
    if (pattern->repeats)
        return datum_equal(matcher->eval->context, matcher->frame[pattern->slot], subject);
    if (pattern->slot != NO_SLOT) matcher->frame[pattern->slot] = subject;
    return true;
}

static Datum *allocate_lists(Matcher *matcher, int list_count, size_t item_count) {
    Datum *lists = NEW_ARRAY(matcher->eval->arena, Datum, (size_t)list_count);
    for (int i = 0; i < list_count; i++) lists[i] = datum_list(matcher->eval->arena, item_count);
    return lists;
}

// Matches `pattern` against each subject separately, and binds each of its variables to a list.
static bool match_each(Matcher *matcher, const Pattern *pattern, DatumList subjects) {
    if (pattern->repeats)
        return bind_name(matcher, pattern, (Datum){.kind = DATUM_LIST, .list = subjects});
    int first = pattern->first_slot, count = pattern->end_slot - first;
    Datum *lists = allocate_lists(matcher, count, subjects.count);
    for (size_t index = 0; index < subjects.count; index++) {
        if (!match_pattern(matcher, pattern, subjects.items[index], pattern->kind == PATTERN_ANY))
            return false;
        for (int i = 0; i < count; i++) lists[i].list.items[index] = matcher->frame[first + i];
    }
    memcpy(matcher->frame + first, lists, (size_t)count * sizeof *lists);
    return true;
}

// Subjects past the last pattern must be absent, unless `partial`.
static bool match_sequence(Matcher *matcher, Patterns patterns, DatumList subjects,
                           bool may_be_none, bool partial) {
    size_t index = 0;
    EACH (pattern, patterns) {
        if (pattern->variadic)
            return match_each(matcher, pattern,
                              index < subjects.count ? (DatumList){.items = subjects.items + index,
                                                                   .count = subjects.count - index}
                                                     : (DatumList){});
        if (!match_pattern(matcher, pattern, index < subjects.count ? subjects.items[index] : NONE,
                           may_be_none))
            return false;
        index++;
    }
    for (; !partial && index < subjects.count; index++)
        if (subjects.items[index].kind != DATUM_NONE) return false;
    return true;
}

static bool match_shape(Matcher *matcher, Patterns sizes, Datum subject) {
    Datum shape = get_shape_list(matcher->eval->arena, subject);
    bool is_variadic = sizes.count && LAST(sizes)->variadic;
    if (shape.kind == DATUM_NONE ||
        (is_variadic ? shape.list.count + 1 < sizes.count : shape.list.count != sizes.count))
        return false;
    return match_sequence(matcher, sizes, shape.list, true, false);
}

static bool match_variable(Matcher *matcher, const Pattern *pattern, Datum subject) {
    if (!bind_name(matcher, pattern, subject)) return false;
    EACH (constraint, pattern->constraints) {
        Datum result = evaluate(matcher->eval, matcher->frame, constraint);
        if (datum_is_true(result)) continue;
        matcher->subject = subject;
        matcher->found = datum_get_type(subject);
        matcher->constraint = subject.kind == DATUM_VALUE ? constraint : nullptr;
        return record_mismatch(matcher, pattern->span,
                               result.kind == DATUM_BOOL ? result.reason
                                                         : matcher->eval->failure.message);
    }
    return !pattern->has_shape || match_shape(matcher, pattern->shape, subject);
}

// A float attribute has single precision, and a literal has double precision.
static bool is_rounded_literal(Datum literal, Datum subject) {
    if (literal.kind == DATUM_FLOAT && subject.kind == DATUM_FLOAT)
        return (float)literal.real == subject.real;
    bool is_equal = literal.kind == DATUM_LIST && subject.kind == DATUM_LIST &&
                    literal.list.count == subject.list.count;
    for (size_t i = 0; is_equal && i < literal.list.count; i++)
        is_equal = is_rounded_literal(literal.list.items[i], subject.list.items[i]);
    return is_equal;
}

// A number matches a constant only if broadcasting treats both alike: one element, rank 0 or 1.
static bool match_literal(Matcher *matcher, Datum literal, Datum subject) {
    const Tensor *tensor = datum_get_constant(subject);
    if (tensor && datum_is_number(literal) && (tensor->count != 1 || tensor->rank > 1))
        return false;
    return datum_equal(matcher->eval->context, literal, subject) ||
           is_rounded_literal(literal, subject);
}

static bool has_attribute_pattern(const Pattern *pattern, const char *name) {
    EACH (listed, pattern->attributes)
        if (listed.name.text && string_equal(listed.name.text, name)) return true;
    return false;
}

static bool match_attributes(Matcher *matcher, const Pattern *pattern, const Node *node,
                             const Declaration *declaration) {
    EvalContext *eval = matcher->eval;
    RestAttributes *rest = nullptr;
    EACH (listed, pattern->attributes) {
        if (!listed.name.text) {
            rest = BOX(eval->arena, RestAttributes, .declaration = declaration);
            bind_name(matcher, listed.pattern,
                      (Datum){.kind = DATUM_ATTRIBUTES, .attributes = &rest->attributes});
            continue;
        }
        const Parameter *declared = find_declared_attribute(declaration, listed.name.text);
        Datum value = declared ? get_attribute_value(eval->arena, node, declared) : NONE;
        if (!match_pattern(matcher, listed.pattern, value, true)) return false;
    }
    EACH_REF (attribute, node->attributes) {
        if (has_attribute_pattern(pattern, attribute->name)) continue;
        if (rest)
            PUSH(eval->arena, rest->attributes, *attribute);
        else if (matcher->exclusive && !attribute_is_default(eval->context, declaration, attribute))
            return record_mismatch(matcher, pattern->span,
                                   format(eval->arena,
                                          "the pattern does not accept the attribute %s",
                                          attribute->name));
    }
    return true;
}

static bool match_named_inputs(Matcher *matcher, NamedPatterns patterns,
                               const Declaration *declaration, DatumList inputs) {
    EACH (named, patterns) {
        int slot = find_declared_input(declaration, named.name.text);
        bool is_present = slot >= 0 && (size_t)slot < inputs.count;
        if (!match_pattern(matcher, named.pattern, is_present ? inputs.items[slot] : NONE, false))
            return false;
    }
    return true;
}

static bool match_node(Matcher *matcher, const Pattern *pattern, const Node *node,
                       const Operator *op) {
    EvalContext *eval = matcher->eval;
    const Declaration *declaration =
        find_operator_declaration(op, model_get_opset(eval->engine->model, op->domain));
    if (!declaration)
        return record_mismatch(matcher, pattern->span,
                               "its operator is not declared for this opset");
    if (pattern->member_slot != NO_SLOT)
        matcher->frame[pattern->member_slot] = datum_string(op->name);

    Datum inline_inputs[8];
    DatumList inputs = {.items = inline_inputs, .count = node->input_count};
    if (inputs.count > COUNT_OF(inline_inputs)) inputs = datum_list(eval->arena, inputs.count).list;
    bool swapped = declaration->header.modifiers.commutative && node->input_count == 2 &&
                   choose_option(matcher->choices, 2);
    for (size_t slot = 0; slot < inputs.count; slot++)
        inputs.items[slot] = datum_value(node_get_input(node, slot ^ swapped));
    return match_sequence(matcher, pattern->inputs, inputs, false, false) &&
           match_named_inputs(matcher, pattern->named_inputs, declaration, inputs) &&
           match_attributes(matcher, pattern, node, declaration);
}

static bool contains_node(Nodes nodes, const Node *target) {
    EACH (node, nodes)
        if (node == target) return true;
    return false;
}

static void add_node(Match *match, Nodes *nodes, Node *node) {
    if (!match->has_several_statements || !contains_node(*nodes, node))
        PUSH(match->eval.arena, *nodes, node);
}

static bool match_operation(Matcher *matcher, const Pattern *pattern, Node *node);

// Matches an alternative of a named pattern in a frame of its own, against `node` if that is not
// nullptr, and otherwise against `subject`. Then matches the arguments against its parameters.
static bool match_call(Matcher *matcher, const Pattern *call, Datum subject, Node *node) {
    const PatternDefinition *definition = call->definition;
    size_t index = (size_t)choose_option(matcher->choices, definition->alternatives.count);
    const Pattern *alternative = definition->alternatives.items[index];
    Frame callee;
    Datum *caller = matcher->frame;
    bool was_shared = matcher->is_shared;
    matcher->frame = callee;
    matcher->is_shared |= call->shared;
    bool matches = node ? bind_name(matcher, alternative, datum_value(node_get_output(node, 0))) &&
                              match_operation(matcher, alternative, node)
                        : match_pattern(matcher, alternative, subject, false);
    matcher->frame = caller;
    const int *slots = definition->parameter_slots + index * definition->parameters.count;
    for (size_t i = 0; matches && i < call->inputs.count; i++)
        matches = match_pattern(matcher, call->inputs.items[i],
                                slots[i] == NO_SLOT ? NONE : callee[slots[i]], true);
    matcher->is_shared = was_shared;
    return matches;
}

// Matches the operator, inputs and attributes of `node`.
static bool match_operation(Matcher *matcher, const Pattern *pattern, Node *node) {
    const Operator *op = find_member_operator(&pattern->operators, node->op);
    return op && (pattern->kind == PATTERN_CALL ? match_call(matcher, pattern, NONE, node)
                                                : match_node(matcher, pattern, node, op));
}

static bool match_producer(Matcher *matcher, const Pattern *pattern, Datum subject) {
    Node *node = subject.kind == DATUM_VALUE ? subject.value->producer : nullptr;
    const Operator *op = node ? find_member_operator(&pattern->operators, node->op) : nullptr;
    if (!op || node->outputs[0] != subject.value || !bind_name(matcher, pattern, subject))
        return false;

    Match *match = matcher->match;
    bool was_shared = matcher->is_shared;
    matcher->is_shared |= pattern->shared;
    bool is_shared = matcher->is_shared || string_equal(node->op, OP_QUANTIZE) ||
                     string_equal(node->op, OP_DEQUANTIZE);
    add_node(match, is_shared ? &match->shared : &match->matched, node);
    matcher->progress++;
    bool matches = match_node(matcher, pattern, node, op);
    matcher->is_shared = was_shared;
    return matches;
}

static bool match_pattern(Matcher *matcher, const Pattern *pattern, Datum subject,
                          bool may_be_none) {
    bool matches;
    if (subject.kind == DATUM_NONE && pattern->optional) {
        for (int slot = pattern->first_slot; slot < pattern->end_slot; slot++)
            matcher->frame[slot] = NONE;
        matches = bind_name(matcher, pattern, NONE);
    } else if (pattern->kind == PATTERN_LITERAL) {
        matches = match_literal(matcher, pattern->literal, subject);
    } else if (pattern->kind == PATTERN_NODE) {
        matches = match_producer(matcher, pattern, subject);
    } else if (pattern->kind == PATTERN_CALL) {
        matches =
            bind_name(matcher, pattern, subject) && match_call(matcher, pattern, subject, nullptr);
    } else {
        matches = (subject.kind != DATUM_NONE || may_be_none) &&
                  match_variable(matcher, pattern, subject);
    }
    matcher->progress += matches;
    if (!matches && !matcher->failure_span.source) matcher->subject = subject;
    return matches || record_mismatch(matcher, pattern->span, nullptr);
}

// Statements --------------------------------------------------------------------------------------

static bool match_statement_node(Matcher *matcher, const Clause *clause, Node *node, bool is_root) {
    const Pattern *pattern = clause->pattern;
    Match *match = matcher->match;
    bool is_shared = pattern->shared && !clause->is_rewritten;
    add_node(match, is_shared && !is_root ? &match->shared : &match->matched, node);
    if (clause->is_rewritten) PUSH(matcher->eval->arena, matcher->roots, node);
    matcher->is_shared = is_shared;
    bool matches =
        match_sequence(matcher, clause->targets,
                       get_output_list(matcher->eval->arena, node, 0).list, false, true) &&
        match_operation(matcher, pattern, node);
    matcher->is_shared = false;
    if (!matches && !matcher->failure_span.source)
        matcher->subject = datum_value(node_get_output(node, 0));
    return matches;
}

// Returns the nodes of the root's graph that are `depth` consumers downstream of `anchor`, and have
// an operator of `pattern`.
static Nodes find_candidates(Matcher *matcher, const Pattern *pattern, Datum anchor, int depth) {
    Arena *arena = matcher->eval->arena;
    Nodes nodes = {};
    Values values = {};
    if (anchor.kind == DATUM_VALUE) PUSH(arena, values, anchor.value);
    for (int step = 0; step < depth; step++) {
        Map visited = {};
        nodes = (Nodes){};
        EACH (value, values) {
            Use *last = value->uses; // the list has the latest use first
            while (last && last->next) last = last->next;
            for (const Use *use = last; use; use = use->previous) {
                if (!use->node || map_get_by_address(&visited, use->node)) continue;
                map_put_by_address(arena, &visited, use->node, use->node);
                PUSH(arena, nodes, use->node);
            }
        }
        values = (Values){};
        EACH (node, nodes)
            if (node_get_output(node, 0)) PUSH(arena, values, node->outputs[0]);
    }
    RETAIN(node, nodes,
           node->graph == matcher->eval->root->graph &&
               find_member_operator(&pattern->operators, node->op));
    return nodes;
}

// Tries every choice within the statement, and undoes its effects if none matches.
static bool try_candidate(Matcher *matcher, const Clause *clause, Node *node) {
    Match *match = matcher->match;
    Choices choices = {};
    do {
        Matcher attempt = *matcher;
        attempt.choices = &choices;
        size_t matched_count = match->matched.count, shared_count = match->shared.count;
        if (match_statement_node(&attempt, clause, node, false)) {
            matcher->roots = attempt.roots;
            return true;
        }
        match->matched.count = matched_count;
        match->shared.count = shared_count;
        if (matcher->eval->failure.is_rule_error) return false;
        matcher->eval->failure = (EvalFailure){};
    } while (choices_advance(&choices));
    return false;
}

// Binds each new variable of `clause` to a list, with one item for each node that matches.
static bool match_all_candidates(Matcher *matcher, const Clause *clause, Nodes candidates) {
    int first = (clause->targets.count ? clause->targets.items[0] : clause->pattern)->first_slot;
    int count = clause->pattern->end_slot - first;
    Datum *lists = allocate_lists(matcher, count, candidates.count);
    size_t match_count = 0;
    EACH (node, candidates) {
        if (!try_candidate(matcher, clause, node)) continue;
        for (int i = 0; i < count; i++)
            lists[i].list.items[match_count] = matcher->frame[first + i];
        match_count++;
    }
    for (int i = 0; i < count; i++) lists[i].list.count = match_count;
    memcpy(matcher->frame + first, lists, (size_t)count * sizeof *lists);
    return match_count && !eval_has_failed(matcher->eval);
}

bool match_statement(Matcher *matcher, const Clause *clause, bool is_first) {
    const Pattern *pattern = clause->pattern;
    Match *match = matcher->match;
    if (is_first) return match_statement_node(matcher, clause, matcher->eval->root, true);

    match->has_several_statements = true;
    Datum anchor = matcher->frame[clause->anchor_slot];
    if (!clause->anchor_depth) {
        Node *producer = anchor.kind == DATUM_VALUE ? anchor.value->producer : nullptr;
        return producer && match_statement_node(matcher, clause, producer, false);
    }
    Nodes candidates = find_candidates(matcher, pattern, anchor, clause->anchor_depth);
    if (clause->kind == CLAUSE_EACH) return match_all_candidates(matcher, clause, candidates);
    RETAIN(node, candidates,
           !contains_node(match->matched, node) && !contains_node(match->shared, node));
    return candidates.count &&
           match_statement_node(matcher, clause,
                                candidates.items[choose_option(matcher->choices, candidates.count)],
                                false);
}

bool is_self_contained(Matcher *matcher) {
    Nodes matched = matcher->match->matched;
    for (size_t i = 1; i < matched.count; i++) {
        const Node *node = matched.items[i];
        if (node->graph != matched.items[0]->graph) return false;
        for (size_t slot = 0; slot < node->output_count && !contains_node(matcher->roots, node);
             slot++)
            if (node->outputs[slot])
                EACH_USE (use, node->outputs[slot])
                    if (!contains_node(matched, use->node)) {
                        matcher->subject = datum_value(use->value);
                        return false;
                    }
    }
    return true;
}
