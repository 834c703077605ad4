// Reads the JSON file of a `table` item.
#include "compiler/checker.h"
#include "runtime/engine/table.h"
#include "runtime/support/file.h"

#include <cjson/cJSON.h>
#include <math.h>

static Datum convert_scalar(Arena *arena, const cJSON *json) {
    double number = json->valuedouble;
    if (cJSON_IsBool(json)) return datum_bool(cJSON_IsTrue(json));
    if (cJSON_IsString(json)) return datum_string(format(arena, "%s", json->valuestring));
    if (!cJSON_IsNumber(json)) return NONE;
    return number == floor(number) && fabs(number) < 0x1p53 ? datum_int((int64_t)number)
                                                            : datum_float(number);
}

static const Table *convert_json(Arena *arena, const cJSON *json) {
    Table *table =
        BOX(arena, Table, .key = json->string ? format(arena, "%s", json->string) : nullptr,
            .value = convert_scalar(arena, json));
    if (!cJSON_IsArray(json) && !cJSON_IsObject(json)) return table;
    table->value = datum_list(arena, (size_t)cJSON_GetArraySize(json));
    for (const cJSON *member = json->child; member; member = member->next) {
        const Table *child = convert_json(arena, member);
        table->value.list.items[table->children.count] =
            child->key ? datum_string(child->key) : child->value;
        PUSH(arena, table->children, child);
        if (child->key) map_put(arena, &table->children_by_key, child->key, (void *)child);
        if (child->key && strpbrk(child->key, "*?")) PUSH(arena, table->glob_children, child);
    }
    return table;
}

static void delete_json(void *json) {
    cJSON_Delete(json);
}

const Table *load_table(Checker *checker, Name file) {
    Context *context = checker->context;
    Arena *arena = checker->arena, *scratch = arena_new(arena);
    const char *directory = path_get_directory(arena, file.span.source->path);
    const char *path = *file.text == '/' ? file.text : format(arena, "%s/%s", directory, file.text);
    const Table *table = nullptr;
    MappedFile mapping;
    if (!file_map(context, scratch, path, &mapping)) {
        ERROR(checker, file.span, "%s", context->error);
        clear_error(context);
    } else if (mapping.size > MAX_RULE_FILE_SIZE) {
        ERROR(checker, file.span, "%s exceeds the limit of %d MB", path, MAX_RULE_FILE_SIZE >> 20);
    } else {
        const char *text = string_copy(scratch, (const char *)mapping.bytes, mapping.size),
                   *end = text;
        cJSON *json = cJSON_ParseWithOpts(text, &end, true);
        arena_defer(scratch, delete_json, json);
        if (json)
            table = convert_json(arena, json);
        else
            ERROR(checker, file.span, "%s is not valid JSON: the error is at byte %td", path,
                  end - text);
    }
    arena_free(scratch);
    return table;
}
