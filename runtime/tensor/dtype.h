// Element types. Each numeric format is one row of the table in dtype.c.
#pragma once

#include <stdint.h>

// The values match ONNX TensorProto.DataType. Tensors of a type without a name are opaque.
typedef enum DType {
    DTYPE_UNKNOWN = 0,
    DTYPE_F32 = 1,
    DTYPE_U8 = 2,
    DTYPE_S8 = 3,
    DTYPE_U16 = 4,
    DTYPE_S16 = 5,
    DTYPE_S32 = 6,
    DTYPE_S64 = 7,
    DTYPE_STRING = 8,
    DTYPE_BOOL = 9,
    DTYPE_F16 = 10,
    DTYPE_F64 = 11,
    DTYPE_U32 = 12,
    DTYPE_U64 = 13,
    DTYPE_BF16 = 16,
    DTYPE_F8E4M3 = 17,
    DTYPE_F8E4M3FNUZ = 18,
    DTYPE_F8E5M2 = 19,
    DTYPE_F8E5M2FNUZ = 20,
    DTYPE_U4 = 21,
    DTYPE_S4 = 22,
    DTYPE_F4E2M1 = 23,
    DTYPE_F8E8M0 = 24,
    DTYPE_U2 = 25,
    DTYPE_S2 = 26,
} DType;

// "f32", "u8", "s64", "bool", "f8e4m3"...; "?" for a type that is unknown or not listed.
const char *dtype_get_name(DType type);
DType dtype_from_name(const char *name); // DTYPE_UNKNOWN if `name` is invalid

int dtype_get_bit_width(DType type); // 0 for strings and opaque types
bool dtype_is_float(DType type);     // f16, bf16, f32 and f64, but no minifloat
bool dtype_is_integer(DType type);   // excludes bool
bool dtype_is_signed(DType type);
// The minimum and maximum finite values of `type`.
double dtype_get_min(DType type);
double dtype_get_max(DType type);

// Whether scales and zero points can be computed for `type`: a minifloat, or an integer of at most
// 16 bits.
bool dtype_is_quantized(DType type);
// The unsigned integer type that holds the bits of an opaque float format; otherwise `type`.
DType dtype_get_storage_type(DType type);

// A float format of at most 8 bits: a sign bit, then the exponent, then the mantissa. Conversion to
// it saturates, and every encoding above that of its maximum is NaN.
typedef struct MinifloatLayout {
    int mantissa_bits, exponent_bias;
} MinifloatLayout;

bool dtype_is_minifloat(DType type);
MinifloatLayout dtype_get_minifloat_layout(DType type);
