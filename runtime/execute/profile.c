#include "runtime/execute/profile.h"

#include "runtime/execute/segment_runner.h"
#include "runtime/support/temporary_directory.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

// The optimizer derives the name of a fused kernel from that of a node or of a node's output. So
// both are renamed to this marker and the node's index.
static constexpr char NODE_MARKER[] = "qcc_profiled_node_";

typedef struct KernelTime {
    const char *name;
    double min_seconds;
    size_t call_count;
} KernelTime;
typedef Vec(KernelTime *) KernelTimes; // in the order of their first calls

// The profile file --------------------------------------------------------------------------------

static void close_file(void *file) {
    fclose(file);
}

// The runtime adds a timestamp to the file's name. The file is closed with `arena`. nullptr if
// `directory` has no readable file.
static FILE *open_profile(Arena *arena, const char *directory) {
    const char *path = find_file_in_directory(arena, directory);
    FILE *file = path ? fopen(path, "re") : nullptr;
    if (file) arena_defer(arena, close_file, file);
    return file;
}

// Returns the text after the quoted `key` and its colon, or nullptr.
static char *find_field(char *line, const char *key) {
    char *field = strstr(line, key);
    return field ? field + strlen(key) + strspn(field + strlen(key), " :") : nullptr;
}

// The profile has one JSON object on each line. It is not parsed as JSON, since the runtime does
// not escape names, and a loop can make it very large.
static KernelTimes read_kernel_times(Arena *arena, FILE *file) {
    KernelTimes kernels = {};
    Map by_name = {};
    for (char line[4096]; fgets(line, sizeof line, file);) {
        char *duration = find_field(line, "\"dur\""), *name = find_field(line, "\"name\"");
        char *name_end = name ? strstr(name, "_kernel_time\"") : nullptr;
        if (!duration || !name_end || name_end == name) continue;
        *name_end = '\0';
        name++; // skips the opening quote
        KernelTime *kernel = map_get(&by_name, name);
        if (!kernel) {
            kernel =
                BOX(arena, KernelTime, .name = format(arena, "%s", name), .min_seconds = INFINITY);
            map_put(arena, &by_name, kernel->name, kernel);
            PUSH(arena, kernels, kernel);
        }
        kernel->min_seconds = fmin(kernel->min_seconds, strtod(duration, nullptr) / 1e6);
        kernel->call_count++;
    }
    return kernels;
}

// Attributing kernels to nodes --------------------------------------------------------------------

static void mark_nodes(Model *model, Nodes nodes) {
    for (size_t index = 0; index < nodes.count; index++) {
        Node *node = nodes.items[index];
        node->name = format(model->arena, "%s%zu", NODE_MARKER, index);
        Value *output = node_get_output(node, 0);
        if (output && !output->constant && !value_is_output(output)) output->name = node->name;
    }
}

// The node that a kernel is named after: SIZE_MAX if there is none. Graph outputs keep their names.
static size_t find_node_index(const Model *marked, const char *kernel_name) {
    const char *marker = strstr(kernel_name, NODE_MARKER);
    EACH (output, marked->graph->outputs) {
        const Value *value = output->value;
        size_t length = strlen(value->name);
        if (!marker && value->producer && strncmp(kernel_name, value->name, length) == 0 &&
            kernel_name[length] == '_')
            marker = value->producer->name;
    }
    return marker ? strtoull(marker + strlen(NODE_MARKER), nullptr, 10) : SIZE_MAX;
}

static void attribute_kernels(const Model *marked, KernelTimes kernels, size_t run_count,
                              NodeTimes times) {
    NodeTime *last = nullptr;
    double pending_seconds = 0;
    EACH (kernel, kernels) {
        size_t index = find_node_index(marked, kernel->name);
        // The time of a control-flow node is that of its subgraphs, which have their own entries.
        if (index < times.count && node_has_subgraph(times.items[index].node)) continue;
        pending_seconds += kernel->min_seconds * (double)kernel->call_count / (double)run_count;
        if (index >= times.count) continue;
        last = &times.items[index];
        last->seconds += pending_seconds;
        pending_seconds = 0;
    }
    if (last) last->seconds += pending_seconds;
}

// Profiling ---------------------------------------------------------------------------------------

// Runs the next segment. The runtime writes its profile when the session is released.
static bool write_profile(SegmentRunner *runner, size_t run_count, const char *directory,
                          bool *has_profile) {
    SegmentOptions options = {.end = segment_runner_find_cut(runner),
                              .returns_outputs = true,
                              .profile_prefix = format(runner->arena, "%s/profile", directory)};
    if (!segment_runner_load(runner, options) || !segment_runner_run(runner, 0, &(Arrays){}))
        return false;
    Executor *executor = runner->segment->executor;
    for (size_t run = 1; executor && run < run_count; run++)
        if (!executor_repeat_run(executor)) return false;
    *has_profile = executor;
    segment_runner_advance(runner);
    return true;
}

static bool profile_segment(SegmentRunner *runner, size_t run_count, NodeTimes times) {
    const Model *marked = runner->plan.model;
    const char *directory = create_temporary_directory(marked->context, marked->arena);
    if (!directory)
        return fail(marked->context, "cannot create a directory in TMPDIR: %s", strerror(errno));
    bool has_profile = false;
    if (!write_profile(runner, run_count, directory, &has_profile)) return false;
    if (!has_profile) return true;
    FILE *file = open_profile(marked->arena, directory);
    if (!file) return fail(marked->context, "ONNX Runtime wrote no profile to %s", directory);
    attribute_kernels(marked, read_kernel_times(marked->arena, file), run_count, times);
    return true;
}

bool profile_nodes(const Model *model, Segmentation segmentation, Samples *samples,
                   size_t run_count, Arena *arena, NodeTimes *times) {
    *times = (NodeTimes){};
    Nodes nodes = model_collect_nodes(model, arena);
    EACH (node, nodes) PUSH(arena, *times, (NodeTime){.node = node});

    Model *marked = model_snapshot(model);
    mark_nodes(marked, model_collect_nodes(marked, marked->arena));
    RunPlan plan = {.model = marked,
                    .segmentation = segmentation,
                    .options = {.optimize = true, .is_single_threaded = true},
                    .samples = samples_slice(samples, 0, 1)};
    SegmentRunner *runner = segment_runner_new(plan, marked->arena);
    bool succeeded = true;
    for (size_t end = 0; succeeded && end < runner->partition.nodes.count;) {
        end = segment_runner_find_cut(runner);
        succeeded = profile_segment(runner, run_count, *times);
    }
    arena_free(marked->arena);
    return succeeded;
}
