#include "runtime/engine/engine.h"

#include "runtime/engine/rule_monitor.h"

Engine *engine_new_unchecked(const Rules *rules, Model *model, Configuration configuration) {
    Context *context = model->context;
    Engine *engine =
        BOX(context->arena, Engine, .context = context, .rules = rules, .model = model,
            .configuration = configuration, .base_mode = get_base_mode(rules, configuration.mode));
    engine->fired = NEW_ARRAY(context->arena, size_t, rules->rules.count);
    engine->disabled = NEW_ARRAY(context->arena, bool, rules->rules.count);
    engine->pinned = NEW_ARRAY(context->arena, bool, rules->pins.count);
    engine->frozen_graphs = NEW(context->arena, Map);
    engine->host_shapes = NEW(context->arena, Map);
    return engine;
}

Engine *engine_for_model(const Engine *engine, Model *model) {
    Engine *copy = arena_copy(model->arena, engine, sizeof *engine);
    copy->model = model;
    copy->observer = (Observer){.monitor = engine->observer.monitor, .is_on_copy = true};
    return copy;
}

Engine *engine_fork(const Engine *engine, const Model *model) {
    Engine *fork = engine_for_model(engine, model_snapshot(model));
    fork->fired =
        arena_copy(fork->model->arena, engine->fired, engine->rules->rules.count * sizeof(size_t));
    return fork;
}

bool engine_has_mode(const Engine *engine, Names modes) {
    return is_name_allowed(modes, engine->configuration.mode) ||
           is_name_allowed(modes, engine->base_mode);
}

bool engine_enables(const Engine *engine, const Modifiers *modifiers) {
    return engine_has_mode(engine, modifiers->modes) &&
           is_name_allowed(modifiers->targets, engine->configuration.target);
}

const Declaration *engine_find_declaration(const Engine *engine, const Node *node) {
    const Operator *op = map_get(&engine->rules->operators, node->op);
    return op ? find_operator_declaration(op, model_get_opset(engine->model, node->domain))
              : nullptr;
}

void engine_import_domain(const Engine *engine, const Node *node) {
    if (!*node->domain || model_get_opset(engine->model, node->domain)) return;
    int since = engine_find_declaration(engine, node)->header.modifiers.since;
    model_set_opset(engine->model, node->domain, since ? since : 1);
}

void engine_end_stage(const Engine *engine, Stage stage) {
    const Observer *observer = &engine->observer;
    if (observer->monitor) monitor_record_stage_end(engine, stage);
    if (observer->after_stage) observer->after_stage(observer->user, engine, stage);
}

const char *format_node_label(Arena *arena, const Node *node) {
    const Value *first = node_get_output(node, 0);
    const char *name = node->origins.count ? node->origins.items[0]->name
                       : *node->name       ? node->name
                       : first             ? first->name
                                           : "";
    return string_escape(arena, format(arena, "%s '%s'", node->op, name));
}
