// Builtins on numbers, lists and strings. Arithmetic extends to constants, element by element.
#include "runtime/engine/builtins/builtins.h"
#include "runtime/ir/symbolic.h"

#include <math.h>
#include <stdckdint.h>

// Logic -------------------------------------------------------------------------------------------

// The logic has three values: true, false, and UNKNOWN_COMPARISON.

static Datum negate_condition(Datum condition) {
    return condition.unknown == UNKNOWN_COMPARISON ? condition
                                                   : datum_bool(!datum_is_true(condition));
}

static Datum run_not(BuiltinCall call) {
    return negate_condition(call.arguments[0]);
}

static Datum test_equality(Context *context, Datum a, Datum b);

static Datum test_list_equality(Context *context, DatumList a, DatumList b) {
    Datum result = datum_bool(a.count == b.count);
    for (size_t i = 0; i < a.count && a.count == b.count; i++) {
        Datum equality = test_equality(context, a.items[i], b.items[i]);
        if (equality.unknown)
            result = equality;
        else if (!equality.boolean)
            return equality;
    }
    return result;
}

// Like datum_equal, but a type also equals its name, which is how Lua represents it. An unknown
// equals an absent `none`, so `x == none` tests whether `x` is known.
static Datum test_equality(Context *context, Datum a, Datum b) {
    if (a.kind == DATUM_LIST && b.kind == DATUM_LIST)
        return test_list_equality(context, a.list, b.list);
    if (a.kind == DATUM_STRING && b.kind == DATUM_TYPE)
        return datum_bool(dtype_from_name(a.string) == b.type.element);
    if (a.kind == DATUM_TYPE && b.kind == DATUM_STRING) return test_equality(context, b, a);
    if (datum_equal(context, a, b)) return datum_bool(true);
    bool are_distinct =
        symbolic_is_at_most(context, a, 1, b) || symbolic_is_at_most(context, b, 1, a);
    return (a.unknown || b.unknown) && !are_distinct ? datum_unknown(UNKNOWN_COMPARISON)
                                                     : datum_bool(false);
}

static Datum run_equal(BuiltinCall call) {
    Datum equality = test_equality(call.context, call.arguments[0], call.arguments[1]);
    return call.variant ? equality : negate_condition(equality);
}

// Whether a + margin <= b, for a margin of 0 or 1, where either number may be unknown.
static Datum test_order(Context *context, Datum a, int margin, Datum b) {
    if (datum_is_number(a) && datum_is_number(b))
        return datum_bool(margin ? datum_get_number(a) < datum_get_number(b)
                                 : datum_get_number(a) <= datum_get_number(b));
    return symbolic_is_at_most(context, a, margin, b)       ? datum_bool(true)
           : symbolic_is_at_most(context, b, 1 - margin, a) ? datum_bool(false)
                                                            : datum_unknown(UNKNOWN_COMPARISON);
}

enum { ORDER_STRICT = 1, ORDER_REVERSED = 2 };

static Datum run_compare(BuiltinCall call) {
    bool is_reversed = call.variant & ORDER_REVERSED;
    return test_order(call.context, call.arguments[is_reversed], call.variant & ORDER_STRICT,
                      call.arguments[!is_reversed]);
}

// Short-circuits. `all` returns the first false item itself, to preserve its reason.
static Datum run_all_or_any(BuiltinCall call) {
    bool is_any = call.variant;
    Datum result = datum_bool(!is_any);
    EACH (item, call.arguments[0].list) {
        if (item.unknown == UNKNOWN_COMPARISON)
            result = item;
        else if (datum_is_true(item) == is_any)
            return is_any ? datum_bool(true) : item;
    }
    return result;
}

static Datum run_decline(BuiltinCall call) {
    return reject_match(call.eval, "%s", call.arguments[0].string);
}

// Arithmetic --------------------------------------------------------------------------------------

static Datum apply_binary_to_reals(BinaryOp op, double a, double b) {
    switch (op) {
    case BINARY_ADD: return datum_float(a + b);
    case BINARY_SUBTRACT: return datum_float(a - b);
    case BINARY_MULTIPLY: return datum_float(a * b);
    case BINARY_DIVIDE: return datum_float(a / b);
    case BINARY_MIN: return datum_float(a < b ? a : b);
    case BINARY_MAX: return datum_float(a > b ? a : b);
    case BINARY_POWER: return datum_float(pow(a, b));
    case BINARY_EQUAL: return datum_float(a == b);
    default: return datum_float(a < b);
    }
}

// Integers stay integers, except in a quotient, a power or an overflow.
static Datum apply_binary_to_numbers(BinaryOp op, Datum a, Datum b) {
    int64_t result;
    if (a.kind == DATUM_INT && b.kind == DATUM_INT) {
        if (op == BINARY_MIN || op == BINARY_MAX)
            return (a.integer < b.integer) == (op == BINARY_MIN) ? a : b;
        if ((op == BINARY_ADD && !ckd_add(&result, a.integer, b.integer)) ||
            (op == BINARY_SUBTRACT && !ckd_sub(&result, a.integer, b.integer)) ||
            (op == BINARY_MULTIPLY && !ckd_mul(&result, a.integer, b.integer)))
            return datum_int(result);
    }
    return apply_binary_to_reals(op, datum_get_number(a), datum_get_number(b));
}

static Datum concat_lists(EvalContext *eval, DatumList a, DatumList b) {
    if (!add_steps(eval, a.count + b.count)) return NONE;
    Datum joined = datum_list(eval->arena, a.count + b.count);
    for (size_t i = 0; i < joined.list.count; i++)
        joined.list.items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return joined;
}

static Datum apply_binary_to_unknown(Context *context, BinaryOp op, Datum a, Datum b) {
    if (a.unknown && !is_symbolic_integer(a)) return a;
    if (b.unknown && !is_symbolic_integer(b)) return b;
    switch (op) {
    case BINARY_ADD: return symbolic_apply(context, SYMBOLIC_ADD, a, b);
    case BINARY_SUBTRACT: return symbolic_apply(context, SYMBOLIC_SUBTRACT, a, b);
    case BINARY_MULTIPLY: return symbolic_apply(context, SYMBOLIC_MULTIPLY, a, b);
    case BINARY_MIN: return symbolic_apply(context, SYMBOLIC_MIN, a, b);
    case BINARY_MAX: return symbolic_apply(context, SYMBOLIC_MAX, a, b);
    default: return datum_unknown(UNKNOWN_SIZE);
    }
}

static Datum apply_binary(EvalContext *eval, BinaryOp op, Datum a, Datum b) {
    if (is_absent(a) || is_absent(b)) return NONE;
    if (a.unknown || b.unknown) return apply_binary_to_unknown(eval->context, op, a, b);
    if (datum_is_number(a) && datum_is_number(b)) return apply_binary_to_numbers(op, a, b);
    if (a.kind == DATUM_LIST && b.kind == DATUM_LIST && op == BINARY_ADD)
        return concat_lists(eval, a.list, b.list);

    const Tensor *left = convert_to_tensor(eval, a, datum_get_type(b).element);
    const Tensor *right = convert_to_tensor(eval, b, left ? left->type : DTYPE_UNKNOWN);
    return left && right
               ? make_tensor_result(eval, tensor_apply_binary(eval->context, op, left, right))
               : datum_unknown(UNKNOWN_CONTENTS);
}

static Datum run_binary(BuiltinCall call) {
    return apply_binary(call.eval, call.variant, call.arguments[0], call.arguments[1]);
}

// Reduces the arguments, or the items of the argument if there is only one.
static Datum run_reduction(BuiltinCall call) {
    Datum operands = call.arguments[0];
    if (operands.list.count == 1) operands = convert_to_list(call.eval, operands.list.items[0]);
    if (operands.kind == DATUM_NONE) return operands;
    if (!operands.list.count && (call.variant == BINARY_ADD || call.variant == BINARY_MULTIPLY))
        return datum_int(call.variant == BINARY_MULTIPLY);
    Datum result = operands.list.count ? operands.list.items[0] : NONE;
    for (size_t i = 1; i < operands.list.count; i++)
        result = apply_binary(call.eval, call.variant, result, operands.list.items[i]);
    return result;
}

static Datum make_integral_datum(double real) {
    return fabs(real) < 0x1p63 ? datum_int((int64_t)real) : datum_float(real);
}

static Datum run_unary(BuiltinCall call) {
    Datum x = call.arguments[0];
    UnaryOp op = call.variant;
    bool is_rounding = op == UNARY_ROUND || op == UNARY_FLOOR || op == UNARY_CEIL;
    // `floor` and `ceil` of a constant with one element give a number.
    if (is_rounding && op != UNARY_ROUND && datum_get_constant(x) &&
        datum_get_constant(x)->count == 1)
        x = coerce_datum(call.eval, PARAM_NUMBER, x);
    if (x.unknown) return apply_binary(call.eval, BINARY_MULTIPLY, x, datum_int(-1)); // `negate`
    if (!datum_is_number(x)) {
        const Tensor *tensor = convert_to_tensor(call.eval, x, DTYPE_UNKNOWN);
        return tensor ? make_tensor_result(call.eval, tensor_apply_unary(call.context, op, tensor))
                      : datum_unknown(UNKNOWN_CONTENTS);
    }
    double real = datum_get_number(x);
    if (op == UNARY_NEGATE || (op == UNARY_ABS && !(real >= 0)))
        return apply_binary_to_numbers(BINARY_MULTIPLY, x, datum_int(-1));
    if (op == UNARY_ABS || (is_rounding && x.kind == DATUM_INT)) return x;
    real = apply_unary_to_double(op, real);
    return is_rounding ? make_integral_datum(real) : datum_float(real);
}

// Takes the divisor's sign, so `axis % rank` counts a negative axis from the end.
static Datum run_remainder(BuiltinCall call) {
    int64_t a = call.arguments[0].integer, b = call.arguments[1].integer;
    if (b == 0) return NONE;
    int64_t remainder = b == -1 ? 0 : a % b;
    return datum_int(remainder && (remainder < 0) != (b < 0) ? remainder + b : remainder);
}

static Datum run_infinity(BuiltinCall) {
    return datum_float(INFINITY);
}

// Lists and strings -------------------------------------------------------------------------------

// For conversion builtins: builtin_call has already converted the argument to the parameter's kind.
static Datum run_identity(BuiltinCall call) {
    return call.arguments[0];
}

static Datum run_index(BuiltinCall call) {
    DatumList list = call.arguments[0].list;
    int64_t index = call.arguments[1].integer, count = (int64_t)list.count;
    return index < -count || index >= count ? NONE : list.items[index < 0 ? index + count : index];
}

static Datum run_index_of(BuiltinCall call) {
    Datum result = NONE;
    DatumList list = call.arguments[1].list;
    if (call.arguments[1].unknown) return datum_unknown(UNKNOWN_COMPARISON);
    for (size_t i = 0; i < list.count; i++) {
        Datum equality = test_equality(call.context, call.arguments[0], list.items[i]);
        if (datum_is_true(equality)) return datum_int((int64_t)i);
        if (equality.unknown) result = equality;
    }
    return result;
}

static Datum run_in(BuiltinCall call) {
    Datum index = run_index_of(call);
    return index.unknown ? index : datum_bool(index.kind != DATUM_NONE);
}

static Datum run_length(BuiltinCall call) {
    return datum_int((int64_t)call.arguments[0].list.count);
}

static Datum run_range(BuiltinCall call) {
    bool has_start = call.arguments[1].kind != DATUM_NONE;
    int64_t start = has_start ? call.arguments[0].integer : 0,
            end = call.arguments[has_start].integer;
    size_t count = end > start ? (size_t)end - (size_t)start : 0;
    if (count > 1 << 20)
        return reject_match(call.eval, "a range of %zu numbers is too long", count);
    Datum list = datum_list(call.eval->arena, count);
    for (size_t i = 0; i < count; i++) list.list.items[i] = datum_int(start + (int64_t)i);
    return add_steps(call.eval, count) ? list : NONE;
}

static Datum run_present(BuiltinCall call) {
    Datum present = datum_list(call.eval->arena, call.arguments[0].list.count);
    present.list.count = 0;
    EACH (item, call.arguments[0].list)
        if (item.kind != DATUM_NONE) present.list.items[present.list.count++] = item;
    return present;
}

static Datum run_flatten(BuiltinCall call) {
    Vec(Datum) items = {};
    EACH (part, call.arguments[0].list) {
        DatumList inner =
            part.kind == DATUM_LIST ? part.list : (DatumList){.items = &part, .count = 1};
        if (!add_steps(call.eval, inner.count)) return NONE;
        EACH (item, inner) PUSH(call.eval->arena, items, item);
    }
    return (Datum){.kind = DATUM_LIST, .list = {.items = items.items, .count = items.count}};
}

static Datum run_text(BuiltinCall call) {
    Text text = {call.eval->arena};
    EACH (part, call.arguments[0].list) text_add(&text, "%s", convert_to_text(call.eval, part));
    return add_steps(call.eval, text.length) ? datum_string(text_get_string(&text)) : NONE;
}

static Datum run_matches(BuiltinCall call) {
    return datum_bool(string_matches_glob(call.arguments[1].string, call.arguments[0].string));
}

// clang-format off
#define ANY_PAIR {{"a", PARAM_ANY, OPTIONAL}, {"b", PARAM_ANY, OPTIONAL}}
#define NUMBER_PAIR {{"a", PARAM_NUMBER}, {"b", PARAM_NUMBER}}
#define ITEM_AND_LIST {{"item", PARAM_ANY, OPTIONAL}, {"list", PARAM_LIST}}

#define SYMBOLIC .accepts_unknown = true

const Builtin number_builtins[] = {
    {"not",      run_not,           {{"a", PARAM_ANY, OPTIONAL}}, SYMBOLIC},
    {"==",       run_equal,         ANY_PAIR, true, SYMBOLIC},
    {"!=",       run_equal,         ANY_PAIR, false, SYMBOLIC},
    {"<",        run_compare,       NUMBER_PAIR, ORDER_STRICT, SYMBOLIC},
    {"<=",       run_compare,       NUMBER_PAIR, SYMBOLIC},
    {">",        run_compare,       NUMBER_PAIR, ORDER_REVERSED | ORDER_STRICT, SYMBOLIC},
    {">=",       run_compare,       NUMBER_PAIR, ORDER_REVERSED, SYMBOLIC},
    {"all",      run_all_or_any,    {{"list", PARAM_LIST}}, false},
    {"any",      run_all_or_any,    {{"list", PARAM_LIST}}, true},
    {"decline",  run_decline,       {{"reason", PARAM_STRING}}},

    {"+",        run_binary,        {{"a"}, {"b"}}, BINARY_ADD, SYMBOLIC},
    {"-",        run_binary,        {{"a"}, {"b"}}, BINARY_SUBTRACT, SYMBOLIC},
    {"*",        run_binary,        {{"a"}, {"b"}}, BINARY_MULTIPLY, SYMBOLIC},
    {"/",        run_binary,        {{"a"}, {"b"}}, BINARY_DIVIDE},
    {"%",        run_remainder,     {{"a", PARAM_INT}, {"b", PARAM_INT}}},
    {"pow",      run_binary,        {{"a"}, {"b"}}, BINARY_POWER},
    {"less",     run_binary,        {{"a"}, {"b"}}, BINARY_LESS},
    {"equal",    run_binary,        {{"a"}, {"b"}}, BINARY_EQUAL},
    {"min",      run_reduction,     {{"operands", PARAM_REST}}, BINARY_MIN},
    {"max",      run_reduction,     {{"operands", PARAM_REST}}, BINARY_MAX},
    {"sum",      run_reduction,     {{"operands", PARAM_REST}}, BINARY_ADD},
    {"product",  run_reduction,     {{"operands", PARAM_REST}}, BINARY_MULTIPLY},
    {"negate",   run_unary,         {{"x"}}, UNARY_NEGATE, SYMBOLIC},
    {"abs",      run_unary,         {{"x"}}, UNARY_ABS},
    {"sqrt",     run_unary,         {{"x"}}, UNARY_SQRT},
    {"round",    run_unary,         {{"x"}}, UNARY_ROUND},
    {"floor",    run_unary,         {{"x"}}, UNARY_FLOOR},
    {"ceil",     run_unary,         {{"x"}}, UNARY_CEIL},
    {"exp",      run_unary,         {{"x"}}, UNARY_EXP},
    {"log",      run_unary,         {{"x"}}, UNARY_LOG},
    {"log2",     run_unary,         {{"x"}}, UNARY_LOG2},
    {"sin",      run_unary,         {{"x"}}, UNARY_SIN},
    {"cos",      run_unary,         {{"x"}}, UNARY_COS},
    {"tanh",     run_unary,         {{"x"}}, UNARY_TANH},
    {"erf",      run_unary,         {{"x"}}, UNARY_ERF},
    {"infinity", run_infinity},

    {"number",   run_identity,      {{"x", PARAM_NUMBER}}},
    {"numbers",  run_identity,      {{"x", PARAM_LIST}}},
    {"[]",       run_index,         {{"list", PARAM_LIST}, {"index", PARAM_INT}}},
    {"in",       run_in,            ITEM_AND_LIST, SYMBOLIC},
    {"index_of", run_index_of,      ITEM_AND_LIST, SYMBOLIC},
    {"length",   run_length,        {{"list", PARAM_LIST}}},
    {"range",    run_range,         {{"start", PARAM_INT}, {"end", PARAM_INT, OPTIONAL}}},
    {"present",  run_present,       {{"list", PARAM_LIST}}},
    {"flatten",  run_flatten,       {{"lists", PARAM_LIST}}},
    {"text",     run_text,          {{"parts", PARAM_REST}}},
    {"matches",  run_matches,       {{"name", PARAM_STRING}, {"glob", PARAM_STRING}}},
    {},
};
// clang-format on
