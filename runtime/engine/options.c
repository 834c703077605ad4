// The value of an option comes from the first of these that defines it: a `tune` rule, a flag, a
// top-level `set`, the target, the mode, its default.
#include "runtime/engine/evaluate.h"
#include "runtime/support/flag_usage.h"
#include "runtime/support/suggestion.h"

#include <errno.h>
#include <math.h>

typedef struct OptionState {
    bool from_flag, is_cached;
    Datum value;
} OptionState;

static const Expr *find_setting(const ConfigItem *item, const Option *option) {
    if (item)
        EACH_REF (clause, item->clauses)
            if (clause->option == option) return clause->value;
    return nullptr;
}

static const Expr *find_option_definition(const Engine *engine, const Option *option) {
    const Rules *rules = engine->rules;
    const Expr *expr = nullptr;
    EACH (item, rules->settings)
        if (!expr && engine_enables(engine, &item->header.modifiers))
            expr = find_setting(item, option);
    if (!expr)
        expr = find_setting(find_config_item(rules->targets, engine->configuration.target), option);
    if (!expr)
        expr = find_setting(find_config_item(rules->modes, engine->configuration.mode), option);
    if (!expr) expr = find_setting(find_config_item(rules->modes, engine->base_mode), option);
    return expr ? expr : option->default_value;
}

static bool is_valid_option_value(Context *context, const Option *option, Datum value) {
    EACH (choice, option->choices)
        if (datum_equal(context, choice->literal, value)) return true;
    return !option->choices.count && (value.kind == option->kind || value.kind == DATUM_NONE ||
                                      (option->kind == DATUM_FLOAT && value.kind == DATUM_INT));
}

static const char *format_expected_values(Context *context, const Option *option) {
    Text text = {context->arena};
    EACH (choice, option->choices)
        text_add(&text, "%s%s", text.length ? ", " : "one of ",
                 choice->literal.kind == DATUM_STRING ? choice->literal.string
                                                      : datum_format(context, choice->literal));
    return text.length                  ? text_get_string(&text)
           : option->kind == DATUM_BOOL ? "true or false"
                                        : datum_get_kind_name(option->kind);
}

Datum validate_option_value(EvalContext *eval, const Option *option, Datum value) {
    Context *context = eval->context;
    if (option->kind == DATUM_BOOL && value.kind == DATUM_NONE) return datum_bool(false);
    if (!is_valid_option_value(context, option, value))
        return raise_rule_error(eval, "option `%s` takes %s, not %s", option->header.name.text,
                                format_expected_values(context, option),
                                datum_format(context, value));
    if (option->is_known && value.kind == DATUM_LIST)
        EACH (item, value.list)
            if (item.kind != DATUM_STRING)
                return raise_rule_error(eval,
                                        "option `%s` takes a list of strings, and %s is not one",
                                        option->header.name.text, datum_format(context, item));
    return value;
}

Datum evaluate_option(EvalContext *eval, const Option *option) {
    const Setting *settings = eval->root ? eval->root->settings : nullptr;
    for (const Setting *setting = settings; setting; setting = setting->next)
        if (setting->option == option) return setting->value;

    // An option may depend on another, so the cached value is valid only for nodes without
    // settings.
    OptionState *state = &eval->engine->options[option->index];
    if (state->from_flag || (state->is_cached && !settings)) return state->value;

    const Expr *expr = find_option_definition(eval->engine, option);
    Frame frame;
    Datum value = validate_option_value(eval, option, evaluate(eval, frame, expr));
    if (eval_has_failed(eval) && !eval->failure.span.source) eval->failure.span = expr->span;
    // Lists are allocated in the model's arena, so they are not cached.
    if (!settings && !eval_has_failed(eval) && value.kind != DATUM_LIST)
        *state = (OptionState){.is_cached = true, .value = value};
    return value;
}

// Returns none if `text` is not a valid value of `kind`.
static Datum parse_option_value(Arena *arena, DatumKind kind, const char *text) {
    char *end = nullptr;
    Datum value = NONE;
    errno = 0;
    switch (kind) {
    case DATUM_BOOL:
        if (string_equal(text, "true") || string_equal(text, "false"))
            value = datum_bool(*text == 't');
        break;
    case DATUM_INT: value = datum_int(strtoll(text, &end, 10)); break;
    case DATUM_FLOAT: value = datum_float(strtod(text, &end)); break;
    case DATUM_TYPE: value = datum_dtype(dtype_from_name(text)); break;
    case DATUM_LIST:
        value = datum_list(arena, strlen(text));
        for (value.list.count = 0; *text; text += *text == ',') {
            size_t length = strcspn(text, ",");
            value.list.items[value.list.count++] = datum_string(string_copy(arena, text, length));
            text += length;
        }
        break;
    default: value = datum_string(text);
    }
    bool malformed = end && (end == text || *end || errno || isnan(datum_get_number(value)));
    return malformed ? NONE : value;
}

static bool apply_flag(Engine *engine, Flag flag) {
    Context *context = engine->context;
    const char *spelling = string_escape(context->arena, flag.spelling);
    const Option *option = rules_find_option(engine->rules, flag.option);
    if (!option) {
        Suggestion nearest = {.misspelled = flag.option};
        EACH (other, engine->rules->options)
            suggestion_add_candidate(&nearest, other->header.name.text);
        return fail_usage(context, "%s: the rules declare no option '%s'%s", spelling,
                          string_escape(context->arena, flag.option),
                          suggestion_format(context->arena, nearest));
    }
    const Modifiers *modifiers = &option->header.modifiers;
    bool mode_exists = find_config_item(engine->rules->modes, engine->configuration.mode);
    if (mode_exists && !engine_enables(engine, modifiers))
        return report_unused_flag(context, "-D", flag.option,
                                  "%s has no effect with --mode %s --target %s", spelling,
                                  engine->configuration.mode, engine->configuration.target);

    Datum value = parse_option_value(context->arena, option->kind, flag.value);
    if (value.kind == DATUM_NONE || !is_valid_option_value(context, option, value))
        return fail_usage(context, "%s: expected %s", spelling,
                          format_expected_values(context, option));
    engine->options[option->index] = (OptionState){.from_flag = true, .value = value};
    return true;
}

bool options_configure(Engine *engine) {
    engine->options = NEW_ARRAY(engine->context->arena, OptionState, engine->rules->options.count);
    EACH (flag, engine->configuration.flags)
        if (!apply_flag(engine, flag)) return false;
    return true;
}

bool configuration_has_flag(const Configuration *configuration, KnownOption id) {
    EACH (flag, configuration->flags)
        if (string_equal(flag.option, known_options[id].name)) return true;
    return false;
}
