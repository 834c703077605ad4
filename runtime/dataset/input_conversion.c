#include "runtime/dataset/input_conversion.h"

#include <math.h>

static bool is_float_or_float8(DType type) {
    return dtype_is_float(type) || dtype_is_minifloat(type);
}

// Whether the array holds the bit patterns of a type that NumPy lacks.
static bool has_bit_patterns(DType array_type, DType input_type) {
    if (input_type == DTYPE_BF16) return array_type == DTYPE_U16;
    int bits = dtype_get_bit_width(dtype_get_storage_type(input_type));
    bool is_missing_in_numpy =
        dtype_is_minifloat(input_type) || (bits && !array_type_is_numeric(input_type));
    return is_missing_in_numpy && (array_type == DTYPE_UNKNOWN || array_type == DTYPE_U8);
}

// Returns advice on fixing the array, or nullptr if `array_type` converts to `input_type`.
static const char *find_type_mismatch(DType array_type, DType input_type) {
    if (array_type == input_type || has_bit_patterns(array_type, input_type)) return nullptr;
    if (input_type == DTYPE_STRING) return "Save strings with array.astype(str)";
    if (array_type == DTYPE_STRING) return "Encode or tokenize the text, and save the numbers";
    if (array_type == DTYPE_UNKNOWN)
        return "The file does not record which 1-byte type of ml_dtypes it holds; save "
               "array.astype(np.float32)";
    if (!array_type_is_numeric(input_type)) return "Save the array in that type, with ml_dtypes";
    if (!array_type_is_numeric(array_type)) return "Save the array in the type of the input";
    if (array_type == DTYPE_U8 && dtype_is_float(input_type))
        return "If these are pixels, save them as floats, normalized as the model expects";
    return nullptr;
}

bool input_check_type(Context *context, Arena *arena, const Input *input, const char *location,
                      DType type, Shape shape) {
    const char *advice = find_type_mismatch(type, input->type);
    return !advice ||
           fail(context, "%s: expected %s, found %s. %s", location, format_input(arena, input),
                format_tensor_type(arena, type, shape), advice);
}

// Stores `value` at `index`. False if the array's type cannot represent it; rounding is allowed
// only from a float (`is_float`) to a float.
static bool store_element(Array *array, size_t index, long double value, bool is_float) {
    if (dtype_is_minifloat(array->type)) {
        if (fabsl(value) > dtype_get_max(array->type)) return false; // the conversion saturates
    } else if (!dtype_is_float(array->type)) {
        int bits = array->type == DTYPE_BOOL ? 1 : dtype_get_bit_width(array->type);
        bool is_signed = array->type != DTYPE_BOOL && dtype_is_signed(array->type);
        long double end = ldexpl(1, bits - is_signed);
        if (!(value >= (is_signed ? -end : 0) && value < end)) return false;
    }
    array_set(array, index, value);
    long double stored = array_get(array, index);
    if (is_float && is_float_or_float8(array->type)) return isfinite(stored) || !isfinite(value);
    return stored == value;
}

// Packs elements of under 8 bits, lowest bits first. False if a byte has more bits set than fit.
static bool copy_bit_patterns(const Array *array, Array *converted) {
    size_t bits = (size_t)dtype_get_bit_width(dtype_get_storage_type(converted->type));
    if (bits >= 8) {
        converted->data = array->data;
        return true;
    }
    const uint8_t *elements = array->data;
    for (size_t i = 0, count = array_count(array); i < count; i++) {
        if (elements[i] >> bits) return false;
        ((uint8_t *)converted->data)[i * bits / 8] |= (uint8_t)(elements[i] << (i * bits % 8));
    }
    return true;
}

bool input_convert(Context *context, Arena *arena, const Input *input, const char *location,
                   Array *array) {
    array->name = input->name;
    if (array->type == input->type) return true;
    if (!input_check_type(context, arena, input, location, array->type, array->shape)) return false;

    const char *actual_type = format_tensor_type(arena, array->type, array->shape);
    Array original = *array;
    *array = array_new(arena, input->name, input->type, original.shape);
    if (has_bit_patterns(original.type, input->type))
        return copy_bit_patterns(&original, array) ||
               fail(context, "%s: expected %s, found %s with values that exceed its bit width",
                    location, format_input(arena, input), actual_type);
    for (size_t i = 0, count = array_count(array); i < count; i++) {
        long double value = array_get(&original, i);
        if (!store_element(array, i, value, is_float_or_float8(original.type)))
            return fail(
                context,
                "%s: expected %s, found %s with the value %.12Lg, which %s cannot represent",
                location, format_input(arena, input), actual_type, value,
                dtype_get_name(input->type));
    }
    return true;
}

static bool convert_map(Context *context, Arena *arena, const Input *input, const char *location,
                        Array *array) {
    Array *keys = &array_get_items(array)[0], *values = &array_get_items(array)[1];
    Input key_input = input_get_column(input, input->key_type),
          value_input = input_get_column(input, input->type);
    return input_convert_value(context, arena, &key_input, location, keys) &&
           input_convert_value(context, arena, &value_input, location, values) &&
           (array_count(keys) == array_count(values) ||
            fail(context, "%s: the map for %s has %zu keys but %zu values", location,
                 format_input(arena, input), array_count(keys), array_count(values)));
}

bool input_convert_value(Context *context, Arena *arena, const Input *input, const char *location,
                         Array *array) {
    static const char *const container_names[] = {[CONTAINER_SEQUENCE] = "a sequence",
                                                  [CONTAINER_MAP] = "a map"};
    if (array->container != input->container ||
        (!array->container && !input_accepts_shape(input, array->shape)))
        return fail(context, "%s: expected %s, found %s", location, format_input(arena, input),
                    array->container ? container_names[array->container]
                                     : format_tensor_type(arena, array->type, array->shape));
    if (!array->container) return input_convert(context, arena, input, location, array);

    array->name = input->name;
    array->type = input->type;
    if (array->container == CONTAINER_MAP)
        return convert_map(context, arena, input, location, array);
    // ONNX Runtime does not check a sequence's tensors against their declared shape.
    Input item_input = input_get_item(input);
    item_input.shape.rank = UNKNOWN_RANK;
    for (size_t i = 0; i < array_count(array); i++)
        if (!input_convert_value(context, arena, &item_input, location, &array_get_items(array)[i]))
            return false;
    return true;
}
