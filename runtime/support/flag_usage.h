// A flag without effect is an error. In a run over several graphs, it must affect at least one.
#pragma once

#include "runtime/support/context.h"

typedef struct FlagUsage {
    Arena *arena; // outlives the context of each graph
    size_t graph_index, graph_count;
    Map unused_counts; // for each flag, the number of graphs from the first that it did not affect
} FlagUsage;

// Records that the flag `name` with `argument` has no effect on the current graph. Returns true if
// the flag affects another graph, or still may. Otherwise calls fail_usage with the message.
PRINTF_LIKE(4)
bool report_unused_flag(Context *context, const char *name, const char *argument,
                        const char *message_format, ...);
