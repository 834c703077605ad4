// Warnings about the user's rules and globs that had no effect on a run.
#include "compiler/driver/report/rule_report.h"
#include "runtime/pipeline/rule_diagnosis.h"
#include "runtime/support/file.h"

enum { MAX_DETAILED_WARNINGS = 5, MAX_LISTED_NAMES = 8 };

static bool has_item_in_layer(ConfigItems items, const RuleLayer *layer) {
    EACH (item, items)
        if (item->header.layer == layer) return true;
    return false;
}

// A rule set with modes and targets of its own is a replacement for the standard rules, such as a
// copy of them. Few of its rules are expected to fire on any one model.
static bool is_user_layer(const Rules *rules, const RuleLayer *layer) {
    return !layer->is_standard &&
           !(has_item_in_layer(rules->modes, layer) && has_item_in_layer(rules->targets, layer));
}

// Rules of the later stages only check or measure a model. The optional rule files are installed
// below the standard rules.
static bool is_expected_to_fire(Context *context, const Rules *rules, const Rule *rule) {
    return is_user_layer(rules, rule->header.layer) && rule->stage <= STAGE_TIDY &&
           *rule->header.name.text != '_' &&
           !path_is_within(rule->header.name.span.source->path,
                           find_standard_rules_directory(context));
}

static int compare_by_location(const void *left, const void *right) {
    Span a = (*(RuleRecord *const *)left)->rule->header.name.span,
         b = (*(RuleRecord *const *)right)->rule->header.name.span;
    int order = strcmp(a.source->path, b.source->path);
    return order ? order : (a.begin > b.begin) - (a.begin < b.begin);
}

void watch_user_rules(Driver *driver, const Rules *rules, const Model *model) {
    if (driver->command_line.allows_unused) return;
    RuleMonitor *monitor = nullptr;
    EACH (rule, rules->rules) {
        if (!is_expected_to_fire(driver->context, rules, rule)) continue;
        if (!monitor) monitor = monitor_new(driver->context->arena, rules);
        monitor_watch_rule(monitor, rule);
    }
    if (!monitor) return;
    SORT(monitor->records, compare_by_location);
    monitor->stops_at_first_firing = true;
    monitor_collect_node_names(monitor, model);
    driver->command_line.job.observer.monitor = monitor;
}

// Rules -------------------------------------------------------------------------------------------

// Returns what is wrong with the rule of `diagnosis`, or nullptr.
static const char *describe_problem(const Engine *engine, const RuleDiagnosis *diagnosis) {
    Arena *arena = engine->context->arena;
    bool has_fired = engine->fired[diagnosis->rule->index];
    Strings globs = diagnosis->unmatched_globs;
    if (globs.count)
        return format(arena, "%s the glob '%s'%s of `named` matches no node of the model",
                      has_fired ? "fired, but" : "never fired:", globs.items[0],
                      globs.count > 1 ? format(arena, " (like %zu more)", globs.count - 1) : "");
    if (has_fired || diagnosis->is_for_other_runs) return nullptr;
    return format(arena, "never fired: %s", format_unfired_reason(arena, diagnosis));
}

static void warn_about_rules(const Compilation *compilation, const RuleMonitor *monitor) {
    Context *context = compilation->engine->context;
    Text other_names = {.arena = context->arena};
    size_t count = 0;
    EACH (record, monitor->records) {
        RuleDiagnosis diagnosis = diagnose_rule(compilation, record->rule, nullptr);
        const char *problem = describe_problem(compilation->engine, &diagnosis);
        Name name = record->rule->header.name;
        if (!problem) continue;
        if (++count <= MAX_DETAILED_WARNINGS)
            warn_user(context, "%s: rule `%s` %s", span_format_location(context->arena, name.span),
                      name.text, problem);
        else if (count <= MAX_DETAILED_WARNINGS + MAX_LISTED_NAMES)
            text_add(&other_names, "%s`%s`", other_names.length ? ", " : "", name.text);
    }
    if (count > MAX_DETAILED_WARNINGS)
        warn_user(context,
                  "%zu more rule%s never fired or had an unmatched glob: %s%s; `qcc explain MODEL "
                  "--rule NAME` gives the reason",
                  count - MAX_DETAILED_WARNINGS, get_plural_suffix(count - MAX_DETAILED_WARNINGS),
                  text_get_string(&other_names),
                  count > MAX_DETAILED_WARNINGS + MAX_LISTED_NAMES ? ", ..." : "");
}

// Flags -------------------------------------------------------------------------------------------

static bool is_node_selected(const char *glob, const Node *node) {
    EACH (origin, node->origins)
        if (origin_is_selected(glob, origin)) return true;
    return false;
}

// Returns nullptr if `glob` selects a node whose decision has the status `expected`, and otherwise
// the reason. A glob that matches no node of the input model has already been rejected.
static const char *find_no_effect_reason(const Compilation *compilation, const char *glob,
                                         QuantStatus expected) {
    Arena *arena = compilation->engine->context->arena;
    const Decision *first = nullptr;
    EACH_REF (decision, compilation->decisions) {
        if (!is_node_selected(glob, decision->node)) continue;
        if (decision->status == expected) return nullptr;
        if (!first) first = decision;
    }
    if (!first && compilation->engine->context->flag_usage) return nullptr; // for another graph
    return first ? format(arena, "at %s, %s", format_node_label(arena, first->node), first->reason)
                 : "the nodes that it matches were folded or removed before quantization";
}

static void warn_about_globs(const Compilation *compilation, const char *flag, Strings globs,
                             QuantStatus expected) {
    Context *context = compilation->engine->context;
    size_t count = 0;
    EACH (glob, globs) {
        const char *reason = find_no_effect_reason(compilation, glob, expected);
        if (reason && ++count <= MAX_DETAILED_WARNINGS)
            warn_user(context, "%s '%s' has no effect: %s", flag, glob, reason);
    }
    if (count > MAX_DETAILED_WARNINGS)
        warn_user(context, "%s has no effect with %zu more of its globs", flag,
                  count - MAX_DETAILED_WARNINGS);
}

void warn_about_unused_rules(const Driver *driver, const Compilation *compilation) {
    const Job *job = &compilation->job;
    if (driver->command_line.allows_unused) return;
    if (job->observer.monitor) warn_about_rules(compilation, job->observer.monitor);
    warn_about_globs(compilation, "--include", job->include, QUANT_STATUS_QUANTIZED);
    warn_about_globs(compilation, "--exclude", job->exclude, QUANT_STATUS_EXCLUDED);
}
