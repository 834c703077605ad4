// Compares patterns. Two patterns overlap if they can match the same node, and one subsumes the
// other if it matches every node that the other matches. If that cannot be determined, the patterns
// overlap and neither subsumes the other.
#include "compiler/checker.h"

static const Pattern absent = {PATTERN_LITERAL};

// Returns the pattern that applies at `index`. Past the end, that is the variadic last pattern, if
// any, or else `absent`.
static const Pattern *get_pattern_at(Patterns patterns, size_t index) {
    if (index < patterns.count) return patterns.items[index];
    return patterns.count && LAST(patterns)->variadic ? LAST(patterns) : &absent;
}

static bool can_be_absent(const Pattern *pattern) {
    return pattern->optional || pattern->variadic ||
           (pattern->kind == PATTERN_LITERAL && pattern->literal.kind == DATUM_NONE);
}

static const Pattern *find_attribute_pattern(const Pattern *node, const char *name) {
    EACH (attribute, node->attributes)
        if (name ? attribute.name.text && string_equal(attribute.name.text, name)
                 : !attribute.name.text)
            return attribute.pattern;
    return nullptr;
}

static bool has_member(const Pattern *node, const Operator *member) {
    EACH (op, node->operators.members)
        if (op == member) return true;
    return false;
}

static const char *get_constraint_text(Context *context, const Expr *constraint) {
    return span_format_text(context->arena, constraint->span);
}

static bool has_constraint(Context *context, const Pattern *pattern, const char *word) {
    EACH (constraint, pattern->constraints)
        if (string_equal(get_constraint_text(context, constraint), word)) return true;
    return false;
}

static DType get_required_type(Context *context, const Pattern *pattern) {
    EACH (constraint, pattern->constraints) {
        DType type = dtype_from_name(get_constraint_text(context, constraint));
        if (type) return type;
    }
    return DTYPE_UNKNOWN;
}

static size_t get_max_count(Patterns a, Patterns b) {
    return a.count > b.count ? a.count : b.count;
}

// Overlap -----------------------------------------------------------------------------------------

static bool can_inputs_overlap(Context *context, Patterns a, Patterns b, bool swapped) {
    for (size_t index = 0; index < get_max_count(a, b); index++)
        if (!can_patterns_overlap(context, get_pattern_at(a, index),
                                  get_pattern_at(b, index < 2 ? index ^ swapped : index)))
            return false;
    return true;
}

static bool can_nodes_overlap(Context *context, const Pattern *a, const Pattern *b) {
    bool share_operator = false, commutes = false;
    EACH (op, a->operators.members) {
        if (!has_member(b, op)) continue;
        share_operator = true;
        EACH (declaration, op->declarations) commutes |= declaration->header.modifiers.commutative;
    }
    if (!share_operator) return false;
    EACH (attribute, a->attributes) {
        const Pattern *other =
            attribute.name.text ? find_attribute_pattern(b, attribute.name.text) : nullptr;
        if (other && other->kind == PATTERN_LITERAL && attribute.pattern->kind == PATTERN_LITERAL &&
            !datum_equal(context, other->literal, attribute.pattern->literal))
            return false;
    }
    return can_inputs_overlap(context, a->inputs, b->inputs, false) ||
           (commutes && can_inputs_overlap(context, a->inputs, b->inputs, true));
}

static bool can_variables_overlap(Context *context, const Pattern *a, const Pattern *b) {
    DType first = get_required_type(context, a), second = get_required_type(context, b);
    bool have_ranks = a->has_shape && b->has_shape &&
                      get_pattern_at(a->shape, SIZE_MAX) == &absent &&
                      get_pattern_at(b->shape, SIZE_MAX) == &absent;
    return (!first || !second || first == second) &&
           (!have_ranks || a->shape.count == b->shape.count);
}

bool can_patterns_overlap(Context *context, const Pattern *a, const Pattern *b) {
    if (can_be_absent(a) && can_be_absent(b)) return true;
    if (a->kind > b->kind) return can_patterns_overlap(context, b, a);
    if (b->kind == PATTERN_CALL) {
        EACH (op, a->operators.members)
            if (has_member(b, op)) return true;
        return a->kind < PATTERN_NODE || b->definition->can_match_any;
    }
    if (b->kind == PATTERN_ANY) return can_variables_overlap(context, a, b);
    if (a->kind == PATTERN_ANY)
        return b->kind == PATTERN_NODE ? !has_constraint(context, a, "const")
                                       : b->literal.kind != DATUM_NONE;
    if (a->kind != b->kind) return false;
    return a->kind == PATTERN_NODE ? can_nodes_overlap(context, a, b)
                                   : datum_equal(context, a->literal, b->literal);
}

// Subsumption -------------------------------------------------------------------------------------

static bool subsumes_sequence(Context *context, Patterns general, Patterns specific,
                              bool exclusive) {
    for (size_t index = 0; index <= get_max_count(general, specific); index++)
        if (!subsumes_pattern(context, get_pattern_at(general, index),
                              get_pattern_at(specific, index), exclusive))
            return false;
    return true;
}

static bool is_wildcard(const Pattern *pattern) {
    return pattern->kind == PATTERN_ANY && !pattern->repeats && !pattern->constraints.count;
}

static bool subsumes_attributes(Context *context, const Pattern *general, const Pattern *specific,
                                bool exclusive) {
    EACH (attribute, general->attributes) {
        if (is_wildcard(attribute.pattern)) continue;
        const Pattern *other = find_attribute_pattern(specific, attribute.name.text);
        if (!other || !subsumes_pattern(context, attribute.pattern, other, exclusive)) return false;
    }
    if (!exclusive || find_attribute_pattern(general, nullptr)) return true;
    EACH (attribute, specific->attributes)
        if (!find_attribute_pattern(general, attribute.name.text)) return false;
    return true;
}

static bool subsumes_variable(Context *context, const Pattern *general, const Pattern *specific,
                              bool exclusive) {
    EACH (constraint, general->constraints)
        if (!has_constraint(context, specific, get_constraint_text(context, constraint)))
            return false;
    return !general->has_shape ||
           (specific->has_shape &&
            subsumes_sequence(context, general->shape, specific->shape, exclusive));
}

bool subsumes_pattern(Context *context, const Pattern *general, const Pattern *specific,
                      bool exclusive) {
    if (specific == &absent) return can_be_absent(general);
    if (general->repeats || (can_be_absent(specific) && !can_be_absent(general))) return false;
    if (general->kind == PATTERN_ANY)
        return subsumes_variable(context, general, specific, exclusive);
    if (general->kind != specific->kind || general->kind == PATTERN_CALL) return false;
    if (general->kind == PATTERN_LITERAL)
        return datum_equal(context, general->literal, specific->literal);

    EACH (op, specific->operators.members)
        if (!has_member(general, op)) return false;
    return !general->named_inputs.count && (general->shared || !specific->shared) &&
           subsumes_sequence(context, general->inputs, specific->inputs, exclusive) &&
           subsumes_attributes(context, general, specific, exclusive);
}
