// Edits the settings in config.json by which Transformers.js finds the graphs and their data.
#include "compiler/driver/directory/directory.h"
#include "runtime/support/file.h"

typedef struct TextRange {
    const char *begin, *end;
} TextRange;

static cJSON *parse_value(Arena *arena, const char *text, const char **end) {
    cJSON *value = cJSON_ParseWithOpts(text, end, false);
    arena_defer(arena, json_delete, value);
    return value;
}

// Returns the value of `key` in the valid JSON object `text`, and sets `range` to its location. If
// there is none, returns nullptr and sets `range` to the empty range after the last member.
static cJSON *find_member(Arena *arena, const char *text, const char *key, TextRange *range) {
    static constexpr char separators[] = " \t\r\n,:";
    const char *cursor = strchr(text, '{') + 1;
    while (cursor[strspn(cursor, separators)] != '}') {
        const cJSON *name = parse_value(arena, cursor + strspn(cursor, separators), &cursor);
        const char *begin = cursor + strspn(cursor, separators);
        cJSON *value = parse_value(arena, begin, &cursor);
        if (!name || !value) arena_fail_out_of_memory(arena);
        *range = (TextRange){.begin = begin, .end = cursor};
        if (string_equal(name->valuestring, key)) return value;
    }
    *range = (TextRange){.begin = cursor, .end = cursor};
    return nullptr;
}

// qcc preserves the types of a graph's inputs, so a cache keeps the type that it has for "fp32".
static void remove_stale_settings(cJSON *settings) {
    cJSON_DeleteItemFromObjectCaseSensitive(settings, "dtype");
    cJSON_DeleteItemFromObjectCaseSensitive(settings, "use_external_data_format");
    if (cJSON_IsObject(cJSON_GetObjectItemCaseSensitive(settings, "kv_cache_dtype")))
        cJSON_DeleteItemFromObjectCaseSensitive(settings, "kv_cache_dtype");
}

static void update_settings(const ModelDirectory *directory, cJSON *settings) {
    remove_stale_settings(settings);
    const cJSON *devices = cJSON_GetObjectItemCaseSensitive(settings, "device_config");
    for (cJSON *device = devices ? devices->child : nullptr; device; device = device->next)
        remove_stale_settings(device);

    cJSON_AddStringToObject(settings, "dtype", directory->dtype);
    cJSON *chunk_counts = nullptr;
    EACH_REF (graph, directory->graphs) {
        if (!graph->data_path) continue;
        if (!chunk_counts)
            chunk_counts = cJSON_AddObjectToObject(settings, "use_external_data_format");
        cJSON_AddNumberToObject(chunk_counts, path_get_basename(graph->output_path), 1);
    }
}

// The other members keep their text: cJSON would print 1.0 as 1, and round a large integer.
const char *update_transformers_js_config(const ModelDirectory *directory) {
    Arena *arena = directory->context->arena;
    const char *text = directory->config_text;
    TextRange range;
    cJSON *settings = find_member(arena, text, TRANSFORMERS_JS_KEY, &range);
    const char *key = settings ? ""
                               : format(arena, "%s\n  \"%s\": ", range.begin[-1] == '{' ? "" : ",",
                                        TRANSFORMERS_JS_KEY);
    if (!cJSON_IsObject(settings)) arena_defer(arena, json_delete, settings = cJSON_CreateObject());
    update_settings(directory, settings);
    return format(arena, "%.*s%s%s%s", (int)(range.begin - text), text, key,
                  json_serialize(arena, settings, false), range.end);
}
