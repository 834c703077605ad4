#include "runtime/execute/probe_runner.h"

#include "runtime/execute/segment_runner.h"

struct ProbeRunner {
    SegmentRunner *segments;
};

// The optimizer stays off. It would make the results depend slightly on which values are observed,
// and the probes prevent most fusions anyway.
ProbeRunner *probe_runner_new(Engine *engine, Samples *samples) {
    Model *model = engine->model;
    RunPlan plan = {.model = model, .segmentation = get_segmentation(engine), .samples = samples};
    return BOX(model->arena, ProbeRunner, .segments = segment_runner_new(plan, model->arena));
}

// Choosing the segments ---------------------------------------------------------------------------

// Whether a probe can see `value` without running the nodes before the checkpoint again.
static bool is_reachable(const SegmentRunner *runner, const Value *value) {
    bool is_live = !value->producer && !value->graph->owner;
    EACH (live_value, runner->checkpoint.live_values) is_live |= live_value == value;
    return is_live ||
           partition_get_index(&runner->partition, value) >= runner->checkpoint.node_index;
}

// Returns the index of the node at which the next observation should resume, or 0 for no
// preference.
static size_t find_resume_index(const Partition *partition, const Observation *observation) {
    size_t index = observation->pending_constants.count ? partition->nodes.count : 0;
    EACH (constant, observation->pending_constants) {
        size_t first_use = partition_get_first_use(partition, constant);
        if (first_use < index) index = first_use;
    }
    while (index && !partition_can_cut(partition, index)) index--;
    return index;
}

// Returns the end of the nodes that must run, which are at least one.
static size_t find_end_index(const SegmentRunner *runner, const Observation *observation) {
    const Partition *partition = &runner->partition;
    if (!observation->skips_later_nodes || samples_are_stateful(runner->plan.samples))
        return partition->nodes.count;
    const Value *last = LAST(observation->probes.values);
    bool is_model_input = !last->producer && !last->graph->owner;
    size_t end = (is_model_input ? partition_get_first_use(partition, last)
                                 : partition_get_index(partition, last)) +
                 1;
    if (end <= runner->checkpoint.node_index) end = runner->checkpoint.node_index + 1;
    return end < partition->nodes.count ? end : partition->nodes.count;
}

typedef struct ObservationRun {
    SegmentRunner *runner;
    const Observation *observation;
    Vec(size_t) ends;     // of the segments
    size_t leading_count; // of the segments before the node at which the next observation resumes
} ObservationRun;

// Adds the segments from the last one to node `end`.
static void add_segments(ObservationRun *run, size_t end) {
    SegmentRunner *runner = run->runner;
    size_t cut = run->ends.count ? LAST(run->ends) : runner->checkpoint.node_index;
    while (cut < end) {
        cut = partition_find_cut(&runner->partition, cut, end);
        PUSH(runner->arena, run->ends, cut);
    }
}

// Running -----------------------------------------------------------------------------------------

static void report_samples_done(const ObservationRun *run, size_t ordinal, size_t done) {
    size_t sample_count = run->runner->sample_count;
    if (run->observation->phase)
        report_progress(run->runner->plan.model->context, run->observation->phase,
                        ordinal * sample_count + done, run->ends.count * sample_count);
}

static bool run_samples(const ObservationRun *run, size_t ordinal) {
    SegmentRunner *runner = run->runner;
    const Observation *observation = run->observation;
    report_samples_done(run, ordinal, 0);
    for (size_t done = 0; done < runner->sample_count;) {
        size_t remaining_count = runner->sample_count - done;
        size_t run_count = segment_runner_run_batch(
            runner, done, remaining_count < MAX_BATCH_SIZE ? remaining_count : MAX_BATCH_SIZE);
        if (!run_count) return false;
        if (observation->finish_batch)
            EACH (index, runner->segment->probe_indices)
                observation->finish_batch(observation->probes.user, index, run_count);
        done += run_count;
        report_samples_done(run, ordinal, done);
    }
    return true;
}

// Runs the segments `first` to `end` - 1.
static bool run_segments(const ObservationRun *run, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        SegmentOptions options = {.end = run->ends.items[i],
                                  .is_final = i >= run->leading_count && i + 1 == run->ends.count,
                                  .probes = run->observation->probes,
                                  .probes_inputs = i == 0,
                                  .overlap = run->observation->overlap};
        if (!segment_runner_load(run->runner, options) || !run_samples(run, i)) {
            segment_runner_unload(run->runner);
            return false;
        }
        segment_runner_advance(run->runner);
    }
    return true;
}

bool probe_runner_observe(ProbeRunner *probe_runner, Observation observation) {
    SegmentRunner *runner = probe_runner->segments;
    if (!observation.probes.values.count) return true;
    EACH (value, observation.probes.values)
        if (!is_reachable(runner, value)) segment_runner_restart(runner, 0, runner->sample_count);

    ObservationRun run = {.runner = runner, .observation = &observation};
    add_segments(&run, find_resume_index(&runner->partition, &observation));
    run.leading_count = run.ends.count;
    add_segments(&run, find_end_index(runner, &observation));
    if (!run_segments(&run, 0, run.leading_count)) return false;

    if (observation.pending_constants.count) segment_runner_save_checkpoint(runner);
    bool succeeded = run_segments(&run, run.leading_count, run.ends.count);
    if (observation.pending_constants.count) segment_runner_restore_checkpoint(runner);
    return succeeded;
}
