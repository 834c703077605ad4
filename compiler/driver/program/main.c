#include "compiler/driver/program/program.h"

#include "runtime/support/resources.h"

#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static bool dispatch_command(Driver *driver, int count, char **arguments) {
    const CommandLine *command_line = &driver->command_line;
    const Command *subcommand = count > 1 ? find_command(arguments[1]) : nullptr,
                  *command = subcommand ? subcommand : commands;
    int skipped_count = subcommand != nullptr;
    if (!parse_arguments(driver, command, count - skipped_count, arguments + skipped_count))
        return false;

    if (command_line->help) print_help(command);
    if (command_line->version) puts("qcc " QCC_VERSION);
    if (command_line->help || command_line->version) return true;
    if (!command_line->quiet) progress_attach(driver->context, command_line->json_progress);
    return run_command(driver, command);
}

// For cJSON's allocator and the signal handler, which take no user data argument.
static Arena *root_arena;
static Driver *active_driver;

// Reports an allocation failure, after which cJSON would silently omit the item.
static void *allocate_json(size_t size) {
    void *memory = malloc(size);
    if (!memory) arena_fail_out_of_memory(root_arena);
    return memory;
}

static void write_unbuffered(int descriptor, const char *prefix, const char *message,
                             const char *suffix) {
    const char *parts[] = {prefix, message, suffix};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (write(descriptor, parts[i], strlen(parts[i])) < 0) return;
}

// Async-signal-safe: does not allocate or lock.
static void print_fatal_error(const char *message) {
    write_unbuffered(STDERR_FILENO, "qcc: error: ", message, "\n");
    if (active_driver && active_driver->command_line.json)
        write_unbuffered(STDOUT_FILENO, "{\"status\": 1, \"error\": \"", message, "\"}\n");
}

// Uncommitted output files are unnamed, so there is nothing to clean up. Several threads may run
// this handler concurrently.
static void handle_bus_error(int) {
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_reported)) pause();
    print_fatal_error("an input file was truncated while qcc was reading it");
    _exit(STATUS_BAD_INPUT);
}

static Status run_program(int count, char **arguments) {
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = allocate_json, .free_fn = free});
    Driver *driver = active_driver = driver_new(root_arena, stdout, stderr);
    Context *context = driver->context;
    driver->in = stdin;
    context->interrupts = &signal_interrupts;
    dispatch_command(driver, count, arguments);
    const char *json = driver_finish(driver, driver->command_line.json);
    if (json) puts(json);
    if (context->status == STATUS_OK && !driver_flush(driver))
        fprintf(stderr, "qcc: error: %s\n", context->error);
    return context->status;
}

int main(int count, char **arguments) {
    signal(SIGXFSZ, SIG_IGN); // so that a write fails, and is reported
    signal(SIGBUS, handle_bus_error);
    // Each further malloc arena would take 64 MiB of the address space.
    if (has_memory_limit()) mallopt(M_ARENA_MAX, 1);

    jmp_buf out_of_memory_jump;
    root_arena = arena_new_root(&out_of_memory_jump);
    volatile Status status = STATUS_BAD_INPUT;
    if (root_arena && setjmp(out_of_memory_jump) == 0)
        status = run_program(count, arguments);
    else
        print_fatal_error("out of memory");
    active_driver = nullptr;
    arena_free(root_arena);
    return (int)status;
}
