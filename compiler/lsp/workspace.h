// The documents that are open in an editor, and the rules that each is checked with.
#pragma once

#include "compiler/checker.h"

// Limits the directory entries that one check visits. An unfinished `use "/"` would visit all
// files.
enum { MAX_LOADED_ENTRIES = 10000 };

// Each group of fields has its own arena, which is freed when those fields are replaced.
typedef struct Document {
    Arena *arena;
    const char *uri;
    const char *path; // the URI, if that denotes no local file

    Arena *text_arena;
    const char *text;
    int version;

    Arena *rule_paths_arena;
    Strings rule_paths; // like the arguments of -r; empty until they are selected

    Arena *check_arena;
    Vec(const struct Document *) dependencies; // the documents that its last check loaded
    Strings reported_paths; // the files that are not open, and had diagnostics in that check
    bool needs_check;
} Document;
typedef Vec(Document *) Documents;

// The result of compiling `paths`, with the open documents in place of their files.
typedef struct RuleAnalysis {
    Context context; // has an error if a path could not be loaded
    Strings paths;
    Documents documents;
    SourceBuffers buffers; // one for each of `documents`
    Checker *checker;      // has the symbol tables, even if the rules have errors
    CompileResult compiled;
    bool is_linted;
} RuleAnalysis;

typedef struct Workspace {
    Arena *arena;
    const char *standard_directory;
    Strings rule_paths;     // the arguments of -r
    Documents documents;    // the most recently edited first
    RuleAnalysis *analysis; // the most recent one, while it is valid
} Workspace;

// workspace.c

Document *workspace_find_document(const Workspace *workspace, const char *uri); // or nullptr
// Returns the document for `uri`, which is added without text if it is not open.
Document *workspace_open_document(Workspace *workspace, const char *uri);
void workspace_set_text(Workspace *workspace, Document *document, const char *text, int version);
void workspace_close_document(Workspace *workspace, Document *document);
// Discards everything that was derived from files on disk.
void workspace_reload_files(Workspace *workspace);

// Returns the analysis of the rules that `document` belongs to. It is valid until the next call of
// a workspace function.
RuleAnalysis *workspace_analyze_document(Workspace *workspace, Document *document);
// Whether `analysis` is the one that workspace_analyze_document would compute for `document`.
bool is_analysis_of(const RuleAnalysis *analysis, const Document *document);
// Records that the diagnostics of `analysis` have been reported for `document`.
void document_mark_checked(Document *document, const RuleAnalysis *analysis,
                           Strings reported_paths);

// rule_analysis.c

// Parses `paths`, into an arena that the caller frees: that of the result's context. `document`
// takes precedence over other documents of the same file.
RuleAnalysis *load_analysis(const Workspace *workspace, Document *document, Strings paths,
                            size_t max_entry_count);
void check_analysis(RuleAnalysis *analysis);
// Returns the errors and warnings that `qcc check` reports.
Diagnostics get_diagnostics(RuleAnalysis *analysis);
// Returns nullptr if `analysis` has not loaded `document`.
const SourceBuffer *find_document_buffer(const RuleAnalysis *analysis, const Document *document);
// Returns nullptr if `source` was read from disk.
const Document *find_source_document(const RuleAnalysis *analysis, const Source *source);
Strings copy_strings(Arena *arena, Strings strings);

// rule_paths.c

// Returns the paths to check `document` with.
Strings select_rule_paths(Arena *arena, const Workspace *workspace, Document *document);
