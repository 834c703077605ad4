#include "runtime/execute/executor.h"

#include "runtime/backend/float16_barrier.h"
#include "runtime/backend/probe.h"
#include "runtime/execute/state.h"

struct Executor {
    Dataset *dataset;
    const Samples *samples;
    Session *session;
    Arena *arena;
    size_t cursor;         // index into `samples`
    size_t state_index;    // dataset index of the sample that the current state feeds
    Arena *last_run_arena; // holds `inputs` and `outputs`; nullptr before the first run
    Arrays inputs, outputs;
    double seconds;
};

// Loading -----------------------------------------------------------------------------------------

static Executor *load_model(const Model *model, Arena *arena, ExecutorOptions options,
                            const Probes *probes) {
    // A custom kernel may not be thread-safe.
    bool overlap = options.overlap && !model->context->op_libraries.count;
    Session *session =
        session_open(model, arena,
                     (SessionOptions){.optimize = options.optimize,
                                      .rounds_float16 = options.rounds_float16,
                                      .overlap = overlap,
                                      .frees_activations = options.frees_activations,
                                      .is_single_threaded = options.is_single_threaded,
                                      .profile_prefix = options.profile_prefix,
                                      .probes = probes});
    // An arena frees its children first, so the outputs are freed before the session.
    return session ? BOX(arena, Executor, .session = session, .arena = arena_new(arena)) : nullptr;
}

Executor *executor_new(const Model *model, Arena *arena, ExecutorOptions options) {
    return load_model(model, arena, options, nullptr);
}

static void forward_probe(void *user, size_t index, const Array *array, const Workers *workers) {
    const ProbeSet *probes = user;
    if (index < probes->values.count)
        probes->callback(probes->user, &(ProbeEvent){.value_index = index,
                                                     .run_index = session_get_run_index(),
                                                     .array = array,
                                                     .workers = workers});
}

// A value of unknown type may be a sequence, which is only detected when the runtime rejects its
// probe.
Executor *executor_new_with_probes(Model *model, Arena *arena, ProbeSet probes,
                                   ExecutorOptions options) {
    Context *context = model->context;
    Probes forwarder = {.callback = forward_probe,
                        .user = arena_copy(arena, &probes, sizeof probes)};
    Nodes nodes = probes_insert(model, probes.values);
    model_finalize(model);
    for (;;) {
        Arena *attempt_arena = arena_new(arena);
        Executor *executor = load_model(model, attempt_arena, options, &forwarder);
        size_t rejected_index;
        if (executor || !probe_parse_error_index(context->error, &rejected_index) ||
            rejected_index >= nodes.count || !nodes.items[rejected_index]->graph)
            return executor;
        arena_free(attempt_arena);
        node_remove(model, nodes.items[rejected_index]);
        clear_error(context);
    }
}

bool has_float16_activations(const Model *model) {
    return needs_float16_barriers(model);
}

// Running -----------------------------------------------------------------------------------------

bool executor_run(Executor *executor, Arena *arena, Arrays inputs, Arrays *outputs) {
    executor->inputs = inputs;
    double start = get_thread_cpu_seconds();
    bool succeeded = session_run(executor->session, arena, inputs, outputs);
    executor->seconds = get_thread_cpu_seconds() - start;
    return succeeded;
}

static bool prefix_error_with_sample(const Dataset *dataset, size_t index, Arena *arena) {
    return prefix_error(dataset->context, dataset_get_name(dataset, index, arena));
}

// A sample that contains state inputs starts a new sequence. If all samples do, no state would ever
// be fed back, so only the first starts one.
static bool read_inputs(Executor *executor, size_t dataset_index, Arena *arena, Arrays *inputs) {
    Dataset *dataset = executor->dataset;
    Arrays sample;
    if (!dataset_read(dataset, dataset_index, arena, &sample)) return false;
    bool starts_sequence =
        !executor->last_run_arena || (dataset->stateful_sample_count < dataset->count &&
                                      has_state_input(dataset->inputs, sample));
    EACH (array, sample)
        if (starts_sequence || !inputs_find(dataset->inputs, array.name)->state_output_name)
            PUSH(arena, *inputs, array);
    // The masks depend on the length of a carried cache, but the search for an initial state runs
    // the model, and so needs them first.
    return ((starts_sequence || add_previous_state(dataset, executor->outputs, arena, inputs)) &&
            add_derived_inputs(dataset->context, dataset->inputs, arena, inputs) &&
            (!starts_sequence || add_initial_state(dataset, executor->session, arena, inputs))) ||
           prefix_error_with_sample(dataset, dataset_index, arena);
}

static bool run_sample(Executor *executor, size_t dataset_index) {
    Arena *arena = arena_new(executor->arena);
    Arrays inputs = {};
    if (!read_inputs(executor, dataset_index, arena, &inputs)) return false;

    arena_free(executor->last_run_arena);
    executor->last_run_arena = arena;
    executor->outputs = (Arrays){};
    if (!executor_run(executor, arena, inputs, &executor->outputs))
        return prefix_error_with_sample(executor->dataset, dataset_index, arena);
    executor->state_index = dataset_index + 1;
    return true;
}

// With --carry, runs the unselected samples that precede the next one, to compute its state.
static bool advance_state(Executor *executor) {
    if (!samples_are_stateful(executor->samples) || executor->cursor >= executor->samples->count)
        return true;
    size_t next_index = samples_get_dataset_index(executor->samples, executor->cursor);
    bool were_enabled = session_enable_probes(executor->session, false), succeeded = true;
    while (succeeded && executor->state_index < next_index)
        succeeded = run_sample(executor, executor->state_index);
    session_enable_probes(executor->session, were_enabled);
    return succeeded;
}

bool executor_start(Executor *executor, Samples *samples) {
    arena_free(executor->last_run_arena);
    *executor = (Executor){.session = executor->session,
                           .arena = executor->arena,
                           .dataset = samples->dataset,
                           .samples = samples};
    return advance_state(executor);
}

bool executor_run_next(Executor *executor, Arrays *outputs) {
    if (!advance_state(executor) ||
        !run_sample(executor, samples_get_dataset_index(executor->samples, executor->cursor++)))
        return false;
    *outputs = executor->outputs;
    return true;
}

size_t executor_run_batch(Executor *executor, size_t max_count) {
    enum { TARGET_BATCH_BYTES = 24 << 20 };
    size_t concurrency = session_get_max_concurrent_runs(executor->session);
    if (concurrency == 1) return executor_run_next(executor, &(Arrays){}) ? 1 : 0;

    Arena *arena = arena_new(executor->arena);
    Arrays *inputs = NEW_ARRAY(arena, Arrays, max_count);
    size_t first = executor->cursor, count = 0, failed_index;
    for (size_t bytes = 0; count < max_count && (bytes < TARGET_BATCH_BYTES || count % concurrency);
         count++) {
        size_t dataset_index = samples_get_dataset_index(executor->samples, executor->cursor++);
        if (!read_inputs(executor, dataset_index, arena, &inputs[count])) return 0;
        EACH_REF (array, inputs[count]) bytes += array_get_byte_size(array);
    }
    if (!session_run_each(executor->session, arena, inputs, count, &failed_index)) {
        prefix_error_with_sample(executor->dataset,
                                 samples_get_dataset_index(executor->samples, first + failed_index),
                                 arena);
        return 0;
    }
    arena_free(arena);
    return count;
}

bool executor_repeat_run(Executor *executor) {
    Arena *arena = arena_new(executor->arena);
    bool succeeded = executor_run(executor, arena, executor->inputs, &(Arrays){});
    arena_free(arena);
    return succeeded;
}

double executor_get_seconds(const Executor *executor) {
    return executor->seconds;
}
