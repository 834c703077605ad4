#include "runtime/engine/ast.h"

const char *get_stage_name(Stage stage) {
    static const char *const names[STAGE_COUNT] = {
        [STAGE_INTERFACE] = "interface", [STAGE_UPGRADE] = "upgrade",   [STAGE_PREPARE] = "prepare",
        [STAGE_BALANCE] = "balance",     [STAGE_LIFT] = "lift",         [STAGE_TUNE] = "tune",
        [STAGE_KEEP] = "keep",           [STAGE_QUANTIZE] = "quantize", [STAGE_LOWER] = "lower",
        [STAGE_TIDY] = "tidy",           [STAGE_MEASURE] = "measure",   [STAGE_OBSERVE] = "observe",
        [STAGE_FORBID] = "forbid",       [STAGE_WARN] = "warn",         [STAGE_INFER] = "infer",
    };
    return names[stage];
}

bool is_rewrite_stage(Stage stage) {
    return stage != STAGE_TUNE && stage != STAGE_QUANTIZE && stage != STAGE_INFER &&
           !is_diagnostic_stage(stage);
}

bool is_diagnostic_stage(Stage stage) {
    return stage == STAGE_KEEP || stage == STAGE_FORBID || stage == STAGE_WARN;
}

const Clause *find_clause(Clauses clauses, ClauseKind kind) {
    EACH_REF (clause, clauses)
        if (clause->kind == kind) return clause;
    return nullptr;
}

const Pattern *get_root_pattern(const Rule *rule) {
    return rule->clauses.items[0].pattern;
}

bool is_pinned_by_name(const Rules *rules, const Value *value) {
    EACH (pin, rules->pins)
        if (string_equal(pin->header.name.text, value->name)) return true;
    return false;
}

const Option *rules_find_option(const Rules *rules, const char *name) {
    EACH (option, rules->options)
        if (string_equal(option->header.name.text, name)) return option;
    return nullptr;
}

const ConfigItem *find_config_item(ConfigItems items, const char *name) {
    EACH (item, items)
        if (string_equal(item->header.name.text, name)) return item;
    return nullptr;
}

const char *get_base_mode(const Rules *rules, const char *mode) {
    const ConfigItem *item = mode ? find_config_item(rules->modes, mode) : nullptr;
    return item && item->base.text ? item->base.text : mode;
}

bool is_name_allowed(Names names, const char *name) {
    EACH (allowed, names)
        if (string_equal(allowed.text, name)) return true;
    return names.count == 0;
}

const Declaration *find_operator_declaration(const Operator *op, int version) {
    EACH (declaration, op->declarations) {
        const Modifiers *range = &declaration->header.modifiers;
        if (!version || (range->since <= version && version <= range->until)) return declaration;
    }
    return nullptr;
}

const Parameter *find_declared_attribute(const Declaration *declaration, const char *name) {
    EACH_REF (attribute, declaration->attributes)
        if (string_equal(attribute->name.text, name)) return attribute;
    return nullptr;
}

int find_declared_input(const Declaration *declaration, const char *name) {
    EACH_REF (input, declaration->inputs)
        if (string_equal(input->name.text, name)) return (int)(input - declaration->inputs.items);
    return NO_SLOT;
}

const Operator *find_member_operator(const OperatorSet *set, const char *name) {
    EACH (op, set->members)
        if (string_equal(op->name, name)) return op;
    return nullptr;
}

bool op_is_internal(const char *op) {
    return string_equal(op, OP_QUANTIZE) || string_equal(op, OP_DEQUANTIZE) ||
           string_equal(op, OP_DYNAMIC_QUANTIZE) || string_equal(op, OP_CONVERT) ||
           string_equal(op, OP_PORT);
}
