// `qcc check RULES...`
#include "compiler/driver/driver.h"

static void report_diagnostics(Driver *driver, Diagnostics diagnostics) {
    Text report = {.arena = driver->context->arena};
    cJSON *list = cJSON_AddArrayToObject(driver->json, "diagnostics");
    EACH (diagnostic, diagnostics) {
        const char *severity = diagnostic.severity == SEVERITY_ERROR ? "error" : "warning";
        append_diagnostic(&report, diagnostic.span, severity, diagnostic.message);
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "severity", severity);
        json_add_location(entry, diagnostic.span);
        cJSON_AddNumberToObject(entry, "column", span_get_column(diagnostic.span));
        cJSON_AddStringToObject(entry, "message", diagnostic.message);
    }
    fputs(text_get_string(&report), driver->err);
}

// Declarations ------------------------------------------------------------------------------------

static cJSON *describe_item(cJSON *list, const Header *header) {
    cJSON *item = json_append_object(list);
    cJSON_AddStringToObject(item, "name", header->name.text);
    json_add_location(item, header->name.span);
    if (header->help) cJSON_AddStringToObject(item, "help", header->help);
    const Names restrictions[] = {header->modifiers.modes, header->modifiers.targets};
    for (size_t i = 0; i < COUNT_OF(restrictions); i++) {
        cJSON *names =
            restrictions[i].count ? cJSON_AddArrayToObject(item, i ? "on" : "for") : nullptr;
        EACH (name, restrictions[i]) cJSON_AddItemToArray(names, cJSON_CreateString(name.text));
    }
    return item;
}

static void describe_rules(cJSON *json, const Rules *rules) {
    cJSON *list = cJSON_AddArrayToObject(json, "rules");
    EACH (rule, rules->rules) {
        cJSON *item = describe_item(list, &rule->header);
        cJSON_AddStringToObject(item, "stage", get_stage_name(rule->stage));
        cJSON_AddBoolToObject(item, "follows", find_clause(rule->clauses, CLAUSE_SAVES) != nullptr);
        cJSON *operators = cJSON_AddArrayToObject(item, "operators");
        EACH (op, get_root_pattern(rule)->operators.members)
            cJSON_AddItemToArray(operators, cJSON_CreateString(op->name));
    }
}

static void list_config_items(Driver *driver, Text *text, const char *heading, ConfigItems blocks) {
    cJSON *list = cJSON_AddArrayToObject(driver->json, heading);
    text_add(text, "%s:\n", heading);
    EACH (block, blocks) {
        cJSON *item = describe_item(list, &block->header);
        if (block->base.text) cJSON_AddStringToObject(item, "base", block->base.text);
        text_add(text, "  %-12s %s\n", block->header.name.text,
                 string_escape(text->arena, block->header.help));
    }
}

static void add_names(Text *text, const char *prefix, Names names) {
    for (size_t i = 0; i < names.count; i++)
        text_add(text, "%s %s", i ? "," : prefix, names.items[i].text);
}

static void list_options(Driver *driver, Text *text, const Rules *rules) {
    Arena *arena = text->arena;
    cJSON *list = cJSON_AddArrayToObject(driver->json, "options");
    text_add(text, "options, for -D NAME=VALUE; a mode or a target may override a default:\n");
    EACH (option, rules->options) {
        const Header *header = &option->header;
        const char *kind = span_format_text(arena, option->kind_span),
                   *default_text = span_format_text(arena, option->default_value->span);
        cJSON *item = describe_item(list, header);
        cJSON_AddStringToObject(item, "kind", kind);
        cJSON_AddStringToObject(item, "default", default_text);
        text_add(text, "  %s: %s = %s", header->name.text, string_escape(arena, kind),
                 string_escape(arena, default_text));
        add_names(text, " for", header->modifiers.modes);
        add_names(text, " on", header->modifiers.targets);
        text_add(text, "\n      %s\n", string_escape(arena, header->help));
    }
}

static void list_settings(Driver *driver, const Rules *rules) {
    Text text = {.arena = driver->context->arena};
    list_config_items(driver, &text, "modes", rules->modes);
    list_config_items(driver, &text, "targets", rules->targets);
    list_options(driver, &text, rules);
    if (!driver->command_line.json) fputs(text_get_string(&text), driver->out);
}

bool run_check(Driver *driver) {
    Context *context = driver->context;
    Strings paths = driver->command_line.rules;
    EACH (path, driver->command_line.operands) PUSH(context->arena, paths, path);
    if (!paths.count) PUSH(context->arena, paths, "std");
    CompileResult compiled;
    if (!compile_rules(context, paths, find_standard_rules_directory(context), &compiled))
        return false;
    const Rules *rules = compiled.rules;
    if (rules) lint_rules(context, &compiled);

    report_diagnostics(driver, compiled.diagnostics);
    if (!rules)
        return fail(context, "the rules have %zu error%s", compiled.error_count,
                    get_plural_suffix(compiled.error_count));
    describe_rules(driver->json, rules);
    size_t warning_count = compiled.diagnostics.count;
    if (driver->command_line.list_options)
        list_settings(driver, rules);
    else if (!driver->command_line.quiet)
        fprintf(driver->err, "%zu rule%s, no errors, %s warning%s\n", rules->rules.count,
                get_plural_suffix(rules->rules.count),
                warning_count ? format(context->arena, "%zu", warning_count) : "no",
                get_plural_suffix(warning_count));
    return true;
}
