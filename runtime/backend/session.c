#include "runtime/backend/session.h"

#include "runtime/backend/custom_operator.h"
#include "runtime/backend/float16_barrier.h"
#include "runtime/backend/ort_values.h"
#include "runtime/onnx/onnx.h"
#include "runtime/onnx/values.h"
#include "runtime/support/parallel.h"
#include "runtime/support/resources.h"
#include "runtime/support/temporary_directory.h"
#include "runtime/tensor/pages.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>

// The external data location that onnx_encode sets on detached weights.
#define DETACHED_LOCATION "detached"

struct Session {
    Context *context;
    Ort ort;
    OrtEnv *environment;
    OrtMemoryInfo *memory;
    OrtSessionOptions *options;
    OrtSession *handle;
    Arena *arena;
    Strings output_names;
    Vec(bool) output_is_optional;
    Map empty_sequences;     // keyed by element type
    int max_concurrent_runs; // each is started by its own thread
    int thread_count;        // per run: the starting thread plus the shared intra-op threads
    Pool *pool;              // the threads that start runs
    KernelState kernel_state;
};

// A list of OrtValues. value_list_new makes the list's arena release them.
typedef struct NamedValues {
    const Ort *ort;
    OrtValue **items;
    const char **names;
    size_t count;
} NamedValues;

static void release_values(void *resource) {
    NamedValues *list = resource;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]) list->ort->ReleaseValue(list->items[i]);
    list->count = 0;
}

static NamedValues *value_list_new(Session *session, Arena *arena, size_t count) {
    NamedValues *list =
        BOX(arena, NamedValues, .ort = &session->ort, .items = NEW_ARRAY(arena, OrtValue *, count),
            .names = NEW_ARRAY(arena, const char *, count), .count = count);
    arena_defer(arena, release_values, list);
    return list;
}

static bool check_status(Session *session, OrtStatus *status, const char *action) {
    return ort_check(session->context, &session->ort, status, action);
}

static const OrtValue *get_empty_sequence(Session *session, DType element);

// Creates OrtValues that borrow the data of `arrays`. nullptr after `fail`.
static NamedValues *wrap_arrays(Session *session, Arena *arena, Arrays arrays) {
    NamedValues *list =
        BOX(arena, NamedValues, .ort = &session->ort,
            .items = NEW_ARRAY(arena, OrtValue *, arrays.count),
            .names = NEW_ARRAY(arena, const char *, arrays.count), .count = arrays.count);
    for (size_t i = 0; i < arrays.count; i++) {
        const Array *array = &arrays.items[i];
        const OrtValue *value = nullptr;
        OrtStatus *status = nullptr;
        if (array->container != CONTAINER_SEQUENCE || array_count(array))
            status = ort_create_value(&session->ort, session->memory, arena, array, &value);
        else if (!(value = get_empty_sequence(session, array->type)))
            return nullptr;
        if (status && !check_status(session, status,
                                    format(arena, "accept the input `%s`",
                                           string_escape(arena, array->name))))
            return nullptr;
        list->names[i] = array->name;
        list->items[i] = (OrtValue *)value;
    }
    return list;
}

// Weights -----------------------------------------------------------------------------------------

static void release_pages(void *tensor) {
    tensor_release_pages(tensor);
}

// The pages of the model's file that the runtime reads stay resident until `arena` is freed.
static Arrays create_weight_arrays(Context *context, Arena *arena, Values weights) {
    const Tensor **tensors = NEW_ARRAY(arena, const Tensor *, weights.count);
    for (size_t i = 0; i < weights.count; i++) {
        tensors[i] = weights.items[i]->constant;
        arena_defer(arena, release_pages, (void *)tensors[i]);
    }
    Arrays arrays = arrays_from_tensors(context, arena, tensors, weights.count);
    for (size_t i = 0; i < weights.count; i++) arrays.items[i].name = weights.items[i]->name;
    return arrays;
}

// The optimizer can only read weights that are part of the graph, so the runtime copies them.
static bool copy_weights(Session *session, Arena *scratch, Values weights) {
    NamedValues *list =
        wrap_arrays(session, scratch, create_weight_arrays(session->context, scratch, weights));
    return list && check_status(session,
                                session->ort.AddExternalInitializers(
                                    session->options, list->names,
                                    (const OrtValue *const *)list->items, list->count),
                                "accept the initializers");
}

// The runtime never reads the external data file of a shared weight, but checks that it exists.
// This creates an empty file that is removed with `arena`, and returns its directory, or nullptr on
// failure.
static const char *create_placeholder_file(const Context *context, Arena *arena) {
    const char *directory = create_temporary_directory(context, arena);
    if (!directory) return nullptr;
    FILE *file = fopen(format(arena, "%s/" DETACHED_LOCATION, directory), "we");
    return file && fclose(file) == 0 ? directory : nullptr;
}

static bool share_weights(Session *session, Arena *arena, Values weights, const char *directory) {
    const Ort *ort = &session->ort;
    NamedValues *list =
        wrap_arrays(session, arena, create_weight_arrays(session->context, arena, weights));
    if (!list) return false;
    OrtStatus *status = ort->AddSessionConfigEntry(
        session->options, "session.model_external_initializers_file_folder_path", directory);
    for (size_t i = 0; i < list->count && !status; i++)
        status = ort->AddInitializer(session->options, list->names[i], list->items[i]);
    return check_status(session, status, "accept the initializers");
}

static bool add_weights(Session *session, Arena *arena, Arena *scratch, Values weights,
                        bool optimize) {
    if (!weights.count) return true;
    const char *directory = optimize ? nullptr : create_placeholder_file(session->context, scratch);
    return directory ? share_weights(session, arena, weights, directory)
                     : copy_weights(session, scratch, weights);
}

// Opening -----------------------------------------------------------------------------------------

static void release_configuration(void *resource) {
    Session *session = resource;
    if (session->options) session->ort.ReleaseSessionOptions(session->options);
    if (session->memory) session->ort.ReleaseMemoryInfo(session->memory);
    if (session->environment) session->ort.ReleaseEnv(session->environment);
}

static void release_handle(void *resource) {
    Session *session = resource;
    session->ort.ReleaseSession(session->handle);
    // Freed weights of medium size would stay resident, and add to the next session's memory.
    malloc_trim(0);
}

static bool configure_session(Session *session, bool optimize) {
    const Ort *ort = &session->ort;
    OrtStatus *status = ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "qcc", &session->environment);
    if (!status) status = ort->DisableTelemetryEvents(session->environment);
    if (!status)
        status = ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &session->memory);
    if (!status) status = ort->CreateSessionOptions(&session->options);
    if (!status) status = ort->SetIntraOpNumThreads(session->options, session->thread_count);
    // A memory pattern is cached per input shape, so memory use would grow with the samples.
    if (!status) status = ort->DisableMemPattern(session->options);
    // Spinning idle threads would take CPU time from qcc's threads and from other sessions.
    if (!status)
        status = ort->AddSessionConfigEntry(session->options, "session.force_spinning_stop", "1");
    if (!status)
        status = ort->SetSessionGraphOptimizationLevel(session->options,
                                                       optimize ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
    return check_status(session, status, "start");
}

static bool add_op_libraries(Session *session, Arena *arena, Strings paths) {
    EACH (path, paths) {
        // A path without a slash would be searched for in the system library directories.
        const char *file = strchr(path, '/') ? path : format(arena, "./%s", path);
        if (!check_status(session, session->ort.RegisterCustomOpsLibrary_V2(session->options, file),
                          format(arena, "load --op-library %s", path)))
            return false;
    }
    return true;
}

static bool explain_unknown_operator(Context *context) {
    if (!strstr(context->error, "is not a registered function/op")) return false;
    if (strstr(context->error, "com.microsoft:"))
        context->error = format(context->arena,
                                "%s. This release is too old for that operator: run `pip install "
                                "-U onnxruntime`, or set QCC_ONNXRUNTIME to a newer library",
                                context->error);
    else
        context->error = format(context->arena,
                                "%s. Pass its kernel with --op-library, or define its "
                                "decomposition with `means` in an `op` declaration",
                                context->error);
    return false;
}

static bool load_model(Session *session, const Model *model, Arena *arena, Arena *scratch,
                       bool optimize) {
    EncodedModel encoded;
    if (!onnx_encode(model, scratch, &encoded) ||
        !add_weights(session, arena, scratch, encoded.detached, optimize))
        return false;
    // The runtime's thread pool deadlocks if only some of its threads start.
    if (!can_start_threads(scratch, session->thread_count - 1))
        return fail(model->context,
                    "out of memory or threads for ONNX Runtime: raise `ulimit -v` or `ulimit -u`, "
                    "or pass a lower -j");
    if (!check_status(session,
                      session->ort.CreateSessionFromArray(session->environment, encoded.bytes,
                                                          encoded.size, session->options,
                                                          &session->handle),
                      "load the model"))
        return explain_unknown_operator(model->context);
    arena_defer(arena, release_handle, session);
    return true;
}

static bool load_with_barriers(Session *session, const Model *model, Arena *arena, Arena *scratch,
                               bool optimize) {
    Model *copy = model_snapshot(model);
    insert_float16_barriers(copy);
    bool loaded = register_float16_barrier(session->context, arena, &session->ort, session->options,
                                           &session->kernel_state) &&
                  load_model(session, copy, arena, scratch, optimize);
    arena_free(copy->arena);
    return loaded;
}

// Returns a configured session that has no model yet. nullptr after `fail`.
static Session *create_session(Context *context, Arena *arena, SessionOptions options) {
    // The low bits of a result depend on the thread count, so the thread count must not depend on
    // the samples.
    int thread_count = options.is_single_threaded ? 1 : context->threads;
    int max_concurrent_runs = options.overlap && thread_count > 1 ? 2 : 1;
    Session *session = BOX(arena, Session, .context = context, .arena = arena,
                           .max_concurrent_runs = max_concurrent_runs,
                           .thread_count = thread_count - max_concurrent_runs + 1,
                           .pool = pool_new(arena, max_concurrent_runs));
    if (!ort_load(context, &session->ort)) return nullptr;
    arena_defer(arena, release_configuration, session);
    if (!configure_session(session, options.optimize) ||
        !add_op_libraries(session, arena, context->op_libraries))
        return nullptr;
    // Threads that spin between kernels burn CPU time, above all on a loaded machine. Concurrent
    // calibration runs keep them, since each probe is another short parallel section.
    if (!options.overlap &&
        !check_status(session,
                      session->ort.AddSessionConfigEntry(session->options,
                                                         "session.intra_op.allow_spinning", "0"),
                      "start"))
        return nullptr;
    if (options.frees_activations &&
        !check_status(session, session->ort.DisableCpuMemArena(session->options), "start"))
        return nullptr;
    if (options.profile_prefix &&
        !check_status(session,
                      session->ort.EnableProfiling(session->options, options.profile_prefix),
                      "start its profiler"))
        return nullptr;
    if (options.probes &&
        !register_probes(context, arena, &session->ort, session->options, options.probes,
                         session->thread_count, &session->kernel_state))
        return nullptr;
    return session;
}

Session *session_open(const Model *model, Arena *arena, SessionOptions options) {
    Session *session = create_session(model->context, arena, options);
    if (!session) return nullptr;
    EACH (output, model->graph->outputs) {
        PUSH(arena, session->output_names, format(arena, "%s", output->value->name));
        PUSH(arena, session->output_is_optional,
             onnx_get_declared_type(arena, output->value).is_optional);
    }
    Arena *scratch = arena_new(arena);
    bool loaded = options.rounds_float16 && needs_float16_barriers(model)
                      ? load_with_barriers(session, model, arena, scratch, options.optimize)
                      : load_model(session, model, arena, scratch, options.optimize);
    arena_free(scratch);
    return loaded ? session : nullptr;
}

// The optimized graph -----------------------------------------------------------------------------

// The weights go to an external data file, since the model may exceed protobuf's limit.
static bool request_optimized_model(Session *session, const char *path, const char *data_name,
                                    bool fuses_signed_activations) {
    const char *entries[][2] = {
        {"session.optimized_model_external_initializers_file_name", data_name},
        {"session.qdqisint8allowed", fuses_signed_activations ? "1" : "0"},
        {"session.disable_prepacking", "1"},
    };
    OrtStatus *status = session->ort.SetOptimizedModelFilePath(session->options, path);
    for (size_t i = 0; i < COUNT_OF(entries) && !status; i++)
        status = session->ort.AddSessionConfigEntry(session->options, entries[i][0], entries[i][1]);
    return check_status(session, status, "save the optimized model");
}

const char *session_save_optimized_model(const Model *model, Arena *arena,
                                         bool fuses_signed_activations) {
    static constexpr char DATA_NAME[] = "optimized.data";
    const char *directory = create_temporary_directory(model->context, arena);
    if (!directory) {
        fail(model->context, "cannot create a directory in TMPDIR: %s", strerror(errno));
        return nullptr;
    }
    const char *path = format(arena, "%s/optimized.onnx", directory);

    Arena *scratch = arena_new(arena);
    Session *session = create_session(model->context, scratch, (SessionOptions){.optimize = true});
    bool is_saved = session &&
                    request_optimized_model(session, path, DATA_NAME, fuses_signed_activations) &&
                    load_model(session, model, scratch, scratch, true);
    arena_free(scratch);
    return is_saved ? path : nullptr;
}

// Running -----------------------------------------------------------------------------------------

typedef struct SessionRun {
    const Session *session;
    NamedValues *inputs, *outputs;
    OrtStatus *status;
} SessionRun;

static void release_status(void *resource) {
    SessionRun *run = resource;
    if (run->status) run->session->ort.ReleaseStatus(run->status);
}

static bool prepare_run(Session *session, Arena *arena, Arrays inputs, SessionRun *run) {
    *run = (SessionRun){.session = session,
                        .inputs = wrap_arrays(session, arena, inputs),
                        .outputs = value_list_new(session, arena, session->output_names.count)};
    return run->inputs;
}

static void execute_run(SessionRun *run) {
    const Session *session = run->session;
    run->status = session->ort.Run(session->handle, nullptr, run->inputs->names,
                                   (const OrtValue *const *)run->inputs->items, run->inputs->count,
                                   session->output_names.items, session->output_names.count,
                                   run->outputs->items);
}

static bool check_run(Session *session, Arena *arena, SessionRun *run) {
    OrtStatus *status = run->status;
    run->status = nullptr;
    if (!check_status(session, status, "run the model")) return false;
    // A custom kernel can only fail by running out of memory.
    if (session->kernel_state.has_failed) arena_fail_out_of_memory(arena);
    return true;
}

bool session_run(Session *session, Arena *arena, Arrays inputs, Arrays *outputs) {
    SessionRun run;
    if (!prepare_run(session, arena, inputs, &run)) return false;
    execute_run(&run);
    if (!check_run(session, arena, &run)) return false;

    Strings names = session->output_names;
    *outputs = (Arrays){.items = NEW_ARRAY(arena, Array, names.count),
                        .count = names.count,
                        .capacity = names.count};
    for (size_t i = 0; i < names.count; i++) {
        Array *output = &outputs->items[i];
        output->name = names.items[i];
        if (!check_status(session,
                          ort_read_value(&session->ort, arena, run.outputs->items[i], output),
                          "return an output"))
            return false;
        bool is_optional = session->output_is_optional.items[i];
        if (!is_optional && !output->container && output->type != DTYPE_STRING) continue;
        const Array *original = arena_copy(arena, output, sizeof *output);
        *output = array_flatten(arena, original, is_optional);
        output->original = original;
    }
    return true;
}

// The C API cannot create an empty sequence, so this runs a model that outputs one. The value has
// the lifetime of the session. nullptr after `fail`.
static const OrtValue *get_empty_sequence(Session *session, DType element) {
    void **cached =
        map_find_or_insert(session->arena, &session->empty_sequences, &element, sizeof element);
    if (*cached) return *cached;

    enum { FIRST_OPSET_WITH_SEQUENCES = 11 };
    Model *model = model_new(session->context);
    model_set_opset(model, "", FIRST_OPSET_WITH_SEQUENCES);
    Value *sequence = value_new(model, "sequence", false);
    graph_add_output(model, model->graph, sequence);
    Node *node = node_new(model, "", "SequenceEmpty", 0, 1);
    PUSH(model->arena, node->attributes,
         (Attribute){.name = "dtype", .kind = ATTRIBUTE_INT, .datum = datum_int(element)});
    node_set_output(node, 0, sequence);
    node_insert(node, model->graph, nullptr);
    Session *producer = session_open(model, session->arena, (SessionOptions){});
    arena_free(model->arena);

    SessionRun run;
    if (!producer || !prepare_run(producer, session->arena, (Arrays){}, &run)) return nullptr;
    execute_run(&run);
    return check_run(producer, session->arena, &run) ? *cached = run.outputs->items[0] : nullptr;
}

bool session_enable_probes(Session *session, bool enable) {
    bool was_enabled = !session->kernel_state.are_probes_disabled;
    session->kernel_state.are_probes_disabled = !enable;
    return was_enabled;
}

// In its sequential mode, which is the default, the runtime calls kernels on the caller's thread.
static thread_local size_t current_run_index;

size_t session_get_run_index() {
    return current_run_index;
}

static void execute_indexed_run(void *runs, size_t index, int) {
    SessionRun *run = (SessionRun *)runs + index;
    current_run_index = index;
    execute_run(run);
    current_run_index = 0;
    release_values(run->outputs);
}

size_t session_get_max_concurrent_runs(const Session *session) {
    return (size_t)session->max_concurrent_runs;
}

bool session_run_each(Session *session, Arena *arena, const Arrays *inputs, size_t count,
                      size_t *failed_index) {
    SessionRun *runs = NEW_ARRAY(arena, SessionRun, count);
    for (size_t i = 0; i < count; i++) {
        *failed_index = i;
        if (!prepare_run(session, arena, inputs[i], &runs[i])) return false;
        arena_defer(arena, release_status, &runs[i]);
    }
    pool_run(session->pool, count, execute_indexed_run, runs);
    for (size_t i = 0; i < count; i++) {
        *failed_index = i;
        if (!check_run(session, arena, &runs[i])) return false;
    }
    return true;
}
