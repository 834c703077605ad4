#include "runtime/dataset/skipped.h"

enum { MAX_REPORTED_FAILURES = 4 }; // distinct error messages

// The items that are skipped for one reason.
typedef struct SkipGroup {
    SkipSeverity severity;
    Status status; // status of the failure, or STATUS_OK
    const char *reason;
    Strings items;
} SkipGroup;

typedef struct SkipList {
    Vec(SkipGroup *) groups;
    Map groups_by_key;
    size_t failure_count;
} SkipList;

static SkipList *get_skip_list(Dataset *dataset) {
    if (!dataset->skip_list) dataset->skip_list = NEW(dataset->arena, SkipList);
    return dataset->skip_list;
}

static const char *get_relative_path(const Dataset *dataset, const char *item) {
    size_t length = strlen(dataset->path);
    if (strncmp(item, dataset->path, length) != 0) return item;
    if (item[length] == '/') return item + length + 1;
    return item[length] && dataset->path[length - 1] == '/' ? item + length : item;
}

static void add_to_group(Dataset *dataset, const char *key, SkipGroup group, const char *item) {
    Arena *arena = dataset->arena;
    SkipList *list = get_skip_list(dataset);
    SkipGroup *existing = map_get(&list->groups_by_key, key);
    if (!existing) {
        existing = arena_copy(arena, &group, sizeof group);
        existing->reason = format(arena, "%s", group.reason);
        map_put(arena, &list->groups_by_key, key, existing);
        PUSH(arena, list->groups, existing);
        list->failure_count += group.status != STATUS_OK;
    }
    PUSH(arena, existing->items, format(arena, "%s", get_relative_path(dataset, item)));
}

void skip_item(Dataset *dataset, SkipSeverity severity, const char *item, const char *reason) {
    add_to_group(dataset, reason, (SkipGroup){.severity = severity, .reason = reason}, item);
}

bool skip_failed_item(Dataset *dataset, const char *item) {
    Context *context = dataset->context;
    if (dataset->options.carry.count) return false;
    SkipGroup group = {
        .severity = SKIP_WARNING, .status = context->status, .reason = context->error};
    clear_error(context);

    // Messages that differ only in the item's path share a group.
    const char *path = strstr(group.reason, item);
    const char *key = path ? format(dataset->arena, "%.*s%s", (int)(path - group.reason),
                                    group.reason, path + strlen(item))
                           : group.reason;
    SkipList *list = get_skip_list(dataset);
    if (list->failure_count >= MAX_REPORTED_FAILURES && !map_get(&list->groups_by_key, key))
        key = group.reason = "further files have other errors; pass one alone to see its error";
    add_to_group(dataset, key, group, item);
    return true;
}

static const char *format_items(Arena *arena, Strings items) {
    Text text = {.arena = arena};
    for (size_t i = 0; i < items.count; i++)
        append_list_item(&text, i, items.count, items.items[i]);
    return text_get_string(&text);
}

void report_skipped_items(Dataset *dataset) {
    Arena *arena = dataset->arena;
    EACH (group, get_skip_list(dataset)->groups)
        (group->severity == SKIP_NOTE ? add_note : warn_user)(
            dataset->context, "%s: skipped %s: %s", string_escape(arena, dataset->path),
            format_items(arena, group->items), string_escape(arena, group->reason));
}

bool fail_without_samples(Dataset *dataset) {
    Arena *arena = dataset->arena;
    Text failures = {.arena = arena}, found = {.arena = arena};
    bool is_usage_error = false;
    EACH (group, get_skip_list(dataset)->groups) {
        const char *reason = string_escape(arena, group->reason);
        is_usage_error |= group->status == STATUS_BAD_USAGE;
        if (group->status)
            text_add(&failures, "%s%s", failures.length ? ". Also, " : "", reason);
        else
            text_add(&found, "%s%s (%s)", found.length ? "; " : "",
                     format_items(arena, group->items), reason);
    }
    if (failures.length)
        return (is_usage_error ? fail_usage : fail)(dataset->context, "%s",
                                                    text_get_string(&failures));
    return fail(dataset->context, "%s holds no samples: expected " SUPPORTED_SAMPLES "; found %s",
                dataset->path, found.length ? text_get_string(&found) : "nothing");
}
