#include "compiler/checker.h"

static int compare_diagnostics(const void *left, const void *right) {
    const Diagnostic *a = left, *b = right;
    int order = strcmp(a->span.source->path, b->span.source->path);
    if (!order) order = (a->span.begin > b->span.begin) - (a->span.begin < b->span.begin);
    return order ? order : strcmp(a->message, b->message);
}

Diagnostics sort_diagnostics(Diagnostics diagnostics) {
    SORT(diagnostics, compare_diagnostics);
    size_t kept_count = 0;
    EACH_REF (diagnostic, diagnostics)
        if (!kept_count || compare_diagnostics(diagnostic, &diagnostics.items[kept_count - 1]))
            diagnostics.items[kept_count++] = *diagnostic;
    diagnostics.count = kept_count;
    return diagnostics;
}

Checker *checker_new(Context *context) {
    Syntax *syntax = BOX(context->arena, Syntax, context->arena);
    return BOX(context->arena, Checker, .context = context, .arena = context->arena,
               .syntax = syntax, .rules = &syntax->items);
}

CompileResult check_syntax(Checker *checker) {
    Syntax *syntax = checker->syntax;
    if (!syntax->is_incomplete) {
        define_function_symbols(checker);
        size_t first_suppressible = syntax->diagnostics.count;
        define_item_symbols(checker);
        define_operator_symbols(checker);
        check_items(checker);
        suppress_cascading_errors(syntax, first_suppressible);
    }
    CompileResult compiled = {.diagnostics = sort_diagnostics(syntax->diagnostics)};
    EACH (diagnostic, compiled.diagnostics)
        compiled.error_count += diagnostic.severity == SEVERITY_ERROR;
    if (!compiled.error_count) compiled.rules = checker->rules;
    return compiled;
}

bool compile_rules(Context *context, Strings paths, const char *standard_directory,
                   CompileResult *compiled) {
    Checker *checker = checker_new(context);
    if (!load_layers(context, checker->syntax, paths, (LoadOptions){standard_directory}))
        return false;
    *compiled = check_syntax(checker);
    return true;
}

const Rules *compile_rules_or_fail(Context *context, Strings paths,
                                   const char *standard_directory) {
    CompileResult compiled;
    if (!compile_rules(context, paths, standard_directory, &compiled)) return nullptr;
    EACH (diagnostic, compiled.diagnostics) {
        if (diagnostic.severity != SEVERITY_ERROR) continue;
        fail_at(context, diagnostic.span, diagnostic.message);
        if (compiled.error_count > 1)
            context->error = format(context->arena, "%s`qcc check` lists this error and %zu more\n",
                                    context->error, compiled.error_count - 1);
        break;
    }
    return compiled.rules;
}
