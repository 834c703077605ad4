#include "compiler/lsp/workspace.h"

#include "compiler/lsp/location.h"

static Arena *replace_arena(Arena *parent, Arena **child) {
    arena_free(*child);
    return *child = arena_new(parent);
}

static void discard_analysis(Workspace *workspace) {
    if (workspace->analysis) arena_free(workspace->analysis->context.arena);
    workspace->analysis = nullptr;
}

static void invalidate_checks(Workspace *workspace) {
    discard_analysis(workspace);
    EACH (document, workspace->documents) {
        document->needs_check = true;
        document->dependencies.count = 0;
    }
}

Document *workspace_find_document(const Workspace *workspace, const char *uri) {
    EACH (document, workspace->documents)
        if (string_equal(document->uri, uri)) return document;
    return nullptr;
}

Document *workspace_open_document(Workspace *workspace, const char *uri) {
    Document *document = workspace_find_document(workspace, uri);
    if (document) return document;
    Arena *arena = arena_new(workspace->arena);
    document = BOX(arena, Document, .arena = arena, .uri = format(arena, "%s", uri), .text = "");
    document->path = convert_uri_to_path(arena, uri);
    if (!document->path) document->path = document->uri;
    PUSH(workspace->arena, workspace->documents, document);
    invalidate_checks(workspace);
    return document;
}

static void move_to_front(Documents documents, Document *document) {
    size_t index = 0;
    while (documents.items[index] != document) index++;
    for (; index > 0; index--) documents.items[index] = documents.items[index - 1];
    documents.items[0] = document;
}

void workspace_set_text(Workspace *workspace, Document *document, const char *text, int version) {
    discard_analysis(workspace);
    Arena *arena = replace_arena(document->arena, &document->text_arena);
    // The loader would remove a byte-order mark, but the editor's positions count it.
    bool has_bom = strncmp(text, "\xef\xbb\xbf", 3) == 0;
    document->text = has_bom ? format(arena, " %s", text + 3) : format(arena, "%s", text);
    document->version = version;
    document->needs_check = true;
    EACH (other, workspace->documents)
        EACH (dependency, other->dependencies) other->needs_check |= dependency == document;
    move_to_front(workspace->documents, document);
}

void workspace_close_document(Workspace *workspace, Document *document) {
    RETAIN(other, workspace->documents, other != document);
    invalidate_checks(workspace);
    arena_free(document->arena);
}

void workspace_reload_files(Workspace *workspace) {
    invalidate_checks(workspace);
    EACH (document, workspace->documents) document->rule_paths = (Strings){};
}

bool is_analysis_of(const RuleAnalysis *analysis, const Document *document) {
    Strings paths = document->rule_paths;
    if (paths.count != analysis->paths.count) return false;
    for (size_t i = 0; i < paths.count; i++)
        if (!string_equal(paths.items[i], analysis->paths.items[i])) return false;
    return analysis->documents.items[0] == document || find_document_buffer(analysis, document);
}

RuleAnalysis *workspace_analyze_document(Workspace *workspace, Document *document) {
    if (!document->rule_paths.count)
        document->rule_paths = select_rule_paths(
            replace_arena(document->arena, &document->rule_paths_arena), workspace, document);
    if (workspace->analysis && is_analysis_of(workspace->analysis, document))
        return workspace->analysis;
    discard_analysis(workspace);
    workspace->analysis =
        load_analysis(workspace, document, document->rule_paths, MAX_LOADED_ENTRIES);
    check_analysis(workspace->analysis);
    return workspace->analysis;
}

void document_mark_checked(Document *document, const RuleAnalysis *analysis,
                           Strings reported_paths) {
    Arena *arena = replace_arena(document->arena, &document->check_arena);
    document->needs_check = false;
    document->reported_paths = copy_strings(arena, reported_paths);
    document->dependencies = (typeof(document->dependencies)){};
    EACH (other, analysis->documents)
        if (analysis->context.error || find_document_buffer(analysis, other))
            PUSH(arena, document->dependencies, other);
}
