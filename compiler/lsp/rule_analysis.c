// Runs the compiler on the open documents.
#include "compiler/lsp/workspace.h"

Strings copy_strings(Arena *arena, Strings strings) {
    Strings copy = {};
    EACH (string, strings) PUSH(arena, copy, format(arena, "%s", string));
    return copy;
}

static void add_document(RuleAnalysis *analysis, Document *document) {
    Arena *arena = analysis->context.arena;
    PUSH(arena, analysis->documents, document);
    PUSH(arena, analysis->buffers, (SourceBuffer){.path = document->path, .text = document->text});
}

RuleAnalysis *load_analysis(const Workspace *workspace, Document *document, Strings paths,
                            size_t max_entry_count) {
    Arena *arena = arena_new(workspace->arena);
    RuleAnalysis *analysis = BOX(arena, RuleAnalysis, .context = {.arena = arena, .threads = 1},
                                 .paths = copy_strings(arena, paths));
    add_document(analysis, document);
    EACH (other, workspace->documents)
        if (other != document) add_document(analysis, other);
    analysis->checker = checker_new(&analysis->context);
    Syntax *syntax = analysis->checker->syntax;
    LoadOptions options = {.standard_directory = workspace->standard_directory,
                           .buffers = analysis->buffers,
                           .max_entry_count = max_entry_count};
    if (!load_layers(&analysis->context, syntax, analysis->paths, options))
        syntax->is_incomplete = true;
    return analysis;
}

void check_analysis(RuleAnalysis *analysis) {
    Checker *checker = analysis->checker;
    analysis->compiled = check_syntax(checker);
    if (!checker->syntax->is_incomplete) return;
    // Completion still needs the names that were loaded. Errors about them are not reported.
    analysis->compiled.rules = nullptr;
    define_function_symbols(checker);
    define_item_symbols(checker);
    define_operator_symbols(checker);
}

Diagnostics get_diagnostics(RuleAnalysis *analysis) {
    if (analysis->compiled.rules && !analysis->is_linted)
        lint_rules(&analysis->context, &analysis->compiled);
    analysis->is_linted = true;
    return analysis->compiled.diagnostics;
}

const SourceBuffer *find_document_buffer(const RuleAnalysis *analysis, const Document *document) {
    for (size_t i = 0; i < analysis->documents.count; i++)
        if (analysis->documents.items[i] == document && analysis->buffers.items[i].source)
            return &analysis->buffers.items[i];
    return nullptr;
}

const Document *find_source_document(const RuleAnalysis *analysis, const Source *source) {
    for (size_t i = 0; i < analysis->documents.count; i++)
        if (analysis->buffers.items[i].source == source) return analysis->documents.items[i];
    return nullptr;
}
