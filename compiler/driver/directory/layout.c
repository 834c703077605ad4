// The file names that Optimum, Transformers.js and onnxruntime-genai expect.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/file.h"

static constexpr char GRAPH_EXTENSION[] = ".onnx";
static constexpr char GENAI_CONFIG_NAME[] = "genai_config.json";

bool is_graph_file(const char *path) {
    return string_matches_glob("*.onnx", path);
}

static int get_stem_length(const char *graph_path) {
    return (int)(strlen(graph_path) - strlen(GRAPH_EXTENSION));
}

// Detection ---------------------------------------------------------------------------------------

static bool has_file(Strings paths, const char *expected) {
    EACH (path, paths)
        if (string_equal(path, expected)) return true;
    return false;
}

static void collect_graph_paths(Arena *arena, const cJSON *json, Map *names) {
    for (const cJSON *item = json->child; item; item = item->next) {
        if (cJSON_IsString(item) && is_graph_file(item->valuestring))
            map_put(arena, names, item->valuestring, names);
        collect_graph_paths(arena, item, names);
    }
}

static bool has_only_transformers_js_graphs(Arena *arena, Strings paths) {
    EACH (path, paths)
        if (is_graph_file(path) && !string_equal(path_get_directory(arena, path), "onnx"))
            return false;
    return true;
}

bool detect_layout(ModelDirectory *directory, Strings paths, Map *required_files) {
    Context *context = directory->context;
    if (has_file(paths, GENAI_CONFIG_NAME)) {
        directory->layout = LAYOUT_GENAI;
        const cJSON *config =
            json_read_file(context, get_input_file(directory, GENAI_CONFIG_NAME), nullptr);
        if (config) collect_graph_paths(context->arena, config, required_files);
        return config;
    }
    directory->layout = LAYOUT_OPTIMUM;
    if (!has_file(paths, CONFIG_NAME) || !has_only_transformers_js_graphs(context->arena, paths))
        return true;
    const cJSON *config =
        json_read_file(context, get_input_file(directory, CONFIG_NAME), &directory->config_text);
    // Sentence Transformers also uses onnx/, where it loads model.onnx by default.
    if (cJSON_GetObjectItemCaseSensitive(config, TRANSFORMERS_JS_KEY) ||
        !has_file(paths, "modules.json"))
        directory->layout = LAYOUT_TRANSFORMERS_JS;
    return config;
}

// Names -------------------------------------------------------------------------------------------

const char *get_layout_name(Layout layout) {
    static const char *const names[] = {[LAYOUT_OPTIMUM] = "optimum",
                                        [LAYOUT_TRANSFORMERS_JS] = "transformers.js",
                                        [LAYOUT_GENAI] = "onnxruntime-genai"};
    return names[layout];
}

// Optimum and Transformers.js download external data by this name, not by the graph's reference.
const char *get_data_suffix(Layout layout) {
    return layout == LAYOUT_GENAI ? ".data" : "_data";
}

const char *get_float_graph_path(Arena *arena, const char *path) {
    static const char *const suffixes[] = {// Of exporters and other quantizers
                                           "[-_.]quant.onnx", "[-_.]quantized*", "[-_.]fp16*",
                                           "[-_.]int[48]*", "[-_.]uint[48]*", "_qint8*", "_quint8*",
                                           "_q[1248].onnx", "_q[1248]f16.onnx", "_bnb4.onnx",
                                           "_O[1-4].onnx", "_optimized*",
                                           // Of qcc's default output paths
                                           ".dynamic.onnx", ".qdq.onnx", ".qoperator.onnx",
                                           ".weights.onnx", ".transform.onnx", nullptr};
    for (const char *suffix = path_get_basename(path) + 1; *suffix; suffix++)
        if (matches_any_pattern(suffix, suffixes))
            return format(arena, "%.*s%s", (int)(suffix - path), path, GRAPH_EXTENSION);
    return nullptr;
}

const char *get_graph_name(const ModelDirectory *directory, const char *path) {
    if (directory->layout == LAYOUT_TRANSFORMERS_JS) path = path_get_basename(path);
    return format(directory->context->arena, "%.*s", get_stem_length(path), path);
}

const char *get_graph_output_path(const ModelDirectory *directory, const GraphFile *graph) {
    const char *dtype = directory->dtype;
    if (!dtype || string_equal(dtype, "fp32")) return graph->path;
    return format(directory->context->arena, "%.*s_%s%s", get_stem_length(graph->path), graph->path,
                  string_equal(dtype, "q8") ? "quantized" : dtype, GRAPH_EXTENSION);
}
