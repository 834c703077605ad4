// `qcc explain --rule`. The text lists the first few nodes and failures, and the JSON lists all.
#include "compiler/driver/report/rule_report.h"
#include "runtime/pipeline/rule_diagnosis.h"
#include "runtime/support/suggestion.h"

enum { MAX_LISTED_FIRINGS = 8, MAX_LISTED_FAILURES = 5 };

static bool watch_matching_rules(Context *context, RuleMonitor *monitor, const Rules *rules,
                                 const char *glob) {
    Suggestion nearest = {.misspelled = glob};
    bool has_match = false;
    EACH (rule, rules->rules) {
        suggestion_add_candidate(&nearest, rule->header.name.text);
        if (!string_matches_glob(glob, rule->header.name.text)) continue;
        monitor_watch_rule(monitor, rule);
        has_match = true;
    }
    return has_match || fail_usage(context, "--rule '%s' matches no enabled rule%s", glob,
                                   suggestion_format(context->arena, nearest));
}

bool watch_explained_rules(Driver *driver, const Rules *rules, const Model *model) {
    RuleMonitor *monitor = monitor_new(driver->context->arena, rules);
    monitor_collect_node_names(monitor, model);
    driver->command_line.job.observer.monitor = monitor;
    EACH (glob, driver->command_line.explained_rules)
        if (!watch_matching_rules(driver->context, monitor, rules, glob)) return false;
    return true;
}

static void add_row(Text *text, const char *heading, const char *content) {
    text_add(text, "  %-10s %s\n", heading, string_escape(text->arena, content));
}

static void describe_nodes(cJSON *list, RuleAttempts attempts) {
    EACH (attempt, attempts) {
        cJSON *json = json_append_object(list);
        cJSON_AddStringToObject(json, "name", attempt->origin ? attempt->origin->name : "");
        cJSON_AddStringToObject(json, "label", attempt->node_label);
        if (attempt->detail && !attempt->has_fired)
            cJSON_AddStringToObject(json, "detail", attempt->detail);
    }
}

static void add_firing_rows(Text *text, RuleAttempts firings) {
    size_t count = firings.count;
    add_row(text, "fired",
            count ? format(text->arena, "at %zu node%s", count, get_plural_suffix(count))
                  : "nowhere");
    for (size_t i = 0; i < count && i < MAX_LISTED_FIRINGS; i++)
        add_row(text, "", firings.items[i]->node_label);
    if (count > MAX_LISTED_FIRINGS)
        add_row(text, "", format(text->arena, "and %zu more", count - MAX_LISTED_FIRINGS));
}

static const char *get_outcome_name(const RuleAttempt *attempt) {
    return attempt->progress == PROGRESS_ACTION    ? "rejected"
           : attempt->progress == PROGRESS_MATCHED ? "preempted"
           : attempt->progress < 0                 ? "not tried"
                                                   : "declined";
}

// The span of a rule that is preempted or not tried is the name of another rule.
static bool has_failed_clause(const RuleAttempt *attempt) {
    return attempt->span.source && attempt->progress >= 0 && attempt->progress != PROGRESS_MATCHED;
}

static void add_failure_rows(Text *text, RuleAttempts attempts) {
    Arena *arena = text->arena;
    const RuleAttempt *first = attempts.items[0];
    add_row(text, get_outcome_name(first),
            format(arena, "at %s%s", first->node_label,
                   attempts.count > 1 ? format(arena, " and %zu more", attempts.count - 1) : ""));
    if (has_failed_clause(first))
        add_row(text, "",
                format(arena, "%s: %s", span_format_location(arena, first->span),
                       span_format_text(arena, first->span)));
    add_row(text, "",
            first->span.source && !has_failed_clause(first)
                ? format(arena, "%s (%s)", first->reason, span_format_location(arena, first->span))
                : first->reason);
    if (first->detail) add_row(text, "", first->detail);
}

static void describe_failure(Arena *arena, cJSON *json, RuleAttempts attempts) {
    const RuleAttempt *first = attempts.items[0];
    cJSON_AddStringToObject(json, "outcome", get_outcome_name(first));
    cJSON_AddStringToObject(json, "reason", first->reason);
    if (first->span.source) json_add_location(json, first->span);
    if (has_failed_clause(first))
        cJSON_AddStringToObject(json, "clause", span_format_text(arena, first->span));
    describe_nodes(cJSON_AddArrayToObject(json, "nodes"), attempts);
}

static void explain_rule(Text *text, cJSON *json, const RuleDiagnosis *diagnosis) {
    Arena *arena = text->arena;
    const Rule *rule = diagnosis->rule;
    cJSON_AddStringToObject(json, "rule", rule->header.name.text);
    cJSON_AddStringToObject(json, "stage", get_stage_name(rule->stage));
    json_add_location(json, rule->header.name.span);
    text_add(text, "%s %s (%s)\n", get_stage_name(rule->stage), rule->header.name.text,
             span_format_location(arena, rule->header.name.span));

    describe_nodes(cJSON_AddArrayToObject(json, "fired"), diagnosis->firings);
    add_firing_rows(text, diagnosis->firings);
    if (diagnosis->inactive_reason) {
        cJSON_AddStringToObject(json, "reason", diagnosis->inactive_reason);
        add_row(text, "reason", diagnosis->inactive_reason);
    }
    cJSON *globs = cJSON_AddArrayToObject(json, "unmatched_globs");
    EACH (glob, diagnosis->unmatched_globs) {
        cJSON_AddItemToArray(globs, cJSON_CreateString(glob));
        add_row(text, "glob", format(arena, "'%s' matches no node of the model", glob));
    }

    cJSON *failures = cJSON_AddArrayToObject(json, "failures");
    size_t omitted_count = 0;
    for (size_t i = 0; i < diagnosis->failures.count; i++) {
        RuleAttempts attempts = diagnosis->failures.items[i]->attempts;
        describe_failure(arena, json_append_object(failures), attempts);
        if (i < MAX_LISTED_FAILURES)
            add_failure_rows(text, attempts);
        else
            omitted_count += attempts.count;
    }
    if (omitted_count)
        add_row(text, "omitted",
                format(arena, "%zu more node%s; pass a NODE glob or --json", omitted_count,
                       get_plural_suffix(omitted_count)));
}

void explain_rules(Driver *driver, Text *text, const Compilation *compilation,
                   const char *node_glob) {
    cJSON *list = cJSON_AddArrayToObject(driver->json, "rules");
    EACH (record, compilation->job.observer.monitor->records) {
        RuleDiagnosis diagnosis = diagnose_rule(compilation, record->rule, node_glob);
        explain_rule(text, json_append_object(list), &diagnosis);
    }
}
