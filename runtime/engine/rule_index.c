// Filters the rules for a node by its operand signature: its operator and the producers of its
// inputs. Most nodes of a model share a signature, so the result is cached per signature, and rules
// that cannot match add no cost per node.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/engine/match.h"

enum { MAX_SIGNATURE_INPUTS = 4, KEY_SIZE = 256 };

void index_add(Arena *arena, RuleIndex *index, const Rule *rule) {
    PUSH(arena, index->all, rule);
    EACH (op, get_root_pattern(rule)->operators.members) {
        RuleList *list = map_get(&index->by_operator, op->name);
        if (!list) map_put(arena, &index->by_operator, op->name, list = NEW(arena, RuleList));
        PUSH(arena, *list, rule);
    }
}

bool is_rule_active(const Engine *engine, const Rule *rule, int opset) {
    const Modifiers *modifiers = &rule->header.modifiers;
    return !engine->disabled[rule->index] && engine_enables(engine, modifiers) &&
           (rule->stage == STAGE_UPGRADE ? modifiers->to == opset
                                         : modifiers->since <= opset && opset <= modifiers->until);
}

RuleIndex build_rule_index(const Engine *engine, Stage stage, int opset) {
    RuleIndex index = {};
    EACH (rule, engine->rules->rules)
        if (rule->stage == stage && is_rule_active(engine, rule, opset))
            index_add(engine->model->arena, &index, rule);
    return index;
}

RuleList get_operator_rules(const RuleIndex *index, const Node *node) {
    const RuleList *list = map_get(&index->by_operator, node->op);
    return list ? *list : (RuleList){};
}

static bool requires_constant(const Pattern *pattern) {
    EACH (constraint, pattern->constraints)
        if (constraint->kind == EXPR_BUILTIN && string_equal(constraint->builtin->name, "const"))
            return true;
    return pattern->kind == PATTERN_LITERAL && pattern->literal.kind != DATUM_NONE;
}

static bool can_match_operand(const Pattern *pattern, const Value *input) {
    if (!input || pattern->variadic) return true;
    if (pattern->kind == PATTERN_CALL) return true;
    if (pattern->kind != PATTERN_NODE) return input->constant || !requires_constant(pattern);
    return input->producer && find_member_operator(&pattern->operators, input->producer->op);
}

static bool can_match_inputs(const Pattern *root, const Node *node, bool swapped) {
    if (root->kind == PATTERN_CALL) return true;
    for (size_t slot = 0; slot < root->inputs.count && slot < MAX_SIGNATURE_INPUTS; slot++)
        if (!can_match_operand(root->inputs.items[slot], node_get_input(node, slot ^ swapped)))
            return false;
    return true;
}

// Writes to `key` all properties of `node` that can_match_inputs reads. Returns the length, or 0 if
// it exceeds KEY_SIZE.
static size_t encode_operand_signature(const Node *node, char key[KEY_SIZE]) {
    size_t length = 0;
    for (size_t part = 0; part <= node->input_count && part <= MAX_SIGNATURE_INPUTS; part++) {
        const Value *input = part ? node_get_input(node, part - 1) : nullptr;
        const char *op = !part ? node->op : input && input->producer ? input->producer->op : "";
        size_t size = strlen(op) + 1;
        if (length + size + 1 > KEY_SIZE) return 0;
        memcpy(key + length, op, size);
        length += size;
        key[length++] = (char)(!input ? 0 : input->constant ? 1 : 2);
    }
    return length;
}

RuleList get_candidate_rules(const Engine *engine, RuleIndex *index, const Node *node) {
    Arena *arena = engine->model->arena;
    RuleList rules = get_operator_rules(index, node);
    char key[KEY_SIZE];
    size_t length = rules.count ? encode_operand_signature(node, key) : 0;
    if (!length) return rules;

    RuleList **candidates =
        (RuleList **)map_find_or_insert(arena, &index->by_operand_signature, key, length);
    if (*candidates) return **candidates;
    *candidates = NEW(arena, RuleList);
    const Declaration *declaration = engine_find_declaration(engine, node);
    bool commutes =
        declaration && declaration->header.modifiers.commutative && node->input_count == 2;
    EACH (rule, rules)
        if (can_match_inputs(get_root_pattern(rule), node, false) ||
            (commutes && can_match_inputs(get_root_pattern(rule), node, true)))
            PUSH(arena, **candidates, rule);
    return **candidates;
}
