// The parser of .qrule files.
#pragma once

#include "runtime/engine/ast.h"

typedef enum Severity { SEVERITY_ERROR, SEVERITY_WARNING } Severity;

enum {
    MAX_TOKENS = 1 << 20,   // total for all files; each takes up to 300 bytes in the tree
    MAX_DIAGNOSTICS = 1000, // per severity; the last one reports that the list is truncated
};

typedef struct Diagnostic {
    Severity severity;
    Span span;
    const char *message;
    bool is_redefinition;
} Diagnostic;
typedef Vec(Diagnostic) Diagnostics;

// A `use` item.
typedef struct Import {
    Name name;
    bool is_path; // `name` is a string, as opposed to the word `std`
} Import;

// A `domain` item. The name in its header is the alias.
typedef struct DomainAlias {
    Header header;
    const char *domain;
} DomainAlias;

// A `group` item: a name for several modes or several targets.
typedef struct ConfigGroup {
    Header header;
    Names members;
} ConfigGroup;

typedef Vec(Header *) Headers;

// The parsed items of any number of files, before name resolution.
typedef struct Syntax {
    Arena *arena;
    Vec(Import) imports;
    Headers disables;
    Headers chunks; // of Lua code, which is the span of the name
    Vec(DomainAlias *) domains;
    Vec(ConfigGroup *) groups;
    Vec(OperatorFamily *) families;
    Vec(Definition *) definitions;
    Vec(PatternDefinition *) patterns;
    Vec(Declaration *) declarations;
    Rules items;
    Diagnostics diagnostics;
    size_t token_count;
    size_t report_counts[2]; // indexed by Severity
    Vec(Span) item_spans;    // the text of each item that was parsed
    Vec(Span) error_spans;   // text whose items are missing because it contains an error
    bool is_incomplete;      // too many items are missing to resolve names
} Syntax;

// Adds the items of `source` to `syntax`, and a diagnostic for each malformed item.
void syntax_parse(Syntax *syntax, const Source *source, const RuleLayer *layer);

typedef struct Token {
    int kind; // a character, or a TOKEN_ constant of parser.h
    Span span;
    bool expects_operand; // a word after this token is a name, and not a keyword
} Token;
typedef Vec(Token) Tokens;

// Returns the tokens of `source`, including invalid ones. A Lua block is one token.
Tokens scan_tokens(Arena *arena, const Source *source);

PRINTF_LIKE(4)
void syntax_report(Syntax *syntax, Severity severity, Span span, const char *format, ...);

Expr *expr_new(Arena *arena, ExprKind kind, Span span);
Expr *expr_new_literal(Arena *arena, Datum literal, Span span);
Expr *expr_new_name(Arena *arena, Name name);
// Creates a call of the function `name`, or another `kind` of expression with operands. Operands
// that are nullptr are omitted.
Expr *expr_new_operation(Arena *arena, ExprKind kind, Name name, Span span, Expr *first,
                         Expr *second, Expr *third);
// Returns the function that the item `table name = file` defines.
Definition *definition_new_table(Arena *arena, Header header, Name file);
Pattern *pattern_new(Arena *arena, PatternKind kind, Name name, Span span);
