#include "runtime/support/context.h"

#include <time.h>

static void record_failure(Context *context, Status status, const char *format, va_list arguments) {
    if (context->status != STATUS_OK) return;
    context->error = format_v(context->arena, format, arguments);
    context->status = status;
}

bool fail(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record_failure(context, STATUS_BAD_INPUT, format, arguments);
    va_end(arguments);
    return false;
}

bool fail_usage(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record_failure(context, STATUS_BAD_USAGE, format, arguments);
    va_end(arguments);
    return false;
}

bool fail_limit(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record_failure(context, STATUS_LIMIT_NOT_MET, format, arguments);
    va_end(arguments);
    return false;
}

bool prefix_error(Context *context, const char *location) {
    context->error = format(context->arena, "%s: %s", location, context->error);
    return false;
}

void clear_error(Context *context) {
    context->status = STATUS_OK;
    context->error = nullptr;
    context->error_is_diagnostic = false;
}

// Skips duplicates, because a pass may run several times, as in the precision search.
static void add_message(Context *context, Strings *messages, const char *message) {
    EACH (existing, *messages)
        if (string_equal(existing, message)) return;
    PUSH(context->arena, *messages, message);
}

void warn_user(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_message(context, &context->warnings, format_v(context->arena, format, arguments));
    va_end(arguments);
}

void add_note(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_message(context, &context->notes, format_v(context->arena, format, arguments));
    va_end(arguments);
}

void report_progress(Context *context, const char *task, uint64_t done, uint64_t total) {
    if (context->on_progress) context->on_progress(context->host, task, done, total);
}

void postpone_interrupts(const Context *context, Arena *arena) {
    if (context->interrupts) context->interrupts->postpone(arena);
}

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double get_monotonic_seconds() {
    return read_clock(CLOCK_MONOTONIC);
}

double get_thread_cpu_seconds() {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}
