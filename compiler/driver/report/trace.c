#include "compiler/driver/report/trace.h"

#include "compiler/driver/report/ir_printer.h"

typedef struct Tracer {
    Driver *driver;
    Observer next;
    Strings dumps[STAGE_COUNT]; // globs on nodes
} Tracer;

// With --json, prints to `err`, since `out` is reserved for the JSON.
static void print_and_free_text(const Tracer *tracer, Text *text) {
    progress_clear(tracer->driver->context);
    fputs(text_get_string(text),
          tracer->driver->command_line.json ? tracer->driver->err : tracer->driver->out);
    arena_free(text->arena);
}

static void trace_rewrite(void *user, const Engine *engine, const Rewrite *rewrite) {
    const Tracer *tracer = user;
    if (tracer->next.before_rewrite)
        tracer->next.before_rewrite(tracer->next.user, engine, rewrite);
    if (!tracer->driver->command_line.trace) return;

    Text text = {.arena = arena_new(engine->context->arena)};
    const Rule *rule = rewrite->rule;
    if (rule)
        text_add(&text, "%s %s (%s)", get_stage_name(rule->stage), rule->header.name.text,
                 span_format_location(text.arena, rule->header.name.span));
    else
        text_add(&text, "fold");
    text_add(&text, " at %s\n", format_node_label(text.arena, rewrite->matched.items[0]));
    print_rewrite_diff(&text, engine, rewrite);
    print_and_free_text(tracer, &text);
}

static void trace_merge(void *user, const Node *node, const Value *equal_value) {
    const Tracer *tracer = user;
    if (tracer->next.before_merge) tracer->next.before_merge(tracer->next.user, node, equal_value);
    if (!tracer->driver->command_line.trace) return;

    Text text = {.arena = arena_new(tracer->driver->context->arena)};
    text_add(&text, "merge %s into %s\n", format_node_label(text.arena, node),
             format_node_label(text.arena, equal_value->producer));
    print_and_free_text(tracer, &text);
}

static void trace_print(void *user, Span span, const char *message) {
    const Tracer *tracer = user;
    if (!tracer->driver->command_line.trace) return;
    Text text = {.arena = arena_new(tracer->driver->context->arena)};
    text_add(&text, "print (%s): %s\n", span_format_location(text.arena, span),
             string_escape(text.arena, message));
    print_and_free_text(tracer, &text);
}

static void dump_stage(void *user, const Engine *engine, Stage stage) {
    const Tracer *tracer = user;
    if (tracer->next.after_stage) tracer->next.after_stage(tracer->next.user, engine, stage);
    if (!tracer->dumps[stage].count) return;

    Text text = {.arena = arena_new(engine->context->arena)};
    text_add(&text, "# after %s, at opset %d\n", get_stage_name(stage),
             model_get_opset(engine->model, ""));
    if (!print_model_ir(&text, engine, tracer->dumps[stage]))
        text_add(&text, "# no node matches the filter of --dump\n");
    print_and_free_text(tracer, &text);
}

static bool enable_stage_dump(Tracer *tracer, const char *argument) {
    Arena *arena = tracer->driver->context->arena;
    size_t length = strcspn(argument, ":");
    const char *name = string_copy(arena, argument, length);
    Text valid_names = {.arena = arena};
    for (Stage stage = 0; stage <= STAGE_TIDY; stage++) {
        if (!is_rewrite_stage(stage) && stage != STAGE_QUANTIZE) continue;
        if (string_equal(name, get_stage_name(stage))) {
            PUSH(arena, tracer->dumps[stage], argument[length] ? argument + length + 1 : "*");
            return true;
        }
        text_add(&valid_names, "%s%s", valid_names.length ? ", " : "", get_stage_name(stage));
    }
    return fail_usage(tracer->driver->context, "--dump %s: expected one of %s", name,
                      text_get_string(&valid_names));
}

bool install_tracer(Driver *driver) {
    CommandLine *command_line = &driver->command_line;
    if (!command_line->trace && !command_line->dumps.count) return true;
    Tracer *tracer =
        BOX(driver->context->arena, Tracer, .driver = driver, .next = command_line->job.observer);
    command_line->job.observer = (Observer){.before_rewrite = trace_rewrite,
                                            .after_stage = dump_stage,
                                            .before_merge = trace_merge,
                                            .on_print = trace_print,
                                            .user = tracer,
                                            .monitor = tracer->next.monitor};
    EACH (name, command_line->dumps)
        if (!enable_stage_dump(tracer, name)) return false;
    return true;
}
