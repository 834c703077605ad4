#include "runtime/tensor/dtype.h"

#include "runtime/support/text.h"

#include <float.h>

typedef enum DTypeCategory {
    CATEGORY_OTHER,
    CATEGORY_FLOAT,
    CATEGORY_MINIFLOAT,
    CATEGORY_INTEGER
} DTypeCategory;

typedef struct NumericFormat {
    const char *name;
    int bits;
    DTypeCategory category;
    double min, max;
    MinifloatLayout minifloat;
    DType storage_type; // integer type that holds the bits of an opaque format
} NumericFormat;

static const NumericFormat FORMATS[] = {
    [DTYPE_F16] = {"f16", 16, CATEGORY_FLOAT, -65504, 65504},
    [DTYPE_BF16] = {"bf16", 16, CATEGORY_FLOAT, -0x1.fep127, 0x1.fep127},
    [DTYPE_F32] = {"f32", 32, CATEGORY_FLOAT, -FLT_MAX, FLT_MAX},
    [DTYPE_F64] = {"f64", 64, CATEGORY_FLOAT, -DBL_MAX, DBL_MAX},
    [DTYPE_U2] = {"u2", 2, CATEGORY_INTEGER, 0, 3},
    [DTYPE_S2] = {"s2", 2, CATEGORY_INTEGER, -2, 1},
    [DTYPE_U4] = {"u4", 4, CATEGORY_INTEGER, 0, 15},
    [DTYPE_S4] = {"s4", 4, CATEGORY_INTEGER, -8, 7},
    [DTYPE_U8] = {"u8", 8, CATEGORY_INTEGER, 0, UINT8_MAX},
    [DTYPE_S8] = {"s8", 8, CATEGORY_INTEGER, INT8_MIN, INT8_MAX},
    [DTYPE_U16] = {"u16", 16, CATEGORY_INTEGER, 0, UINT16_MAX},
    [DTYPE_S16] = {"s16", 16, CATEGORY_INTEGER, INT16_MIN, INT16_MAX},
    [DTYPE_U32] = {"u32", 32, CATEGORY_INTEGER, 0, UINT32_MAX},
    [DTYPE_S32] = {"s32", 32, CATEGORY_INTEGER, INT32_MIN, INT32_MAX},
    [DTYPE_U64] = {"u64", 64, CATEGORY_INTEGER, 0, (double)UINT64_MAX},
    [DTYPE_S64] = {"s64", 64, CATEGORY_INTEGER, (double)INT64_MIN, (double)INT64_MAX},
    [DTYPE_F8E4M3] = {"f8e4m3", 8, CATEGORY_MINIFLOAT, -448, 448,
                      .minifloat = {.mantissa_bits = 3, .exponent_bias = 7}},
    [DTYPE_BOOL] = {"bool", 8, CATEGORY_OTHER, 0, 1},
    [DTYPE_STRING] = {"string"},
    [DTYPE_F8E4M3FNUZ] = {.storage_type = DTYPE_U8},
    [DTYPE_F8E5M2] = {.storage_type = DTYPE_U8},
    [DTYPE_F8E5M2FNUZ] = {.storage_type = DTYPE_U8},
    [DTYPE_F8E8M0] = {.storage_type = DTYPE_U8},
    [DTYPE_F4E2M1] = {.storage_type = DTYPE_U4},
};

static const NumericFormat *get_format(DType type) {
    return &FORMATS[(size_t)type < COUNT_OF(FORMATS) ? type : DTYPE_UNKNOWN];
}

const char *dtype_get_name(DType type) {
    return get_format(type)->name ? get_format(type)->name : "?";
}

DType dtype_from_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (FORMATS[i].name && string_equal(FORMATS[i].name, name)) return (DType)i;
    return DTYPE_UNKNOWN;
}

int dtype_get_bit_width(DType type) {
    return get_format(type)->bits;
}

bool dtype_is_float(DType type) {
    return get_format(type)->category == CATEGORY_FLOAT;
}

bool dtype_is_integer(DType type) {
    return get_format(type)->category == CATEGORY_INTEGER;
}

bool dtype_is_signed(DType type) {
    return get_format(type)->min < 0;
}

double dtype_get_min(DType type) {
    return get_format(type)->min;
}

double dtype_get_max(DType type) {
    return get_format(type)->max;
}

bool dtype_is_quantized(DType type) {
    return dtype_is_minifloat(type) || (dtype_is_integer(type) && dtype_get_bit_width(type) <= 16);
}

DType dtype_get_storage_type(DType type) {
    if (!get_format(type)->storage_type) return type;
    return get_format(type)->storage_type;
}

bool dtype_is_minifloat(DType type) {
    return get_format(type)->category == CATEGORY_MINIFLOAT;
}

MinifloatLayout dtype_get_minifloat_layout(DType type) {
    return get_format(type)->minifloat;
}
