// Makes the prepared graph agree with the ranges files that supply its statistics.
#include "runtime/engine/rewrite.h"
#include "runtime/passes/calibrate/calibration.h"
#include "runtime/statistics/value_keys.h"

bool load_ranges_files(Compilation *compilation) {
    const Job *job = &compilation->job;
    if (!job->ranges.count && !job->saves_statistics) return true;
    Context *context = compilation->engine->context;
    RangesTable *table = compilation->ranges =
        BOX(context->arena, RangesTable, .context = context,
            .choice = compilation->solve_options.range_choice,
            .for_every_method = job->saves_statistics);
    if (!assign_value_keys(compilation->engine->model, &table->model_key)) return false;
    EACH (path, job->ranges)
        if (!ranges_load(table, path, job->ranges_migration)) return false;
    return true;
}

static Rule *find_prepare_rule(const Engine *engine, const char *name) {
    EACH (rule, engine->rules->rules)
        if (rule->stage == STAGE_PREPARE && string_equal(rule->header.name.text, name)) return rule;
    return nullptr;
}

// The statistics that the ranges files lack, for one configuration of the `prepare` stage.
typedef struct MissingStatistics {
    size_t operand_count;
    RuleList rules; // those that created any of the values, with duplicates
} MissingStatistics;

// Runs `prepare` on a snapshot with `configuration`, and fills in `missing`.
static bool find_missing_statistics(const Compilation *compilation, Configuration configuration,
                                    MissingStatistics *missing) {
    Engine *engine = engine_fork(compilation->engine, compilation->engine->model);
    Arena *arena = engine->model->arena;
    engine->configuration = configuration;
    if (!options_configure(engine) || !rewrite_stage(engine, STAGE_PREPARE)) return false;
    Values candidates = find_calibration_candidates(engine);
    Map creators = {};
    EACH (value, candidates)
        if (!value->key && value->producer && value->producer->rule)
            map_put_by_address(arena, &creators, value,
                               find_prepare_rule(engine, value->producer->rule));
    if (!assign_value_keys(engine->model, nullptr)) return false;

    *missing = (MissingStatistics){};
    EACH (value, candidates) {
        if (ranges_contain(compilation->ranges, value)) continue;
        missing->operand_count++;
        const Rule *creator = map_get_by_address(&creators, value);
        if (creator) PUSH(engine->context->arena, missing->rules, creator);
    }
    arena_free(arena);
    return true;
}

// Enables each migration option that reduces `missing->operand_count`.
static bool enable_migrations(const Compilation *compilation, MissingStatistics *missing) {
    Engine *engine = compilation->engine;
    Strings names = get_list_option(engine, OPTION_RANGES_MIGRATIONS);
    EACH (name, names) {
        if (!missing->operand_count) break;
        Configuration migrated = engine->configuration;
        PUSH(engine->context->arena, migrated.flags,
             (Flag){.option = name, .value = "true", .spelling = name});
        MissingStatistics remaining;
        if (!find_missing_statistics(compilation, migrated, &remaining)) return false;
        if (remaining.operand_count >= missing->operand_count) continue;
        engine->configuration = migrated;
        *missing = remaining;
    }
    return options_configure(engine);
}

bool reconcile_with_ranges_files(Compilation *compilation) {
    Engine *engine = compilation->engine;
    if (!compilation->ranges) return true;
    if (!assign_value_keys(engine->model, nullptr)) return false;
    if (!compilation->job.ranges.count) return true;

    MissingStatistics missing;
    if (!find_missing_statistics(compilation, engine->configuration, &missing) ||
        !enable_migrations(compilation, &missing))
        return false;
    while (missing.rules.count && !compilation->job.calibration) {
        EACH (rule, missing.rules) {
            engine->disabled[rule->index] = true;
            warn_user(engine->context,
                      "rule `%s` is not applied, since --ranges has no statistics for the values "
                      "that it creates; run `qcc calibrate` with these rules and flags",
                      rule->header.name.text);
        }
        if (!find_missing_statistics(compilation, engine->configuration, &missing)) return false;
    }
    return true;
}
