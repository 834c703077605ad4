// `qcc test RULES...`, which prints TAP.
#include "compiler/driver/driver.h"
#include "runtime/rule_test/rule_test.h"
#include "runtime/support/file.h"

typedef struct TapWriter {
    Arena *arena;
    FILE *out, *err;
    bool quiet;
    size_t test_count, failure_count;
} TapWriter;

static void print_comment(TapWriter *tap, FILE *stream, const char *text) {
    while (*text) {
        size_t length = strcspn(text, "\n");
        fprintf(stream, "#   %s\n",
                string_escape(tap->arena, string_copy(tap->arena, text, length)));
        text += length + (text[length] == '\n');
    }
}

static void print_result(TapWriter *tap, const char *title, TestCaseResult outcome) {
    Strings failures = outcome.failures;
    tap->test_count++;
    tap->failure_count += failures.count > 0;
    if (tap->quiet && !failures.count) return;
    fprintf(tap->out, "%sok %zu - ", failures.count ? "not " : "", tap->test_count);
    for (const char *c = string_escape(tap->arena, title); *c; c++)
        fprintf(tap->out, "%s%c", *c == '#' ? "\\" : "",
                *c); // an unescaped # begins a TAP directive
    fprintf(tap->out, "\n");
    EACH (note_text, outcome.notes) print_comment(tap, tap->out, note_text);
    fflush(tap->out);
    // A harness shows only what goes to standard error.
    EACH (problem, failures)
        print_comment(tap, getenv("HARNESS_ACTIVE") ? tap->err : tap->out, problem);
}

// Files -------------------------------------------------------------------------------------------

// Whether `path` is `directory`, or inside it.
typedef Vec(const Source *) Sources;

// Adds the file that defines `item` to `sources`, if it is within one of `test_paths`.
static void add_source(Arena *arena, Sources *sources, const Header *item, Strings test_paths) {
    const Source *source = item->name.span.source;
    EACH (existing, *sources)
        if (existing == source) return;
    bool is_selected = false;
    EACH (path, test_paths) is_selected = is_selected || path_is_within(source->path, path);
    if (is_selected) PUSH(arena, *sources, source);
}

static int compare_sources(const void *a, const void *b) {
    return strcmp((*(const Source *const *)a)->path, (*(const Source *const *)b)->path);
}

// Loads the rules of -r and of the operands, and finds the files to test. nullptr after `fail`.
static const Rules *load_rules_under_test(Driver *driver, Sources *sources) {
    Arena *arena = driver->context->arena;
    CommandLine *command_line = &driver->command_line;
    const char *standard = find_standard_rules_directory(driver->context);
    Strings arguments = command_line->operands.count ? command_line->operands : command_line->rules,
            test_paths = {};
    if (!arguments.count) PUSH(arena, arguments, "std");
    EACH (path, arguments) PUSH(arena, test_paths, resolve_rules_path(arena, path, standard));
    // A standard rule file depends on the others, so load all of them.
    EACH (path, command_line->operands) {
        if (path_is_within(path, standard)) PUSH(arena, command_line->rules, "std");
        PUSH(arena, command_line->rules, path);
    }

    const Rules *rules = load_rules(driver);
    if (!rules) return nullptr;
    EACH (example, rules->examples) add_source(arena, sources, &example->header, test_paths);
    EACH (rule, rules->rules) add_source(arena, sources, &rule->header, test_paths);
    SORT(*sources, compare_sources);
    return rules;
}

// Tests -------------------------------------------------------------------------------------------

static void run_example_tests(TapWriter *tap, Tester *tester, const Source *source) {
    EACH (example, tester->rules->examples) {
        if (example->header.name.span.source != source) continue;
        TestCases test_cases = list_test_cases(tester, example);
        EACH (test_case, test_cases)
            print_result(tap,
                         format(tap->arena, "%s (%s, %s)", example->header.name.text,
                                test_case.mode, test_case.target),
                         test_case_run(tester, test_case));
    }
}

static void run_coverage_test(TapWriter *tap, const Tester *tester, const Source *source) {
    Strings failures = {};
    bool has_rules = false;
    EACH (rule, tester->rules->rules) {
        Span span = rule->header.name.span;
        const char *missing = span.source == source ? find_missing_example(tester, rule) : nullptr;
        has_rules |= span.source == source;
        if (missing)
            PUSH(tap->arena, failures,
                 format(tap->arena, "%s: %s", span_format_location(tap->arena, span), missing));
    }
    if (has_rules)
        print_result(tap, format(tap->arena, "every rule of %s has its examples", source->path),
                     (TestCaseResult){.failures = failures});
}

bool run_test(Driver *driver) {
    Context *context = driver->context;
    const CommandLine *command_line = &driver->command_line;
    Sources sources = {};
    const Rules *rules = load_rules_under_test(driver, &sources);
    if (!rules) return false;

    context->on_progress = nullptr;
    context->threads = 1; // starting threads would take longer than running these models
    TapWriter tap = {.arena = context->arena,
                     .out = driver->out,
                     .err = driver->err,
                     .quiet = command_line->quiet};
    Tester tester = tester_new(context, rules, command_line->verify);
    EACH (source, sources) run_example_tests(&tap, &tester, source);
    EACH (source, sources) run_coverage_test(&tap, &tester, source);
    if (!tap.quiet)
        fprintf(tap.out, "1..%zu%s\n", tap.test_count,
                tap.test_count ? "" : " # SKIP there is no rule and no example");
    fflush(tap.out);
    return !tap.failure_count || fail(context, "%zu of %zu test%s failed", tap.failure_count,
                                      tap.test_count, get_plural_suffix(tap.test_count));
}
