// The setup and teardown of a run.
#include "compiler/driver/driver.h"

#include "runtime/execute/host_queries.h"
#include "runtime/support/output.h"

#include <errno.h>
#include <sched.h>

static int count_cores() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

Driver *driver_new(Arena *arena, FILE *out, FILE *err) {
    Context *context = BOX(arena, Context, .arena = arena, .threads = count_cores(),
                           .host_queries = &host_queries);
    Driver *driver = BOX(arena, Driver, .context = context, .out = out, .err = err);
    arena_defer(arena, json_delete, driver->json = cJSON_CreateObject());
    return driver;
}

bool driver_flush(Driver *driver) {
    if (fflush(driver->out) != 0)
        return fail(driver->context, "cannot write to standard output: %s", strerror(errno));
    return !ferror(driver->out) || fail(driver->context, "cannot write to standard output");
}

// A run with STATUS_LIMIT_NOT_MET still commits its report. A write error takes precedence over
// that status.
static bool commit_run_outputs(Context *context) {
    const Context saved = *context;
    if (saved.status == STATUS_LIMIT_NOT_MET) clear_error(context);
    if (context->status != STATUS_OK) outputs_discard(context);
    if (!outputs_commit(context)) return false;
    context->status = saved.status;
    context->error = saved.error;
    context->error_is_diagnostic = saved.error_is_diagnostic;
    return true;
}

static const char *format_result_json(Driver *driver) {
    const Context *context = driver->context;
    cJSON_DeleteItemFromObject(driver->json, "status");
    cJSON_DeleteItemFromObject(driver->json, "error");
    cJSON_AddNumberToObject(driver->json, "status", context->status);
    if (context->error) cJSON_AddStringToObject(driver->json, "error", context->error);
    return json_serialize(context->arena, driver->json, true);
}

// Every operation that can fail runs before the output files are committed.
const char *driver_finish(Driver *driver, bool returns_json) {
    Context *context = driver->context;
    progress_clear(context);
    driver_flush(driver);
    EACH (warning, context->warnings)
        fprintf(driver->err, "qcc: warning: %s\n", string_escape(context->arena, warning));
    json_add_strings(driver->json, "warnings", context->warnings);
    json_add_strings(driver->json, "notes", context->notes);
    if (context->status != STATUS_OK) print_notes(driver);
    const char *json = returns_json ? format_result_json(driver) : nullptr;
    if (!commit_run_outputs(context) && returns_json) json = format_result_json(driver);

    if (context->error_is_diagnostic)
        fputs(context->error, driver->err);
    else if (context->error)
        fprintf(driver->err, "qcc: error: %s\n", string_escape(context->arena, context->error));
    return json;
}

void progress_clear(Context *context) {
    report_progress(context, nullptr, 0, 0);
}

void print_notes(const Driver *driver) {
    Context *context = driver->context;
    progress_clear(context);
    EACH (text, context->notes)
        if (!driver->command_line.quiet)
            fprintf(driver->err, "qcc: note: %s\n", string_escape(context->arena, text));
}
