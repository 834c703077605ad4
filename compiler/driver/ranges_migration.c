// Ranges format 1 keyed statistics by the graph that the standard rules of its time prepared. Those
// rules are installed beside the standard ones, so that the same graph can be prepared again.
#include "compiler/driver/driver.h"
#include "runtime/onnx/onnx.h"

#include <unistd.h>

// Recognizes the standard rules of any release after format 1, and a copy of them.
static bool has_migration_rules(Context *context, const char *path) {
    return access(format(context->arena, "%s/config/ranges_migrations.qrule", path), F_OK) == 0;
}

static const Rules *load_format1_rules(Driver *driver) {
    Context *context = driver->context;
    Strings paths = {};
    EACH (path, driver->command_line.rules)
        PUSH(context->arena, paths, has_migration_rules(context, path) ? "std" : path);
    if (!paths.count) PUSH(context->arena, paths, "std");
    return compile_rules_or_fail(context, paths, find_data_directory(context, "ranges1-rules"));
}

const Map *get_format1_index(void *user) {
    Driver *driver = user;
    if (driver->format1_index) return driver->format1_index;
    const Rules *rules = load_format1_rules(driver);
    Model *model =
        rules ? onnx_load(driver->context, driver->command_line.operands.items[0]) : nullptr;
    if (!model || !graph_io_fix_shapes(model, driver->command_line.shapes)) return nullptr;
    return driver->format1_index =
               pipeline_index_format1_keys(rules, model, driver->command_line.job.configuration);
}
