// Determines what a name at the cursor can denote. It reads only the tokens of the item around the
// cursor, because that item usually does not parse while it is being typed.
#pragma once

#include "grammar/syntax.h"

typedef enum NameRole {
    ROLE_NONE,
    ROLE_EXPRESSION,
    ROLE_ARGUMENT,   // the start of an argument: an expression or a label
    ROLE_LABEL,      // `name:` in a call or a `pin`
    ROLE_CALLEE,     // `name(` in an expression
    ROLE_FUNCTION,   // the name of a `def`, a `table` or an `analysis`
    ROLE_OPERAND,    // in a pattern
    ROLE_NODE,       // `name(` in a pattern
    ROLE_CONSTRAINT, // `x: name` in a pattern
    ROLE_VARIABLE,
    ROLE_OPERATOR,
    ROLE_ATTRIBUTE,
    ROLE_INPUT, // `.name`
    ROLE_TYPE,
    ROLE_OPTION,
    ROLE_RULE,
    ROLE_MODE,
    ROLE_TARGET,
    ROLE_MODE_OR_TARGET,
} NameRole;

typedef struct Cursor {
    Name word; // the word that touches the cursor; it may be empty
    NameRole role;
    Names variables; // the bindings in scope, in lookup order
    Names callees;   // the function or the operators whose brackets contain the cursor
    Names roots;     // the operators or the named pattern at the root of the rule's pattern
    bool is_in_pattern, is_in_expectation, is_in_declaration, is_in_pin;
} Cursor;

// `syntax` must have the items of `source`.
Cursor analyze_cursor(Arena *arena, const Syntax *syntax, const Source *source, size_t offset);
