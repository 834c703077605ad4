#include "runtime/support/flag_usage.h"

// A graph may report one flag several times, and counts once.
static bool is_unused_by_all_graphs(FlagUsage *usage, const char *key) {
    size_t *count = map_get(&usage->unused_counts, key);
    if (!count)
        map_put(usage->arena, &usage->unused_counts, key, count = NEW(usage->arena, size_t));
    if (*count == usage->graph_index) ++*count;
    return *count == usage->graph_count;
}

bool report_unused_flag(Context *context, const char *name, const char *argument,
                        const char *message_format, ...) {
    FlagUsage *usage = context->flag_usage;
    if (usage && !is_unused_by_all_graphs(usage, format(context->arena, "%s %s", name, argument)))
        return true;
    va_list arguments;
    va_start(arguments, message_format);
    const char *message = format_v(context->arena, message_format, arguments);
    va_end(arguments);
    return fail_usage(context, "%s%s", message,
                      usage ? "; it has no effect on the other graphs either" : "");
}
