// Selects the rules that a document is checked with. A rule file does not say whether it is loaded
// alone or with a directory, so without -r, each possibility is compiled and the best one is used.
#include "compiler/lsp/workspace.h"
#include "runtime/support/file.h"

// A larger tree, such as a home directory, is not taken for a rule directory.
enum { MAX_DIRECTORY_ENTRIES = 1000 };

typedef struct Selector {
    Arena *arena;
    const Workspace *workspace;
    Document *document;
} Selector;

// In order of importance. A conflict is an error in the document, or a redefinition in any file.
enum { COST_INCOMPLETE, COST_CONFLICTS, COST_ERRORS, COST_DIAGNOSTICS, COST_COUNT };

typedef struct Candidate {
    Strings paths;
    size_t costs[COST_COUNT];
    bool imports_path; // the document has a `use "path"` item
} Candidate;

// Evaluates `paths`, followed by the document itself unless they load it.
static Candidate evaluate_paths(const Selector *selector, Strings paths) {
    Candidate candidate = {.paths = copy_strings(selector->arena, paths)};
    PUSH(selector->arena, candidate.paths, selector->document->path);
    RuleAnalysis *analysis =
        load_analysis(selector->workspace, selector->document, candidate.paths, MAX_LOADED_ENTRIES);
    check_analysis(analysis);
    const SourceBuffer *buffer = find_document_buffer(analysis, selector->document);
    if (buffer && buffer->path_index < paths.count) candidate.paths.count--;

    EACH (use, analysis->checker->syntax->imports)
        candidate.imports_path |= use.is_path && buffer && use.name.span.source == buffer->source;

    candidate.costs[COST_INCOMPLETE] = analysis->checker->syntax->is_incomplete;
    candidate.costs[COST_ERRORS] = analysis->compiled.error_count;
    Diagnostics diagnostics = get_diagnostics(analysis);
    candidate.costs[COST_DIAGNOSTICS] = diagnostics.count;
    EACH (diagnostic, diagnostics)
        candidate.costs[COST_CONFLICTS] +=
            diagnostic.is_redefinition || (diagnostic.severity == SEVERITY_ERROR && buffer &&
                                           diagnostic.span.source == buffer->source);
    arena_free(analysis->context.arena);
    return candidate;
}

static int compare_costs(const Candidate *a, const Candidate *b) {
    for (size_t i = 0; i < COST_COUNT; i++)
        if (a->costs[i] != b->costs[i]) return a->costs[i] < b->costs[i] ? -1 : 1;
    return 0;
}

// Whether the files that define `a` and `b` are below the same subdirectory of `directory`.
static bool share_subdirectory(const char *directory, const ConfigItem *a, const ConfigItem *b) {
    const char *path = a->header.name.span.source->path,
               *slash = strchr(path + strlen(directory) + 1, '/');
    return slash &&
           strncmp(path, b->header.name.span.source->path, (size_t)(slash + 1 - path)) == 0;
}

typedef enum DirectoryKind {
    DIRECTORY_UNLOADABLE,
    DIRECTORY_EXTENSION,      // it builds on the standard rules
    DIRECTORY_SELF_CONTAINED, // it defines modes and targets, and has no `use`
} DirectoryKind;

static DirectoryKind classify_directory(const Selector *selector, const char *directory) {
    if (*directory != '/' || string_equal(directory, "/")) return DIRECTORY_UNLOADABLE;
    RuleAnalysis *analysis =
        load_analysis(selector->workspace, selector->document,
                      (Strings){.items = &directory, .count = 1}, MAX_DIRECTORY_ENTRIES);
    const Rules *rules = analysis->checker->rules;
    DirectoryKind kind = DIRECTORY_EXTENSION;
    if (analysis->context.error)
        kind = DIRECTORY_UNLOADABLE;
    else if (!analysis->checker->syntax->imports.count && rules->modes.count &&
             rules->targets.count &&
             !share_subdirectory(directory, rules->modes.items[0], rules->targets.items[0]))
        kind = DIRECTORY_SELF_CONTAINED;
    arena_free(analysis->context.arena);
    return kind;
}

Strings select_rule_paths(Arena *arena, const Workspace *workspace, Document *document) {
    const Selector selector = {.arena = arena, .workspace = workspace, .document = document};
    if (workspace->rule_paths.count) return evaluate_paths(&selector, workspace->rule_paths).paths;
    const char *paths[] = {"std", path_get_directory(arena, document->path)};
    Candidate best = evaluate_paths(&selector, (Strings){.items = paths, .count = 1});
    if (best.paths.count == 1) return best.paths; // the document is a standard rule file

    // On a tie, a document belongs to its own directory, unless it names the files that it needs.
    for (bool wins_tie = !best.imports_path;; wins_tie = false) {
        DirectoryKind kind = classify_directory(&selector, paths[1]);
        if (kind == DIRECTORY_UNLOADABLE) return best.paths;
        if (kind == DIRECTORY_SELF_CONTAINED)
            return evaluate_paths(&selector, (Strings){.items = paths + 1, .count = 1}).paths;
        Candidate candidate = evaluate_paths(&selector, (Strings){.items = paths, .count = 2});
        int order = compare_costs(&candidate, &best);
        if (order < 0 || (order == 0 && wins_tie)) best = candidate;
        paths[1] = path_get_directory(arena, paths[1]);
    }
}
