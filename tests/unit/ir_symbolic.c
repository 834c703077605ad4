// Symbolic integers: an expression, and whatever is proved of it, holds at every size.
#include "runtime/ir/symbolic.h"
#include "tests/unit/tensor_support.h"

#include <ctype.h>

enum { SIZE_COUNT = 3, ASSIGNMENT_COUNT = 12, POOL_CAPACITY = 40, MAX_MAGNITUDE = 1000000 };

static const char *const SIZE_NAMES[SIZE_COUNT] = {"x", "y", "z"};

static int64_t apply_to_integers(SymbolicOp op, int64_t a, int64_t b) {
    switch (op) {
    case SYMBOLIC_ADD: return a + b;
    case SYMBOLIC_SUBTRACT: return a - b;
    case SYMBOLIC_MULTIPLY: return a * b;
    case SYMBOLIC_QUOTIENT: return (int64_t)floor((double)a / (double)b);
    case SYMBOLIC_MIN: return a < b ? a : b;
    case SYMBOLIC_MAX: return a > b ? a : b;
    case SYMBOLIC_BROADCAST: break;
    }
    return a == 1 ? b : a;
}

// Evaluating the text of an expression ------------------------------------------------------------

typedef struct ExpressionParser {
    const char *text;
    const int64_t *sizes;
} ExpressionParser;

static bool skip_prefix(ExpressionParser *parser, const char *prefix) {
    if (strncmp(parser->text, prefix, strlen(prefix)) != 0) return false;
    parser->text += strlen(prefix);
    return true;
}

static int64_t evaluate_sum(ExpressionParser *parser);

static int64_t evaluate_factor(ExpressionParser *parser) {
    static const char *const calls[] = {"quotient(", "min(", "max(", "broadcast("};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (!skip_prefix(parser, calls[i])) continue;
        int64_t first = evaluate_sum(parser);
        skip_prefix(parser, ", ");
        int64_t second = evaluate_sum(parser);
        skip_prefix(parser, ")");
        return apply_to_integers((SymbolicOp)(SYMBOLIC_QUOTIENT + i), first, second);
    }
    for (int i = 0; i < SIZE_COUNT; i++)
        if (skip_prefix(parser, SIZE_NAMES[i])) return parser->sizes[i];
    int64_t number = 0;
    while (isdigit((unsigned char)*parser->text)) number = 10 * number + (*parser->text++ - '0');
    return number;
}

static int64_t evaluate_sum(ExpressionParser *parser) {
    int64_t sum = 0;
    for (int64_t sign = skip_prefix(parser, "-") ? -1 : 1; sign;) {
        int64_t product = sign * evaluate_factor(parser);
        while (skip_prefix(parser, " * ")) product *= evaluate_factor(parser);
        sum += product;
        sign = skip_prefix(parser, " + ") ? 1 : skip_prefix(parser, " - ") ? -1 : 0;
    }
    return sum;
}

static const char *format_expression(Context *context, Datum datum) {
    Text text = {context->arena};
    symbolic_append(context, &text, datum);
    return text_get_string(&text);
}

// Random expressions ------------------------------------------------------------------------------

// An expression, with the values that integer arithmetic gives for each assignment of the sizes.
typedef struct TrackedExpression {
    Datum datum;
    int64_t values[ASSIGNMENT_COUNT];
} TrackedExpression;

typedef struct ExpressionPool {
    int64_t sizes[ASSIGNMENT_COUNT][SIZE_COUNT];
    TrackedExpression items[POOL_CAPACITY];
    int count;
} ExpressionPool;

static bool is_defined(SymbolicOp op, int64_t a, int64_t b) {
    if (op == SYMBOLIC_QUOTIENT) return b != 0;
    if (op == SYMBOLIC_BROADCAST) return a >= 0 && b >= 0 && (a == b || a == 1 || b == 1);
    return llabs(apply_to_integers(op, a, b)) <= MAX_MAGNITUDE;
}

static void add_random_operation(Context *context, Random *random, ExpressionPool *pool) {
    SymbolicOp op = (SymbolicOp)draw_int_below(random, SYMBOLIC_BROADCAST + 1);
    const TrackedExpression *a = &pool->items[draw_int_below(random, pool->count)],
                            *b = &pool->items[draw_int_below(random, pool->count)];
    TrackedExpression result = {};
    for (int i = 0; i < ASSIGNMENT_COUNT; i++) {
        if (!is_defined(op, a->values[i], b->values[i])) return;
        result.values[i] = apply_to_integers(op, a->values[i], b->values[i]);
    }
    result.datum = symbolic_apply(context, op, a->datum, b->datum);
    // An expression that is too large is unknown, or has an atom that cannot be evaluated.
    if (is_symbolic_integer(result.datum) && !strchr(format_expression(context, result.datum), '?'))
        pool->items[pool->count++] = result;
}

// The size `z` is always 1 or `x`, so that it can be broadcast with `x`.
static const ExpressionPool *draw_expressions(Context *context, Random *random) {
    ExpressionPool *pool = NEW(context->arena, ExpressionPool);
    int64_t min_size = draw_int_below(random, 2);
    for (int i = 0; i < ASSIGNMENT_COUNT; i++) {
        int64_t *sizes = pool->sizes[i];
        sizes[0] = min_size + draw_int_below(random, i % 2 ? 3 : 40);
        sizes[1] = min_size + draw_int_below(random, i % 3 ? 40 : 3);
        sizes[2] = draw_int_below(random, 2) ? sizes[0] : 1;
    }
    for (; pool->count < 2 * SIZE_COUNT; pool->count++) {
        TrackedExpression *leaf = &pool->items[pool->count];
        bool is_size = pool->count < SIZE_COUNT;
        leaf->datum = is_size ? symbolic_intern_size(context, SIZE_NAMES[pool->count])
                              : datum_int(draw_int_below(random, 9) - 3);
        for (int i = 0; i < ASSIGNMENT_COUNT; i++)
            leaf->values[i] = is_size ? pool->sizes[i][pool->count] : leaf->datum.integer;
    }
    while (pool->count < POOL_CAPACITY) add_random_operation(context, random, pool);
    return pool;
}

static bool test_expression_values(Context *context, Random *random) {
    const ExpressionPool *pool = draw_expressions(context, random);
    for (const TrackedExpression *item = pool->items; item < pool->items + pool->count; item++) {
        const char *text = format_expression(context, item->datum);
        for (int i = 0; i < ASSIGNMENT_COUNT; i++) {
            ExpressionParser parser = {.text = text, .sizes = pool->sizes[i]};
            if (evaluate_sum(&parser) != item->values[i] || *parser.text) return false;
        }
    }
    return true;
}

static bool test_proved_orders(Context *context, Random *random) {
    const ExpressionPool *pool = draw_expressions(context, random);
    for (const TrackedExpression *a = pool->items; a < pool->items + pool->count; a++)
        for (const TrackedExpression *b = pool->items; b < pool->items + pool->count; b++) {
            int64_t margin = draw_int_below(random, 2);
            if (!symbolic_is_at_most(context, a->datum, margin, b->datum)) continue;
            for (int i = 0; i < ASSIGNMENT_COUNT; i++)
                if (a->values[i] + margin > b->values[i]) return false;
        }
    return true;
}

// Identities --------------------------------------------------------------------------------------

static void test_identities(Context *context) {
    Datum x = symbolic_new_size(context, "x"), y = symbolic_new_size(context, "y");
    Datum sum = symbolic_apply(context, SYMBOLIC_ADD, x, y),
          difference = symbolic_apply(context, SYMBOLIC_SUBTRACT, x, y),
          product = symbolic_apply(context, SYMBOLIC_MULTIPLY, sum, difference),
          doubled = symbolic_apply(context, SYMBOLIC_ADD, sum, difference);
    OK(symbolic_apply(context, SYMBOLIC_ADD, y, x).unknown == sum.unknown, "addition commutes");
    OK(string_equal(format_expression(context, doubled), "2 * x"), "terms cancel");
    OK(symbolic_apply(context, SYMBOLIC_QUOTIENT, product, sum).unknown == difference.unknown,
       "a polynomial divides its multiple");
    OK(symbolic_is_at_most(context, x, 0, sum) && !symbolic_is_at_most(context, x, 1, sum),
       "a size is nonnegative, but may be 0");
    OK(symbolic_new_size(context, "x").unknown != x.unknown, "new sizes with one name differ");
    OK(!is_symbolic_integer(
           symbolic_apply(context, SYMBOLIC_MULTIPLY, doubled, datum_int(INT64_MAX))),
       "an overflow gives an unknown");
    OK(!is_symbolic_integer(symbolic_apply(context, SYMBOLIC_QUOTIENT, x, datum_int(0))),
       "a division by 0 gives an unknown");
}

void run_tests(Context *context) {
    test_identities(context);
    check_seeds(context, "an expression has the value of its operations", 400,
                test_expression_values);
    check_seeds(context, "a proved inequality holds", 400, test_proved_orders);
}
