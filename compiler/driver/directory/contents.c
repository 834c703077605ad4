// Decides which files of a model directory are quantized, copied and skipped.
#include "compiler/driver/directory/directory.h"
#include "runtime/onnx/onnx.h"
#include "runtime/support/file.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

// Each map is a set of paths.
typedef struct Contents {
    ModelDirectory *directory;
    Map files, required_files;
    Map graph_directories; // those that hold a graph, and the input itself
    Map data_files;        // canonical paths of the graphs' external data
} Contents;

static void add_path(const Contents *contents, Map *set, const char *path) {
    map_put(contents->directory->context->arena, set, path, set);
}

// A skipped graph need not be readable: it may be a Git LFS pointer.
static bool collect_data_files(Contents *contents, const char *path, bool is_skipped) {
    const GraphFile graph = {.path = path, .name = path};
    Driver *driver = create_graph_driver(contents->directory, &graph);
    const Model *model = onnx_load(driver->context, driver->command_line.operands.items[0]);
    Strings data_paths = model ? onnx_get_data_paths(model) : (Strings){};
    EACH (data_path, data_paths) add_path(contents, &contents->data_files, data_path);
    if (is_skipped) clear_error(driver->context);
    return finish_child_driver(contents->directory, &graph, driver);
}

// Transformers.js derives each file name from that of the float graph, so in its layout a variant
// is skipped even if that graph is missing.
static bool is_skipped_variant(const Contents *contents, const char *path) {
    const ModelDirectory *directory = contents->directory;
    const char *float_path = get_float_graph_path(directory->context->arena, path);
    if (!float_path || map_get(&contents->required_files, path)) return false;
    if (map_get(&contents->files, float_path)) return true;
    if (directory->layout != LAYOUT_TRANSFORMERS_JS) return false;
    warn_user(directory->context, "skipped %s: its float graph %s is missing", path, float_path);
    return true;
}

static bool add_graph_file(Contents *contents, const char *path) {
    ModelDirectory *directory = contents->directory;
    Arena *arena = directory->context->arena;
    bool is_skipped = is_skipped_variant(contents, path);
    if (is_skipped)
        skip_file(directory, path, "a variant of a float graph");
    else
        PUSH(arena, directory->graphs,
             (GraphFile){.path = path, .name = get_graph_name(directory, path)});
    add_path(contents, &contents->graph_directories, path_get_directory(arena, path));
    return collect_data_files(contents, path, is_skipped);
}

static bool is_data_file(const Contents *contents, const char *path) {
    static const char *const names[] = {"*.onnx.data", "*.onnx_data", "*.onnx_data_*", nullptr};
    char resolved[PATH_MAX];
    return matches_any_pattern(path, names) ||
           (realpath(get_input_file(contents->directory, path), resolved) &&
            map_get(&contents->data_files, resolved));
}

// A checkpoint in a directory of its own may be a separate module that the model still loads, as a
// Dense layer of Sentence Transformers is.
static bool is_replaced_checkpoint(const Contents *contents, const char *path) {
    static const char *const names[] = {"*.safetensors",
                                        "*.safetensors.index.json",
                                        "*pytorch_model*.bin",
                                        "*pytorch_model*.json",
                                        "tf_model*",
                                        "flax_model*",
                                        "rust_model.ot",
                                        "*.gguf",
                                        nullptr};
    Arena *arena = contents->directory->context->arena;
    return matches_any_pattern(path_get_basename(path), names) &&
           map_get(&contents->graph_directories, path_get_directory(arena, path));
}

static bool add_other_file(const Contents *contents, const char *path) {
    ModelDirectory *directory = contents->directory;
    const char *source = get_input_file(directory, path);
    if (is_data_file(contents, path))
        skip_file(directory, path, "external data of an input graph");
    else if (is_replaced_checkpoint(contents, path))
        skip_file(directory, path, "weights for another framework");
    else if (access(source, R_OK) == 0)
        PUSH(directory->context->arena, directory->copied_files, path);
    else
        return file_fail(directory->context, "read", source, strerror(errno));
    return true;
}

bool read_model_directory(ModelDirectory *directory) {
    Contents contents = {.directory = directory};
    Strings paths = {};
    if (!list_input_files(directory, &paths) ||
        !detect_layout(directory, paths, &contents.required_files))
        return false;
    add_path(&contents, &contents.graph_directories, ".");
    EACH (path, paths) add_path(&contents, &contents.files, path);
    EACH (path, paths)
        if (is_graph_file(path) && !add_graph_file(&contents, path)) return false;
    if (!directory->graphs.count)
        return fail(directory->context,
                    "%s holds no float graph: expected a file named *.onnx, as `optimum-cli export "
                    "onnx` writes",
                    directory->input);
    EACH (path, paths)
        if (!is_graph_file(path) && !add_other_file(&contents, path)) return false;
    return true;
}
