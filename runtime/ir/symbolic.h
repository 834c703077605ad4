// Symbolic integers: the sizes of dynamic axes, and the integers that are computed from them.
//
// An expression is a polynomial with integer coefficients over atoms. An atom is the size of an
// axis, or an operation that has no polynomial form, such as a quotient. Expressions are interned
// in a canonical form, so two of them are provably equal if their identifiers are. The functions
// here take and return datums: an integer, an unknown with an expression, or any other unknown.
#pragma once

#include "runtime/ir/datum.h"

// Sizes are assumed to be below this. Exporters use it, and larger numbers, to mean "no limit".
enum { SIZE_LIMIT = INT32_MAX };

typedef enum SymbolicOp {
    SYMBOLIC_ADD,
    SYMBOLIC_SUBTRACT,
    SYMBOLIC_MULTIPLY,
    SYMBOLIC_QUOTIENT, // rounded toward negative infinity
    SYMBOLIC_MIN,
    SYMBOLIC_MAX,
    SYMBOLIC_BROADCAST, // the size that results from broadcasting two compatible sizes
} SymbolicOp;

// Whether `datum` is an integer or has an expression.
static inline bool is_symbolic_integer(Datum datum) {
    return datum.kind == DATUM_INT || (datum.kind == DATUM_NONE && datum.unknown >= FIRST_SYMBOL);
}

// Returns a size that equals no other. `name` is for display, and may be nullptr.
Datum symbolic_new_size(Context *context, const char *name);
// Returns the same size for each call with the same `name`.
Datum symbolic_intern_size(Context *context, const char *name);
// Returns the name that `size` was created with, or nullptr.
const char *symbolic_get_name(const Context *context, Datum size);

// The result has no expression if an operand has none, or if it would be too large.
Datum symbolic_apply(Context *context, SymbolicOp op, Datum a, Datum b);

// Whether `a` + `margin` <= `b` for all sizes. False means only that this cannot be proved.
bool symbolic_is_at_most(const Context *context, Datum a, int64_t margin, Datum b);

// Formats an expression, such as "2 * length + 1". An unnamed size is a "?" and a number.
void symbolic_append(const Context *context, Text *text, Datum datum);
