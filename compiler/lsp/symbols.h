// The symbols that a name can denote. Completion lists them all; hover and go to definition select
// the one with that name.
#pragma once

#include "compiler/checker.h"
#include "compiler/lsp/cursor.h"
#include "runtime/engine/builtins/builtins.h"

// The values are those of the protocol's CompletionItemKind.
typedef enum SymbolKind {
    SYMBOL_FUNCTION = 3,
    SYMBOL_OPERATOR = 4,  // Constructor
    SYMBOL_PARAMETER = 5, // Field; also an attribute or an input
    SYMBOL_VARIABLE = 6,
    SYMBOL_FAMILY = 8,  // Interface
    SYMBOL_OPTION = 10, // Property
    SYMBOL_RULE = 18,   // Reference
    SYMBOL_CONFIG = 20, // EnumMember; a mode, a target or a group
    SYMBOL_TYPE = 25,   // TypeParameter
} SymbolKind;

typedef Vec(Span) Spans;

typedef struct Symbol {
    SymbolKind kind;
    const char *name;          // as it is written, such as `ms.Gelu`, `.w` or `axis:`
    const char *detail;        // one line of code; optional
    const char *documentation; // Markdown; optional
    Spans definitions;         // an operator has one for each declaration, and a builtin has none
    bool is_item;              // each definition is the name of an item
} Symbol;
typedef Vec(Symbol) Symbols;

// symbols.c. `buffer` is the source that `cursor` is in.

// Returns the symbols in lookup order, without those that are shadowed.
Symbols list_symbols(Arena *arena, const Checker *checker, const SourceBuffer *buffer,
                     const Cursor *cursor);
// Returns the one of `symbols` that the word at `cursor` denotes, or nullptr.
const Symbol *find_cursor_symbol(Arena *arena, Symbols symbols, const Cursor *cursor);

// documentation.c

const char *format_signature(Arena *arena, const char *name, ParameterList parameters);
// Returns the parameters of `builtin`, without spans.
ParameterList get_builtin_parameters(Arena *arena, const Builtin *builtin);
// Returns the row of the language reference about the builtin `name`, or nullptr.
const char *find_builtin_documentation(Arena *arena, const char *name);
// Returns the text of the comment lines directly above `span`, or nullptr.
const char *find_preceding_comment(Arena *arena, Span span);
// Returns Markdown.
const char *format_hover_text(Arena *arena, const Syntax *syntax, const Symbol *symbol);
