// Helpers for the JSON output.
#include "compiler/driver/driver.h"
#include "runtime/support/file.h"

void json_delete(void *json) {
    cJSON_Delete(json);
}

cJSON *json_read_file(Context *context, const char *path, const char **text) {
    Arena *arena = context->arena;
    MappedFile file;
    if (!file_map(context, arena, path, &file)) return nullptr;
    const char *contents = string_copy(arena, (const char *)file.bytes, file.size), *end = contents;
    cJSON *json = cJSON_ParseWithOpts(contents, &end, true);
    arena_defer(arena, json_delete, json);
    if (text) *text = contents;
    if (cJSON_IsObject(json)) return json;
    file_fail(context, "read", path,
              json ? "expected a JSON object"
                   : format(arena, "invalid JSON at byte %td", end - contents));
    return nullptr;
}

void json_add_strings(cJSON *object, const char *key, Strings strings) {
    cJSON *array = cJSON_AddArrayToObject(object, key);
    EACH (string, strings) cJSON_AddItemToArray(array, cJSON_CreateString(string));
}

cJSON *json_append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

void json_add_location(cJSON *object, Span span) {
    cJSON_AddStringToObject(object, "file", span.source->path);
    cJSON_AddNumberToObject(object, "line", span_get_line(span));
}

// cJSON leaves DEL, the C1 controls and bytes that are not UTF-8 as they are.
static const char *escape_unprintable(Arena *arena, const char *json) {
    Text text = {.arena = arena};
    const char *uncopied = json;
    while (*(json += get_printable_length(json))) {
        unsigned char byte = (unsigned char)*json++, next = (unsigned char)*json;
        if (byte < ' ') continue; // between tokens
        bool is_c1 = byte == 0xc2 && next >= 0x80 && next < 0xa0;
        text_add(&text, "%.*s\\u%04x", (int)(json - 1 - uncopied), uncopied,
                 is_c1          ? next
                 : byte == 0x7f ? byte
                                : 0xfffd);
        uncopied = json += is_c1;
    }
    if (!text.length) return uncopied;
    text_add(&text, "%s", uncopied);
    return text_get_string(&text);
}

const char *json_serialize(Arena *arena, const cJSON *json, bool formatted) {
    char *text = formatted ? cJSON_Print(json) : cJSON_PrintUnformatted(json);
    if (!text) arena_fail_out_of_memory(arena);
    arena_defer(arena, cJSON_free, text);
    return escape_unprintable(arena, text);
}
