#include "runtime/ir/symbolic.h"

#include <inttypes.h>
#include <stdckdint.h>

enum { MAX_DEGREE = 6, MAX_TERMS = 8, MAX_ATOM_DEPTH = 8, MAX_SIZE_COEFFICIENT = 1 << 16 };

typedef struct Term {
    int64_t coefficient;
    uint32_t factors[MAX_DEGREE]; // atoms, in descending order, and then zeros
} Term;

// The terms are in descending lexicographic order of their factors, and no coefficient is 0.
typedef struct Polynomial {
    size_t count;
    Term terms[MAX_TERMS];
} Polynomial;

typedef struct Symbol {
    const Term *terms; // of an atom: one term, which has only that atom
    size_t term_count;

    // Of an atom
    const char *name;
    bool is_nonnegative;
    bool may_exceed_limit; // an operand may reach SIZE_LIMIT
    int depth;             // of nested operations; 0 for the size of an axis
    SymbolicOp op;
    Datum operands[2];
} Symbol;

typedef struct SymbolTable {
    Vec(const Symbol *) symbols; // by identifier, from FIRST_SYMBOL
    Map by_terms, by_name, by_operation;
} SymbolTable;

// The table ---------------------------------------------------------------------------------------

static SymbolTable *get_table(Context *context) {
    if (!context->symbols) context->symbols = NEW(context->arena, SymbolTable);
    return context->symbols;
}

static const Symbol *get_symbol(const Context *context, uint32_t identifier) {
    return context->symbols->symbols.items[identifier - FIRST_SYMBOL];
}

// A `symbol` without terms is an atom.
static Datum add_symbol(Context *context, Symbol symbol) {
    SymbolTable *table = get_table(context);
    uint32_t identifier = FIRST_SYMBOL + (uint32_t)table->symbols.count;
    if (!symbol.term_count) {
        symbol.terms = BOX(context->arena, Term, .coefficient = 1, .factors = {identifier});
        symbol.term_count = 1;
    }
    PUSH(context->arena, table->symbols, arena_copy(context->arena, &symbol, sizeof symbol));
    return datum_unknown(identifier);
}

static Datum intern_symbol(Context *context, Map *index, const void *key, size_t size,
                           Symbol symbol) {
    Datum **entry = (Datum **)map_find_or_insert(context->arena, index, key, size);
    if (*entry) return **entry;
    if (symbol.term_count)
        symbol.terms = arena_copy(context->arena, symbol.terms, symbol.term_count * sizeof(Term));
    Datum added = add_symbol(context, symbol);
    *entry = arena_copy(context->arena, &added, sizeof added);
    return added;
}

Datum symbolic_new_size(Context *context, const char *name) {
    return add_symbol(context, (Symbol){.name = name, .is_nonnegative = true});
}

Datum symbolic_intern_size(Context *context, const char *name) {
    return intern_symbol(context, &get_table(context)->by_name, name, strlen(name),
                         (Symbol){.name = name, .is_nonnegative = true});
}

const char *symbolic_get_name(const Context *context, Datum size) {
    return size.unknown >= FIRST_SYMBOL ? get_symbol(context, size.unknown)->name : nullptr;
}

// Polynomials. A function that returns bool returns false if the result does not fit. -------------

static Polynomial to_polynomial(const Context *context, Datum datum) {
    if (datum.kind == DATUM_INT)
        return (Polynomial){.count = datum.integer != 0, .terms = {{.coefficient = datum.integer}}};
    const Symbol *symbol = get_symbol(context, datum.unknown);
    Polynomial polynomial = {.count = symbol->term_count};
    memcpy(polynomial.terms, symbol->terms, symbol->term_count * sizeof(Term));
    return polynomial;
}

static Datum from_polynomial(Context *context, const Polynomial *polynomial) {
    const Term *first = polynomial->terms;
    if (!polynomial->count) return datum_int(0);
    if (!first->factors[0]) return datum_int(first->coefficient);
    if (polynomial->count == 1 && first->coefficient == 1 && !first->factors[1])
        return datum_unknown(first->factors[0]);
    return intern_symbol(context, &get_table(context)->by_terms, first,
                         polynomial->count * sizeof *first,
                         (Symbol){.terms = first, .term_count = polynomial->count});
}

static int compare_factors(const Term *a, const Term *b) {
    for (int i = 0; i < MAX_DEGREE; i++)
        if (a->factors[i] != b->factors[i]) return a->factors[i] < b->factors[i] ? -1 : 1;
    return 0;
}

static bool add_term(Polynomial *sum, Term term) {
    size_t index = 0;
    while (index < sum->count && compare_factors(&sum->terms[index], &term) > 0) index++;
    Term *slot = sum->terms + index;
    if (index < sum->count && compare_factors(slot, &term) == 0) {
        if (ckd_add(&slot->coefficient, slot->coefficient, term.coefficient)) return false;
        if (!slot->coefficient) memmove(slot, slot + 1, (--sum->count - index) * sizeof term);
    } else if (term.coefficient) {
        if (sum->count == MAX_TERMS) return false;
        memmove(slot + 1, slot, (sum->count++ - index) * sizeof term);
        *slot = term;
    }
    return true;
}

static bool multiply_terms(Term a, Term b, Term *product) {
    int i = 0, j = 0;
    for (int k = 0; k < MAX_DEGREE; k++)
        product->factors[k] = a.factors[i] >= b.factors[j] ? a.factors[i++] : b.factors[j++];
    bool has_remaining_factor =
        (i < MAX_DEGREE && a.factors[i]) || (j < MAX_DEGREE && b.factors[j]);
    return !has_remaining_factor && !ckd_mul(&product->coefficient, a.coefficient, b.coefficient);
}

// Adds `factor` * `addend` to `sum`.
static bool add_multiple(Polynomial *sum, Term factor, const Polynomial *addend) {
    for (size_t i = 0; i < addend->count; i++) {
        Term product;
        if (!multiply_terms(factor, addend->terms[i], &product) || !add_term(sum, product))
            return false;
    }
    return true;
}

// Returns false unless `divisor` divides `dividend`.
static bool divide_terms(Term dividend, Term divisor, Term *quotient) {
    if (dividend.coefficient == INT64_MIN || dividend.coefficient % divisor.coefficient)
        return false;
    *quotient = (Term){.coefficient = dividend.coefficient / divisor.coefficient};
    int cancelled_count = 0;
    for (int i = 0; i < MAX_DEGREE && dividend.factors[i]; i++) {
        if (dividend.factors[i] == divisor.factors[cancelled_count])
            cancelled_count++;
        else
            quotient->factors[i - cancelled_count] = dividend.factors[i];
    }
    return cancelled_count == MAX_DEGREE || !divisor.factors[cancelled_count];
}

// Long division. Returns false unless the remainder is 0.
static bool divide_exactly(Polynomial remainder, const Polynomial *divisor, Polynomial *quotient) {
    for (*quotient = (Polynomial){}; remainder.count;) {
        Term term;
        if (!divide_terms(remainder.terms[0], divisor->terms[0], &term) ||
            !add_term(quotient, term))
            return false;
        term.coefficient = -term.coefficient;
        if (!add_multiple(&remainder, term, divisor)) return false;
    }
    return true;
}

// Ordering ----------------------------------------------------------------------------------------

static bool is_nonnegative(const Context *context, const Polynomial *polynomial) {
    for (const Term *term = polynomial->terms; term < polynomial->terms + polynomial->count;
         term++) {
        if (term->coefficient < 0) return false;
        for (int i = 0; i < MAX_DEGREE && term->factors[i]; i++)
            if (!get_symbol(context, term->factors[i])->is_nonnegative) return false;
    }
    return true;
}

// An expression with small coefficients is taken for a size, which is below SIZE_LIMIT. One with a
// large coefficient, as in a hash function, is not.
static bool may_exceed_limit(const Context *context, Datum datum) {
    Polynomial polynomial = to_polynomial(context, datum);
    for (const Term *term = polynomial.terms; term < polynomial.terms + polynomial.count; term++) {
        if (term->coefficient > MAX_SIZE_COEFFICIENT || term->coefficient < -MAX_SIZE_COEFFICIENT)
            return true;
        for (int i = 0; i < MAX_DEGREE && term->factors[i]; i++)
            if (get_symbol(context, term->factors[i])->may_exceed_limit) return true;
    }
    return false;
}

// Returns the atom that `datum` is, if that is the result of `op`; otherwise nullptr.
static const Symbol *match_operation(const Context *context, Datum datum, SymbolicOp op) {
    const Symbol *symbol = datum.kind == DATUM_INT ? nullptr : get_symbol(context, datum.unknown);
    return symbol && symbol->depth && symbol->op == op ? symbol : nullptr;
}

static bool is_same(Datum a, Datum b) {
    return a.kind == b.kind && a.unknown == b.unknown && a.integer == b.integer;
}

static bool has_operand(const Symbol *atom, Datum operand) {
    return atom && (is_same(atom->operands[0], operand) || is_same(atom->operands[1], operand));
}

bool symbolic_is_at_most(const Context *context, Datum a, int64_t margin, Datum b) {
    if (!is_symbolic_integer(a) || !is_symbolic_integer(b)) return false;
    if (a.kind != b.kind && (b.integer >= SIZE_LIMIT || a.integer <= -SIZE_LIMIT) &&
        !may_exceed_limit(context, a.kind == DATUM_INT ? b : a))
        return true;
    if (margin <= 0 && (has_operand(match_operation(context, a, SYMBOLIC_MIN), b) ||
                        has_operand(match_operation(context, b, SYMBOLIC_MAX), a)))
        return true;
    Polynomial difference = to_polynomial(context, b), subtrahend = to_polynomial(context, a);
    return add_multiple(&difference, (Term){.coefficient = -1}, &subtrahend) &&
           add_term(&difference, (Term){.coefficient = -margin}) &&
           is_nonnegative(context, &difference);
}

// Operations --------------------------------------------------------------------------------------

static int get_depth(const Context *context, Datum datum) {
    Polynomial polynomial = to_polynomial(context, datum);
    int depth = 0;
    for (const Term *term = polynomial.terms; term < polynomial.terms + polynomial.count; term++)
        for (int i = 0; i < MAX_DEGREE && term->factors[i]; i++)
            if (get_symbol(context, term->factors[i])->depth > depth)
                depth = get_symbol(context, term->factors[i])->depth;
    return depth;
}

static Datum intern_operation(Context *context, SymbolicOp op, Datum a, Datum b) {
    if (op != SYMBOLIC_QUOTIENT && a.unknown < b.unknown)
        return intern_operation(context, op, b, a);
    int first_depth = get_depth(context, a), second_depth = get_depth(context, b);
    int depth = 1 + (first_depth > second_depth ? first_depth : second_depth);
    bool first = symbolic_is_at_most(context, datum_int(0), 0, a),
         second = symbolic_is_at_most(context, datum_int(0), 0, b);
    Symbol atom = {.is_nonnegative = op == SYMBOLIC_BROADCAST ||
                                     (op == SYMBOLIC_MAX ? first || second : first && second)};
    // An atom that would be too deep keeps only its identity, which bounds the size of its text.
    if (depth <= MAX_ATOM_DEPTH)
        atom = (Symbol){
            .is_nonnegative = atom.is_nonnegative, .depth = depth, .op = op, .operands = {a, b}};
    atom.may_exceed_limit = may_exceed_limit(context, a) || may_exceed_limit(context, b);
    const int64_t key[] = {op, a.unknown, a.integer, b.unknown, b.integer};
    return intern_symbol(context, &get_table(context)->by_operation, key, sizeof key, atom);
}

static int64_t divide_floor(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static Datum compute_quotient(Context *context, Datum a, Datum b) {
    Polynomial dividend = to_polynomial(context, a), divisor = to_polynomial(context, b), whole;
    if (!divisor.count) return datum_unknown(UNKNOWN_SIZE);
    if (divide_exactly(dividend, &divisor, &whole)) return from_polynomial(context, &whole);
    if (b.kind != DATUM_INT || b.integer < 0)
        return a.kind == DATUM_INT && b.kind == DATUM_INT && a.integer != INT64_MIN
                   ? datum_int(divide_floor(a.integer, b.integer))
                   : intern_operation(context, SYMBOLIC_QUOTIENT, a, b);

    // (k * b + r) / b = k + r / b, where the constant term of r is in [0, b).
    Polynomial rest = whole = (Polynomial){};
    for (const Term *term = dividend.terms; term < dividend.terms + dividend.count; term++) {
        Term multiple = *term, remainder = *term;
        remainder.coefficient %= b.integer;
        if (remainder.coefficient < 0) remainder.coefficient += b.integer;
        multiple.coefficient = divide_floor(term->coefficient, b.integer);
        add_term(&whole, multiple);
        add_term(&rest, remainder);
    }
    Datum fraction = from_polynomial(context, &rest);
    return symbolic_apply(context, SYMBOLIC_ADD, from_polynomial(context, &whole),
                          fraction.kind == DATUM_INT
                              ? datum_int(0)
                              : intern_operation(context, SYMBOLIC_QUOTIENT, fraction, b));
}

// Whether broadcasting `size` with `other` gives `size` whenever they are compatible.
static bool absorbs_size(const Context *context, Datum size, Datum other) {
    if (is_same(other, datum_int(1)) || is_same(size, other)) return true;
    if (size.kind == DATUM_INT) return size.integer != 1;
    const Symbol *minimum = match_operation(context, other, SYMBOLIC_MIN);
    return has_operand(match_operation(context, size, SYMBOLIC_BROADCAST), other) ||
           (has_operand(minimum, size) && minimum->operands[1].integer >= 1);
}

Datum symbolic_apply(Context *context, SymbolicOp op, Datum a, Datum b) {
    if (!is_symbolic_integer(a) || !is_symbolic_integer(b)) return datum_unknown(UNKNOWN_SIZE);
    Polynomial left = to_polynomial(context, a), right = to_polynomial(context, b), result = {};
    bool fits = true;
    switch (op) {
    case SYMBOLIC_ADD:
    case SYMBOLIC_SUBTRACT:
        result = left;
        fits = add_multiple(&result, (Term){.coefficient = op == SYMBOLIC_ADD ? 1 : -1}, &right);
        break;
    case SYMBOLIC_MULTIPLY:
        for (size_t i = 0; i < left.count; i++)
            fits &= add_multiple(&result, left.terms[i], &right);
        break;
    case SYMBOLIC_QUOTIENT: return compute_quotient(context, a, b);
    case SYMBOLIC_MIN:
    case SYMBOLIC_MAX:
        if (symbolic_is_at_most(context, a, 0, b)) return op == SYMBOLIC_MIN ? a : b;
        if (symbolic_is_at_most(context, b, 0, a)) return op == SYMBOLIC_MIN ? b : a;
        return intern_operation(context, op, a, b);
    case SYMBOLIC_BROADCAST:
        if (absorbs_size(context, a, b)) return a;
        return absorbs_size(context, b, a) ? b : intern_operation(context, op, a, b);
    }
    return fits ? from_polynomial(context, &result) : datum_unknown(UNKNOWN_SIZE);
}

// Text --------------------------------------------------------------------------------------------

static void append_atom(const Context *context, Text *text, uint32_t identifier) {
    static const char *const names[] = {[SYMBOLIC_QUOTIENT] = "quotient",
                                        [SYMBOLIC_MIN] = "min",
                                        [SYMBOLIC_MAX] = "max",
                                        [SYMBOLIC_BROADCAST] = "broadcast"};
    enum { MAX_LENGTH = 4096 };
    const Symbol *atom = get_symbol(context, identifier);
    if (atom->name) {
        text_add(text, "%s", string_escape(text->arena, atom->name));
    } else if (!atom->depth || text->length > MAX_LENGTH) {
        text_add(text, "?%" PRIu32, identifier - FIRST_SYMBOL);
    } else {
        text_add(text, "%s(", names[atom->op]);
        symbolic_append(context, text, atom->operands[0]);
        text_add(text, ", ");
        symbolic_append(context, text, atom->operands[1]);
        text_add(text, ")");
    }
}

void symbolic_append(const Context *context, Text *text, Datum datum) {
    Polynomial polynomial = to_polynomial(context, datum);
    if (!polynomial.count) text_add(text, "0");
    for (size_t index = 0; index < polynomial.count; index++) {
        Term term = polynomial.terms[index];
        bool is_negative = term.coefficient < 0;
        uint64_t magnitude = is_negative ? -(uint64_t)term.coefficient : (uint64_t)term.coefficient;
        text_add(text, "%s", !index ? (is_negative ? "-" : "") : is_negative ? " - " : " + ");
        bool has_number = magnitude != 1 || !term.factors[0];
        if (has_number) text_add(text, "%" PRIu64, magnitude);
        for (int i = 0; i < MAX_DEGREE && term.factors[i]; i++) {
            if (i || has_number) text_add(text, " * ");
            append_atom(context, text, term.factors[i]);
        }
    }
}
