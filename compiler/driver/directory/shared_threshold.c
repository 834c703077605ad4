// A task metric for a whole directory. The graphs share one SQNR threshold, within which each
// chooses its own fallbacks, and the metric bisects that threshold.
#include "compiler/driver/directory/directory.h"
#include "runtime/passes/task_metric/task_metric.h"
#include "runtime/support/file.h"
#include "runtime/support/output.h"
#include "runtime/support/temporary_directory.h"
#include "runtime/support/temporary_file.h"

#include <errno.h>
#include <math.h>

static constexpr double threshold_resolution = 1; // in dB

typedef enum CandidateStatus {
    CANDIDATE_PASSED,
    CANDIDATE_FAILED,
    CANDIDATE_UNREACHABLE, // its threshold exceeds another limit, or leaves every graph in float
} CandidateStatus;

typedef struct Candidate {
    double min_sqnr, score;
    CandidateStatus status;
} Candidate;

bool open_directory_metric(const ModelDirectory *directory) {
    CommandLine *command_line = &directory->driver->command_line;
    if (!command_line->metric.command)
        return !command_line->metric.top1 || directory->graphs.count == 1 ||
               fail_usage(directory->context,
                          "--top1 scores one graph, but %s has %zu; pass one graph as the model, "
                          "or score the directory with --metric-command",
                          directory->input, directory->graphs.count);
    if (!parse_task_metric(directory->driver)) return false;
    command_line->job.metric->input_path = directory->input;
    command_line->job.metric->scores_directory = true;
    return true;
}

// Writes the output of `directory` to `path`, without a summary or a report.
static bool write_candidate(const ModelDirectory *directory, Driver *driver, const char *path) {
    CommandLine *command_line = &driver->command_line;
    command_line->report = command_line->saved_rules = nullptr;
    command_line->dumps = (Strings){};
    command_line->trace = command_line->dry_run = false;
    command_line->quiet = true;

    ModelDirectory copy = *directory;
    copy.driver = driver;
    copy.context = driver->context;
    copy.output = path;
    copy.earlier_hashes = (Map){};
    copy.earlier_files = (Strings){};
    copy.graphs = (typeof(copy.graphs)){};
    EACH (graph, directory->graphs) PUSH(copy.context->arena, copy.graphs, graph);
    return reserve_output_directory(&copy) && convert_graphs(&copy) && outputs_commit(copy.context);
}

static bool write_and_score(const ModelDirectory *directory, Driver *driver, Candidate *candidate) {
    Context *context = driver->context;
    TaskMetric *metric = driver->command_line.job.metric;
    const char *parent = create_watched_directory(context->arena);
    if (!parent)
        return file_fail(context, "write to", get_temporary_directory(),
                         format(context->arena, "%s (set TMPDIR)", strerror(errno)));
    const char *path = format(context->arena, "%s/model", parent);
    metric->shared_min_sqnr = candidate->min_sqnr;
    metric->worst_sqnr = INFINITY;
    bool is_written = write_candidate(directory, driver, path);
    if (candidate->min_sqnr > -INFINITY &&
        (is_written ? metric->worst_sqnr == INFINITY : context->status == STATUS_LIMIT_NOT_MET)) {
        clear_error(context);
        candidate->status = CANDIDATE_UNREACHABLE;
        return true;
    }
    // The whole run's context holds the interrupts that a failed command has postponed.
    if (!is_written || !score_directory(directory->context, metric, path, &candidate->score))
        return false;
    candidate->status =
        is_within_max_drop(metric, candidate->score) ? CANDIDATE_PASSED : CANDIDATE_FAILED;
    return true;
}

static bool test_candidate(const ModelDirectory *directory, Candidate *candidate) {
    Driver *driver = create_child_driver(directory);
    bool succeeded = write_and_score(directory, driver, candidate);
    return finish_child_driver(directory, nullptr, driver) && succeeded;
}

// Replaces the failed candidate `best` with the passing one of the lowest threshold, or else with
// the one that has the smallest drop.
static bool bisect_threshold(const ModelDirectory *directory, Candidate *best) {
    const TaskMetric *metric = directory->driver->command_line.job.metric;
    // An all-zero output has 0 dB, so a lower SQNR says no more about the drop.
    double low = fmax(metric->worst_sqnr, 0), high = INFINITY;
    for (size_t i = metric->call_count; i < MAX_METRIC_CALLS && high - low > threshold_resolution;
         i++) {
        double step = high < INFINITY
                          ? (high - low) / 2
                          : error_to_decibels(estimate_error_fraction(metric, best->score));
        Candidate candidate = {.min_sqnr = round((low + step) * 10) / 10, .score = NAN};
        if (!test_candidate(directory, &candidate)) return false;
        if (candidate.status == CANDIDATE_FAILED)
            low = fmax(candidate.min_sqnr, metric->worst_sqnr);
        else
            high = candidate.min_sqnr;
        if (candidate.status == CANDIDATE_PASSED ||
            compute_drop(metric, candidate.score) < compute_drop(metric, best->score))
            *best = candidate;
    }
    return true;
}

bool choose_shared_threshold(const ModelDirectory *directory) {
    Context *context = directory->context;
    TaskMetric *metric = directory->driver->command_line.job.metric;
    if (!metric) return true;
    Candidate best = {.min_sqnr = -INFINITY};
    if (!score_directory(context, metric, metric->input_path, &metric->float_score) ||
        !test_candidate(directory, &best))
        return false;
    bool can_fall_back = metric->worst_sqnr < INFINITY;
    if (best.status != CANDIDATE_PASSED && can_fall_back && !bisect_threshold(directory, &best))
        return false;
    if (best.status != CANDIDATE_PASSED)
        return fail_limit(context,
                          "no quantized configuration meets --max-drop %g after %zu calls of the "
                          "metric; the best scores %g, and the float model %g%s",
                          metric->max_drop, metric->call_count, best.score, metric->float_score,
                          can_fall_back ? ""
                                        : ". To let layers fall back, pass samples with --calib "
                                          "PATH or --eval PATH");
    metric->shared_min_sqnr = best.min_sqnr;
    metric->score = best.score;
    check_score_direction(context, metric);
    return true;
}
