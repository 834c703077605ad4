// `qcc compare FLOAT QUANTIZED`
#include "compiler/driver/report/report.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/canonicalize/input_defaults.h"
#include "runtime/passes/evaluate/compare_models.h"

#include <math.h>

enum { MAX_RANKED_LAYERS = 10 };

static bool load_and_compare(Driver *driver, ModelComparison *models) {
    Context *context = driver->context;
    CommandLine *command_line = &driver->command_line;
    const Rules *rules = load_rules(driver);
    models->original = rules ? onnx_load(context, models->float_path) : nullptr;
    models->quantized = models->original ? onnx_load(context, models->quantized_path) : nullptr;
    if (!models->quantized || !check_interfaces(models) ||
        !complete_job(driver, rules, models->original) || !reserve_output_paths(driver, nullptr))
        return false;
    copy_input_defaults(models->original, models->quantized);

    Engine *engine = engine_new(rules, models->original, command_line->job.configuration);
    if (!engine) return false;
    // Without --min-sqnr there is no threshold.
    models->accuracy =
        (Accuracy){.samples = command_line->job.evaluation,
                   .is_validated = true,
                   .min_sqnr = configuration_has_flag(&engine->configuration, OPTION_MIN_SQNR)
                                   ? datum_get_number(get_option(engine, OPTION_MIN_SQNR))
                                   : -INFINITY};
    return compare_models(models, engine, command_line->job.evaluated_outputs,
                          command_line->report ? REPORT_DISTRIBUTIONS : 0);
}

// Printing ----------------------------------------------------------------------------------------

static const char *format_decibels(Arena *arena, const Score *score, double decibels) {
    return score->shape_mismatch_count ? "mismatch"
           : !score->is_float          ? "-"
           : score_is_blank(score)     ? "no signal"
           : score->total.noise == 0   ? "exact"
                                       : format(arena, "%.1f dB", decibels);
}

static const char *format_layer(Arena *arena, const LayerScore *layer) {
    return format(arena, "%9s  %-20s %s",
                  format_decibels(arena, &layer->score, score_get_sqnr(&layer->score)),
                  string_escape(arena, layer->op), string_escape(arena, layer->score.name));
}

// Descending, and then in graph order.
static int compare_added_errors(const void *left, const void *right) {
    const LayerScore *a = *(const LayerScore *const *)left, *b = *(const LayerScore *const *)right;
    if (get_added_error(a) != get_added_error(b))
        return get_added_error(a) > get_added_error(b) ? -1 : 1;
    return (a > b) - (a < b);
}

static void print_worst_layers(FILE *out, Arena *arena, LayerScores layers) {
    Vec(const LayerScore *) ranking = {};
    EACH_REF (layer, layers)
        if (get_added_error(layer) > 0) PUSH(arena, ranking, layer);
    if (!ranking.count) return;
    qsort(ranking.items, ranking.count, sizeof *ranking.items, compare_added_errors);
    fprintf(out, "\nLayers that add the most error:\n%4s  %9s  %9s  %-20s %s\n", "rank", "before",
            "after", "operator", "layer");
    for (size_t i = 0; i < ranking.count && i < MAX_RANKED_LAYERS; i++) {
        const LayerScore *layer = ranking.items[i];
        fprintf(out, "%4zu  %9s  %s\n", i + 1,
                layer->error_before == 0
                    ? "exact"
                    : format(arena, "%.1f dB", error_to_decibels(layer->error_before)),
                format_layer(arena, layer));
    }
}

static void print_layers(FILE *out, Arena *arena, LayerScores layers) {
    if (!layers.count) return;
    fprintf(out, "\nAll layers, in graph order:\n%9s  %-20s %s\n", "SQNR", "operator", "layer");
    EACH_REF (layer, layers) fprintf(out, "%s\n", format_layer(arena, layer));
}

static void print_outputs(FILE *out, Arena *arena, Scores scores) {
    fprintf(out, "%9s  %8s  %9s  %s\n", "SQNR", "cosine", "agreement", "output");
    EACH_REF (score, scores) {
        const char *name = format(arena, "%s%s", format_score_name(arena, score),
                                  format_score_remarks(arena, score));
        bool has_cosine = score->is_float && !score->shape_mismatch_count;
        fprintf(out, "%9s  %8s  %9s  %s\n",
                format_decibels(arena, score, compute_score_decibels(arena, score)),
                has_cosine ? format(arena, "%.5f", score_get_cosine(score)) : "-",
                score_has_agreement(score)
                    ? format(arena, "%.1f%%", 100 * score_get_agreement(score))
                    : "-",
                string_escape(arena, name));
    }
}

static void print_comparison(FILE *out, const ModelComparison *models, ModelFiles files) {
    Arena *arena = models->context->arena;
    const Accuracy *accuracy = &models->accuracy;
    print_outputs(out, arena, accuracy->evaluation.comparison.scores);
    print_worst_layers(out, arena, models->layers);
    print_layers(out, arena, models->layers);
    fprintf(out, "\n%9s  %zu\n%9s  %s\n", "samples", samples_get_count(accuracy->samples), "size",
            format_size_change(arena, files));
    Strings speeds = format_speed(arena, accuracy->speed);
    for (size_t i = 0; i < speeds.count; i++)
        fprintf(out, "%9s  %s\n", i ? "" : "speed", speeds.items[i]);
    fflush(out);
}

bool run_compare(Driver *driver) {
    Context *context = driver->context;
    const CommandLine *command_line = &driver->command_line;
    if (!command_line->eval)
        return fail_usage(context, "`qcc compare` needs samples: pass --eval PATH");
    ModelComparison models = {.context = context,
                              .float_path = command_line->operands.items[0],
                              .quantized_path = command_line->operands.items[1]};
    Accuracy *accuracy = &models.accuracy;
    if (!load_and_compare(driver, &models)) return false;

    ModelFiles files = {.input = models.float_path,
                        .output = models.quantized_path,
                        .size_before = onnx_get_source_size(models.original),
                        .size_after = onnx_get_source_size(models.quantized)};
    describe_model_files(driver->json, files);
    describe_accuracy(context->arena, driver->json, accuracy);
    describe_layers(driver->json, models.layers);
    progress_clear(context);
    if (!command_line->json && !command_line->quiet) print_comparison(driver->out, &models, files);
    if (!report_write(driver, nullptr) || !accuracy_check(context, accuracy, true)) return false;
    print_notes(driver);
    return true;
}
