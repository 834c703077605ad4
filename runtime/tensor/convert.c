#include "runtime/tensor/convert.h"

#include "runtime/tensor/kernel.h"

#include <math.h>

// Narrow floats ----------------------------------------------------------------------------------

enum { FLOAT_MANTISSA = 23, FLOAT_BIAS = 127, FLOAT_INFINITY = 0x7f800000 };

INLINE float make_power_of_two(int exponent) {
    return bitcast_to_float((uint32_t)(exponent + FLOAT_BIAS) << FLOAT_MANTISSA);
}

// Decodes a finite, positive `encoding` of a format with `mantissa` bits and exponent `bias`.
INLINE float decode_magnitude(uint32_t encoding, int mantissa, int bias) {
    float subnormal = (float)(int32_t)encoding * make_power_of_two(1 - bias - mantissa);
    uint32_t normal = (encoding + ((FLOAT_BIAS - bias) << mantissa)) << (FLOAT_MANTISSA - mantissa);
    return encoding >> mantissa ? bitcast_to_float(normal) : subnormal;
}

INLINE uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

// Returns the nearest encoding of |value| in such a format, with an unbounded exponent.
INLINE uint32_t encode_magnitude(float value, int mantissa, int bias) {
    float magnitude = fabsf(value);
    float rounding_bias =
        make_power_of_two(1 - bias - mantissa + FLOAT_MANTISSA); // 1 ULP is encoding 1
    uint32_t subnormal =
        bitcast_to_uint32(magnitude + rounding_bias) - bitcast_to_uint32(rounding_bias);
    uint32_t normal =
        shift_to_nearest_even(bitcast_to_uint32(magnitude), FLOAT_MANTISSA - mantissa) -
        ((FLOAT_BIAS - bias) << mantissa);
    return magnitude < make_power_of_two(1 - bias) ? subnormal : normal;
}

INLINE float decode_f16(uint32_t encoding) {
    uint32_t rest = encoding & 0x7fff, finite = bitcast_to_uint32(decode_magnitude(rest, 10, 15));
    return bitcast_to_float((encoding >> 15 << 31) |
                            (rest < 0x7c00 ? finite : FLOAT_INFINITY | rest << 13));
}

INLINE uint16_t encode_f16(float value) {
    uint32_t encoding = encode_magnitude(value, 10, 15);
    encoding = encoding < 0x7c00 ? encoding : 0x7c00;
    return (uint16_t)((bitcast_to_uint32(value) >> 31 << 15) |
                      (value != value ? 0x7e00 : encoding));
}

// The constants of a minifloat format that its conversions use.
typedef struct MinifloatCodec {
    int mantissa, bias, sign_shift;
    uint32_t max_encoding, magnitude_mask;
} MinifloatCodec;

static MinifloatCodec make_minifloat_codec(DType type) {
    MinifloatLayout layout = dtype_get_minifloat_layout(type);
    int sign_shift = dtype_get_bit_width(type) - 1;
    return (MinifloatCodec){.mantissa = layout.mantissa_bits,
                            .bias = layout.exponent_bias,
                            .sign_shift = sign_shift,
                            .max_encoding =
                                encode_magnitude((float)dtype_get_max(type), layout.mantissa_bits,
                                                 layout.exponent_bias),
                            .magnitude_mask = (1U << sign_shift) - 1};
}

INLINE float decode_minifloat(MinifloatCodec codec, uint32_t encoding) {
    uint32_t rest = encoding & codec.magnitude_mask;
    float magnitude =
        rest > codec.max_encoding ? NAN : decode_magnitude(rest, codec.mantissa, codec.bias);
    return bitcast_to_float((encoding >> codec.sign_shift << 31) | bitcast_to_uint32(magnitude));
}

INLINE uint8_t encode_minifloat(MinifloatCodec codec, float value) {
    uint32_t encoding = encode_magnitude(value, codec.mantissa, codec.bias);
    encoding = encoding < codec.max_encoding ? encoding : codec.max_encoding;
    return (uint8_t)(value != value
                         ? codec.magnitude_mask
                         : (bitcast_to_uint32(value) >> 31 << codec.sign_shift) | encoding);
}

INLINE uint16_t encode_bf16(float value) {
    return (uint16_t)(value != value ? 0x7fc0
                                     : shift_to_nearest_even(bitcast_to_uint32(value), 16));
}

// Sets the last bit of an inexact result, which avoids double rounding when it is narrowed again.
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value)) return nearest;
    return bitcast_to_float((bitcast_to_uint32(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

// Arrays -----------------------------------------------------------------------------------------

// Sets each element of `out` to `expression`, in which `x` is the corresponding element of `in`.
#define MAP(To, From, expression)                                                                  \
    for (int64_t i = 0; i < count; i++) {                                                          \
        From x = ((const From *)in)[i];                                                            \
        ((To *)out)[i] = (To)(expression);                                                         \
    }

#define CASES_FROM_INTEGERS(To)                                                                    \
    case DTYPE_BOOL: MAP(To, uint8_t, x != 0) break;                                               \
    case DTYPE_U2:                                                                                 \
    case DTYPE_U4:                                                                                 \
    case DTYPE_U8: MAP(To, uint8_t, x) break;                                                      \
    case DTYPE_S2:                                                                                 \
    case DTYPE_S4:                                                                                 \
    case DTYPE_S8: MAP(To, int8_t, x) break;                                                       \
    case DTYPE_U16: MAP(To, uint16_t, x) break;                                                    \
    case DTYPE_S16: MAP(To, int16_t, x) break;                                                     \
    case DTYPE_U32: MAP(To, uint32_t, x) break;                                                    \
    case DTYPE_S32: MAP(To, int32_t, x) break;                                                     \
    case DTYPE_U64: MAP(To, uint64_t, x) break;                                                    \
    case DTYPE_S64: MAP(To, int64_t, x) break

#define CONVERSION(name)                                                                           \
    KERNEL(name, (DType type, void *restrict out, const void *restrict in, int64_t count),         \
           (type, out, in, count))

// Returns the integer in [`lowest`, `lowest` + 2^`bits`) with the same low bits as `value`.
INLINE int8_t wrap_integer(uint64_t value, int bits, int lowest) {
    return (int8_t)((int)((value - lowest) & ((1U << bits) - 1)) + lowest);
}

static bool is_narrow_float(DType type) {
    return type == DTYPE_F16 || type == DTYPE_BF16 || dtype_is_minifloat(type);
}

static bool is_integral(DType type) {
    return dtype_is_integer(type) || type == DTYPE_BOOL;
}

CONVERSION(convert_any_to_f32) {
    switch (type) {
        CASES_FROM_INTEGERS(float);
    case DTYPE_F16: MAP(float, uint16_t, decode_f16(x)) break;
    case DTYPE_BF16: MAP(float, uint16_t, bitcast_to_float((uint32_t)x << 16)) break;
    case DTYPE_F64: MAP(float, double, x) break;
    default:
        MinifloatCodec codec = make_minifloat_codec(type);
        MAP(float, uint8_t, decode_minifloat(codec, x))
    }
}

CONVERSION(convert_f32_to_narrow) {
    switch (type) {
    case DTYPE_F16: MAP(uint16_t, float, encode_f16(x)) break;
    case DTYPE_BF16: MAP(uint16_t, float, encode_bf16(x)) break;
    default:
        MinifloatCodec codec = make_minifloat_codec(type);
        MAP(uint8_t, float, encode_minifloat(codec, x))
    }
}

CONVERSION(convert_wide_to_f64) {
    switch (type) {
        CASES_FROM_INTEGERS(double);
    default: MAP(double, float, x)
    }
}

CONVERSION(convert_integral_to_s64) {
    switch (type) {
        CASES_FROM_INTEGERS(int64_t);
    default: break;
    }
}

CONVERSION(convert_s64_to_integral) {
    switch (type) {
    case DTYPE_BOOL: MAP(uint8_t, uint64_t, x != 0) break;
    case DTYPE_U2: MAP(int8_t, uint64_t, wrap_integer(x, 2, 0)) break;
    case DTYPE_S2: MAP(int8_t, uint64_t, wrap_integer(x, 2, -2)) break;
    case DTYPE_U4: MAP(int8_t, uint64_t, wrap_integer(x, 4, 0)) break;
    case DTYPE_S4: MAP(int8_t, uint64_t, wrap_integer(x, 4, -8)) break;
    case DTYPE_U8:
    case DTYPE_S8: MAP(uint8_t, uint64_t, x) break;
    case DTYPE_U16:
    case DTYPE_S16: MAP(uint16_t, uint64_t, x) break;
    case DTYPE_U32:
    case DTYPE_S32: MAP(uint32_t, uint64_t, x) break;
    default: MAP(uint64_t, uint64_t, x)
    }
}

static uint64_t saturate_to_integer(double value, double lowest, double highest) {
    if (isnan(value)) return 0;
    if (value <= lowest) return (uint64_t)(int64_t)lowest;
    if (value >= highest)
        return highest == 0x1p64 ? UINT64_MAX : highest == 0x1p63 ? INT64_MAX : (uint64_t)highest;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

// Converts to the range of `type`, stored as s64. Truncates toward zero, except that ONNX rounds to
// nearest for sub-byte types.
static void convert_f64_to_s64(DType type, void *out, const void *in, int64_t count) {
    double lowest = dtype_get_min(type), highest = dtype_get_max(type);
    bool rounds = dtype_get_bit_width(type) < 8;
    MAP(uint64_t, double,
        type == DTYPE_BOOL ? x != 0 : saturate_to_integer(rounds ? rint(x) : x, lowest, highest))
}

static void convert_f64_to_odd_f32(void *out, const void *in, int64_t count) {
    MAP(float, double, round_to_odd(x))
}

enum { BATCH_SIZE = 256 };

// Converts at most BATCH_SIZE elements through an intermediate type.
static void convert_indirectly(DType to, void *out, DType from, const void *in, int64_t count) {
    float floats[BATCH_SIZE];
    double doubles[BATCH_SIZE];
    int64_t integers[BATCH_SIZE] = {};
    if (is_narrow_float(from)) {
        convert_any_to_f32(from, floats, in, count);
        convert_elements(to, out, DTYPE_F32, floats, count);
    } else if (is_integral(from) && is_integral(to)) {
        convert_integral_to_s64(from, integers, in, count);
        convert_s64_to_integral(to, out, integers, count);
    } else if (is_integral(to)) {
        convert_elements(DTYPE_F64, doubles, from, in, count);
        convert_f64_to_s64(to, integers, doubles, count);
        convert_s64_to_integral(to, out, integers, count);
    } else {
        convert_elements(DTYPE_F64, doubles, from, in, count);
        convert_f64_to_odd_f32(floats, doubles, count);
        convert_f32_to_narrow(to, out, floats, count);
    }
}

void convert_elements(DType to, void *out, DType from, const void *in, int64_t count) {
    if (count == 0) return;
    if (to == from) {
        memcpy(out, in, count * get_element_size(to));
    } else if (to == DTYPE_F32) {
        convert_any_to_f32(from, out, in, count);
    } else if (to == DTYPE_F64 && !is_narrow_float(from)) {
        convert_wide_to_f64(from, out, in, count);
    } else if (from == DTYPE_F32 && is_narrow_float(to)) {
        convert_f32_to_narrow(to, out, in, count);
    } else {
        for (int64_t i = 0; i < count; i += BATCH_SIZE)
            convert_indirectly(to, (char *)out + i * get_element_size(to), from,
                               (const char *)in + i * get_element_size(from),
                               min_int64(BATCH_SIZE, count - i));
    }
}

// Raw data ---------------------------------------------------------------------------------------

INLINE uint8_t pack_byte(const uint8_t *elements, int64_t count, int bits) {
    uint8_t byte = 0;
    for (int i = 0; i < count; i++)
        byte |= (uint8_t)((elements[i] & ((1 << bits) - 1)) << i * bits);
    return byte;
}

KERNEL(pack_bytes, (int bits, uint8_t *restrict out, const uint8_t *restrict in, int64_t size),
       (bits, out, in, size)) {
    if (bits == 2)
        for (int64_t i = 0; i < size; i++) out[i] = pack_byte(in + 4 * i, 4, 2);
    else
        for (int64_t i = 0; i < size; i++) out[i] = pack_byte(in + 2 * i, 2, 4);
}

void pack_elements(int bits, void *raw, const void *elements, int64_t count) {
    int64_t full_byte_count = count * bits / 8, rest = count % (8 / bits);
    pack_bytes(bits, raw, elements, full_byte_count);
    if (rest)
        ((uint8_t *)raw)[full_byte_count] =
            pack_byte((const uint8_t *)elements + count - rest, rest, bits);
}

void pack_in_place(DType type, void *elements, int64_t count) {
    int bits = dtype_get_bit_width(type);
    if (bits >= 8) return;
    uint8_t *bytes = elements, packed[BATCH_SIZE];
    for (int64_t done = 0, batch; done < count; done += batch) {
        batch = min_int64(2 * BATCH_SIZE, count - done);
        pack_elements(bits, packed, bytes + done, batch);
        memcpy(bytes + done * bits / 8, packed, divide_round_up(batch * bits, 8));
    }
}

void unpack_elements(DType type, void *out, const void *raw, int64_t first, int64_t count) {
    const uint8_t *bytes = raw;
    int bits = dtype_get_bit_width(type),
        lowest = dtype_is_integer(type) ? (int)dtype_get_min(type) : 0;
    for (int64_t i = 0, bit = first * bits; i < count; i++, bit += bits)
        ((int8_t *)out)[i] = wrap_integer(bytes[bit >> 3] >> (bit & 7), bits, lowest);
}
