// Element types, storage, and the contracts of the constructors.
#include "tests/unit/tensor_support.h"

#include <stdio.h>
#include <sys/mman.h>

// Widening preserves every finite value, and the midpoint to the next one rounds to even.
static void test_narrow_float(Context *context, DType type, int64_t finite_count,
                              double min_positive) {
    DType bits = dtype_get_bit_width(type) == 8 ? DTYPE_U8 : DTYPE_U16;
    int64_t *bit_patterns = NEW_ARRAY(context->arena, int64_t, finite_count),
            gaps = finite_count - 1;
    for (int64_t i = 0; i < finite_count; i++) bit_patterns[i] = i;
    Shape shape = {1, {finite_count}};
    const Tensor *raw = tensor_from_ints(context, bits, shape, bit_patterns);
    const Tensor *all =
        tensor_new_stored(context, nullptr, type, shape,
                          (Storage){tensor_get_raw_bytes(raw), tensor_get_byte_size(raw)});
    double *values = read_all_doubles(context, all);
    OK(values[1] == min_positive && values[gaps] == dtype_get_max(type) &&
           tensor_is_equal(context, all, tensor_from_doubles(context, type, shape, values)),
       "widening preserves every %s value", dtype_get_name(type));

    double *near = NEW_ARRAY(context->arena, double, 3 * gaps);
    double *expected = NEW_ARRAY(context->arena, double, 3 * gaps);
    for (int64_t i = 0; i < 3 * gaps; i++) {
        int64_t code = i / 3, side = i % 3 - 1;
        near[i] = -(values[code] + values[code + 1]) / 2 * (1 + (double)side * 0x1p-40);
        expected[i] = -values[code + (side ? side > 0 : code % 2)];
    }
    OK(has_values(context, tensor_from_doubles(context, type, (Shape){1, {3 * gaps}}, near),
                  expected),
       "%s rounds once, ties to even", dtype_get_name(type));
}

static void test_casts(Context *context) {
    const Tensor *wild = VECTOR(context, DTYPE_F32, -1e30, -2.7, 3.5, INFINITY, NAN);
    const struct {
        DType type;
        double expected[5];
    } cases[] = {
        {DTYPE_S8, {-128, -2, 3, 127, 0}},
        {DTYPE_U2, {0, 0, 3, 3, 0}},
        {DTYPE_S2, {-2, -2, 1, 1, 0}},
        {DTYPE_S4, {-8, -3, 4, 7, 0}},
        {DTYPE_U64, {0, 0, 3, 0x1p64, 0}},
        {DTYPE_S64, {-0x1p63, -2, 3, 0x1p63, 0}},
        {DTYPE_BOOL, {1, 1, 1, 1, 1}},
        {DTYPE_F16, {-INFINITY, -2.69921875, 3.5, INFINITY, NAN}},
        {DTYPE_F8E4M3, {-448, -2.75, 3.5, 448, NAN}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        OK(has_values(context, tensor_cast(context, wild, cases[i].type), cases[i].expected),
           "extreme floats cast to %s", dtype_get_name(cases[i].type));
    OK(has_values(context, tensor_cast(context, VECTOR(context, DTYPE_S32, 200, -1), DTYPE_S8),
                  DOUBLES(-56, -1)),
       "integers wrap");
    OK(dtype_from_name("f8e4m3") == DTYPE_F8E4M3 && string_equal(dtype_get_name((DType)99), "?"),
       "types have names");
}

static void test_arithmetic(Context *context) {
    const double expected[][4] = {
        [BINARY_ADD] = {-5, 3, 5, -4},      [BINARY_SUBTRACT] = {-9, 3, -1, 2},
        [BINARY_MULTIPLY] = {-14, 0, 6, 3}, [BINARY_DIVIDE] = {-3, 0, 0, 0},
        [BINARY_MIN] = {-7, 0, 2, -3},      [BINARY_MAX] = {2, 3, 3, -1},
        [BINARY_POWER] = {49, 1, 8, -1},    [BINARY_LESS] = {1, 0, 1, 0}};
    const DType types[] = {DTYPE_S32, DTYPE_F16, DTYPE_F64};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const Tensor *a = VECTOR(context, types[i], -7, 3, 2, -1);
        const Tensor *b = VECTOR(context, types[i], 2, 0, 3, -3);
        bool right = true;
        for (BinaryOp op = BINARY_ADD; op <= BINARY_LESS; op++)
            if (op != BINARY_DIVIDE || dtype_is_integer(types[i]))
                right &= has_values(context, tensor_apply_binary(context, op, a, b), expected[op]);
        const Tensor *powers =
            tensor_apply_unary(context, UNARY_ABS, VECTOR(context, types[i], -16, 4));
        right &=
            has_values(context, tensor_apply_unary(context, UNARY_SQRT, powers), DOUBLES(4, 2));
        right &=
            has_values(context, tensor_apply_unary(context, UNARY_LOG2, powers), DOUBLES(4, 2));
        OK(right, "arithmetic in %s", dtype_get_name(types[i]));
    }
    OK(has_values(context,
                  tensor_apply_unary(context, UNARY_ROUND, VECTOR(context, DTYPE_F32, 2.5, -3.5)),
                  DOUBLES(2, -4)),
       "rounding ties to even");

    const Tensor *spoilt =
        tensor_from_doubles(context, DTYPE_F32, (Shape){2, {2, 3}}, DOUBLES(1, NAN, 0, 0, 1, -NAN));
    bool spreads = true;
    for (ReduceOp op = REDUCE_MIN; op <= REDUCE_SQUARE_SUM; op++)
        spreads &=
            has_values(context, tensor_reduce(context, op, spoilt, (Grouping){1}),
                       DOUBLES(op != REDUCE_MIN, NAN, NAN)) &&
            has_values(context, tensor_reduce(context, op, spoilt, WHOLE_TENSOR), DOUBLES(NAN));
    OK(spreads, "a NaN propagates to its group");
    const Tensor *empty = tensor_new_filled(context, DTYPE_F32, (Shape){2, {0, 2}}, 1);
    OK(has_values(context, tensor_reduce(context, REDUCE_MIN, empty, (Grouping){1}), DOUBLES(0, 0)),
       "an empty group gives 0");
}

static void test_varints(Context *context) {
    enum { COUNT = 5000 };
    int64_t *values = NEW_ARRAY(context->arena, int64_t, COUNT);
    uint8_t *bytes = NEW_ARRAY(context->arena, uint8_t, 10 * (size_t)COUNT);
    Storage storage = {bytes, 0, ENCODING_VARINTS};
    Random random = {2};
    for (int i = 0; i < COUNT; i++) {
        values[i] =
            (draw_int_below(&random, 100) - 10) * (INT64_C(1) << draw_int_below(&random, 50));
        uint64_t rest = (uint64_t)values[i];
        for (; rest >= 0x80; rest >>= 7) bytes[storage.size++] = (uint8_t)(rest | 0x80);
        bytes[storage.size++] = (uint8_t)rest;
    }
    Shape shape = {2, {50, COUNT / 50}};
    const Tensor *raw = tensor_from_ints(context, DTYPE_S64, shape, values);
    const Tensor *packed = tensor_new_stored(context, "v", DTYPE_S64, shape, storage);
    const int swap[] = {1, 0};
    OK(tensor_is_equal(context, tensor_transpose(context, raw, swap),
                       tensor_transpose(context, packed, swap)),
       "varints are read in any order");
    OK(tensor_compute_fingerprint(context, raw).low ==
           tensor_compute_fingerprint(context, packed).low,
       "a fingerprint ignores encoding and label");
    values[COUNT - 1]++;
    OK(tensor_compute_fingerprint(context, raw).low !=
           tensor_compute_fingerprint(context, tensor_from_ints(context, DTYPE_S64, shape, values))
               .low,
       "a fingerprint depends on the last element");
    OK(!tensor_new_stored(context, "v", DTYPE_S64, (Shape){1, {COUNT - 1}}, storage),
       "too many varints are rejected");
    storage.size--;
    OK(!tensor_new_stored(context, "v", DTYPE_S64, shape, storage), "too few varints are rejected");

    for (size_t lead = 0; lead < 9; lead++) {
        uint8_t run[32] = {};
        memset(run + lead, 0x80, 10);
        Shape few = {1, {(int64_t)lead + 1}};
        Storage eleven = {run, lead + 11, ENCODING_VARINTS},
                ten = {run, lead + 10, ENCODING_VARINTS};
        bool is_rejected = !tensor_new_stored(context, "v", DTYPE_S64, few, eleven);
        run[lead + 9] = 0;
        OK(is_rejected && tensor_new_stored(context, "v", DTYPE_S64, few, ten),
           "a varint has at most ten bytes, wherever it begins");
    }

    const Tensor *nibbles = tensor_new_stored(context, "n", DTYPE_S4, (Shape){1, {3}},
                                              (Storage){"\xf1\x01\x08", 3, ENCODING_VARINTS});
    OK(has_values(context, tensor_slice(context, nibbles, 0, 1, 2, 1), DOUBLES(-1, -8)),
       "a varint holds two 4-bit elements");
    const Tensor *crumbs = tensor_new_stored(context, "c", DTYPE_S2, (Shape){1, {5}},
                                             (Storage){"\xe4\x01\x01", 3, ENCODING_VARINTS});
    OK(has_values(context, tensor_slice(context, crumbs, 0, 2, 3, 1), DOUBLES(-2, -1, 1)),
       "a varint holds four 2-bit elements");
}

static void test_constructors(Context *context) {
    const Tensor *w =
        tensor_new_stored(context, "w", DTYPE_U8, (Shape){2, {2, 3}}, (Storage){"abcdef", 6});
    const Tensor *s =
        tensor_new_stored(context, "s", DTYPE_U8, (Shape){1, {3}}, (Storage){"abc", 3});
    const int swap[] = {1, 0};
    const Tensor *sum = tensor_apply_binary(context, BINARY_ADD, s, w);
    OK(sum == tensor_apply_binary(context, BINARY_ADD, s, w), "tensor expressions are interned");
    OK(string_equal(sum->label, "w"), "the largest operand gives the label");
    OK(tensor_transpose(context, tensor_transpose(context, w, swap), swap) == w &&
           tensor_slice(context, w, 1, 0, 3, 1) == w && tensor_concat(context, &w, 1, 0) == w,
       "an identity operation returns its operand");
    OK(!tensor_reshape(context, w, (Shape){1, {5}}) &&
           !tensor_slice(context, w, 1, 1, 2, INT64_MAX) &&
           !tensor_transpose(context, w, (int[]){1, 1}) &&
           !tensor_broadcast(context, s, (Shape){1, {4}}) &&
           !tensor_concat(context, (const Tensor *[]){w, s}, 2, 0) &&
           !tensor_reduce(context, REDUCE_SUM, w, (Grouping){2}) &&
           !tensor_new_filled(context, DTYPE_U8, (Shape){2, {INT64_MAX, 2}}, 0) &&
           !tensor_cast(context, tensor_new_opaque(context, "o", DTYPE_F32, (Shape){}),
                        DTYPE_F32) &&
           !tensor_pad(context, w, 2, 4, 0) && !tensor_pad(context, w, 0, 0, 0) &&
           !tensor_pack(context, tensor_cast(context, w, DTYPE_U16)) &&
           !tensor_apply_unary(context, UNARY_ABS, nullptr),
       "invalid operands give nullptr");
    OK(tensor_is_filled_with(
           context, tensor_new_filled(context, DTYPE_F16, (Shape){1, {INT64_C(1) << 50}}, 0.1),
           0.1) &&
           !tensor_is_filled_with(context, VECTOR(context, DTYPE_S8, 1, 1), 1.5) &&
           !tensor_is_filled_with(context, w, 'a'),
       "tensor_is_filled_with rounds the value only for float types");
    OK(!tensor_stream(context, "testing", (const Tensor *[]){w, s}, 2, copy_to_buffer, (char[6]){}),
       "a sink can stop the stream");
}

static long count_resident_pages() {
    char line[128] = "", *rest = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && fgets(line, sizeof line, file)) strtol(line, &rest, 10);
    if (file) fclose(file);
    return strtol(rest, nullptr, 10);
}

static void test_mapped_pages_are_dropped(Context *context) {
    enum { SIZE = 160 << 20, PAGE = 4096 };
    FILE *file = tmpfile();
    bool made =
        file && fseek(file, SIZE - 1, SEEK_SET) == 0 && fputc(1, file) == 1 && !fflush(file);
    void *bytes = made ? mmap(nullptr, SIZE, PROT_READ, MAP_PRIVATE, fileno(file), 0) : MAP_FAILED;
    if (OK(bytes != MAP_FAILED, "a large file is mapped")) {
        const Tensor *tensor = tensor_new_stored(context, "w", DTYPE_F32, (Shape){1, {SIZE / 4}},
                                                 (Storage){bytes, SIZE, ENCODING_RAW, true});
        long before = count_resident_pages();
        double top =
            tensor_read_first(context, tensor_reduce(context, REDUCE_MAX, tensor, WHOLE_TENSOR));
        OK(top > 0 && before > 0 && count_resident_pages() - before < SIZE / PAGE / 3,
           "few pages stay resident after the whole file is read");
        munmap(bytes, SIZE);
    }
    if (file) fclose(file);
}

void run_tests(Context *context) {
    test_narrow_float(context, DTYPE_F16, 0x7c00, 0x1p-24);
    test_narrow_float(context, DTYPE_BF16, 0x7f80, 0x1p-133);
    test_narrow_float(context, DTYPE_F8E4M3, 0x7f, 0x1p-9);
    test_casts(context);
    test_arithmetic(context);
    test_varints(context);
    test_constructors(context);
    test_mapped_pages_are_dropped(context);
}
