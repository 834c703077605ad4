// Validating the mode and the target, and reading options from C.
#include "runtime/engine/evaluate.h"

// Finds the mode or target `name` in `items`, and checks its `require` clauses. Any name is
// accepted if `items` is empty.
static bool check_config_item(Engine *engine, Node *node, const char *message_prefix,
                              ConfigItems items, const char *kind, const char *name) {
    Context *context = engine->context;
    const ConfigItem *item = find_config_item(items, name);
    if (!item) {
        Text declared_names = {context->arena};
        EACH (other, items)
            text_add(&declared_names, "%s%s", declared_names.length ? ", " : "",
                     other->header.name.text);
        return !items.count ||
               fail_usage(context, "there is no %s '%s'; the rules declare %s", kind,
                          string_escape(context->arena, name), text_get_string(&declared_names));
    }
    EACH_REF (clause, item->clauses) {
        if (!*engine->configuration.mode) break;
        EvalContext eval = eval_context_new(engine, node, BUILD_NOTHING);
        Frame frame;
        if (clause->kind != CLAUSE_REQUIRE || test_clause(&eval, frame, clause)) continue;
        return ensure_no_rule_error(&eval) && fail_usage(context, "%s--%s %s: %s", message_prefix,
                                                         kind, name, eval.failure.message);
    }
    return true;
}

bool engine_check_target(Engine *engine, Node *node, const char *message_prefix) {
    return check_config_item(engine, node, message_prefix, engine->rules->targets, "target",
                             engine->configuration.target);
}

Engine *engine_new(const Rules *rules, Model *model, Configuration configuration) {
    Engine *engine = engine_new_unchecked(rules, model, configuration);
    bool valid =
        options_configure(engine) && engine_check_target(engine, nullptr, "") &&
        (!*configuration.mode ||
         (check_config_item(engine, nullptr, "", rules->modes, "mode", configuration.mode) &&
          check_config_item(engine, nullptr, "", rules->modes, "mode", engine->base_mode)));
    return valid ? engine : nullptr;
}

Engine *engine_new_without_mode(const Rules *rules, Model *model, Configuration configuration) {
    configuration.mode = "";
    return engine_new(rules, model, configuration);
}

Datum get_option(Engine *engine, KnownOption id) {
    return get_node_option(engine, nullptr, id);
}

bool get_bool_option(Engine *engine, KnownOption id) {
    return datum_is_true(get_option(engine, id));
}

double get_number_option(Engine *engine, KnownOption id, double default_value) {
    Datum value = get_option(engine, id);
    return datum_is_number(value) ? datum_get_number(value) : default_value;
}

Strings get_list_option(Engine *engine, KnownOption id) {
    Strings strings = {};
    Datum list = get_option(engine, id);
    if (list.kind == DATUM_LIST)
        EACH (item, list.list) PUSH(engine->context->arena, strings, item.string);
    return strings;
}

Datum get_node_option(Engine *engine, Node *node, KnownOption id) {
    const Option *option = engine->rules->known_options[id];
    if (!option) return NONE;
    EvalContext eval = eval_context_new(engine, node, BUILD_NOTHING);
    Datum value = evaluate_option(&eval, option);
    return ensure_no_rule_error(&eval) ? value : NONE;
}
