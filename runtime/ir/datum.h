// The dynamically typed value of an attribute, option or rule variable. A zeroed datum is `none`.
#pragma once

#include "runtime/tensor/tensor.h"

typedef enum DatumKind {
    DATUM_NONE, // an absent input or attribute, or an unknown: see Datum.unknown
    DATUM_BOOL,
    DATUM_INT,
    DATUM_FLOAT,
    DATUM_STRING,
    DATUM_TYPE, // an element type, perhaps with a rank and sizes
    DATUM_LIST,
    DATUM_TENSOR,     // a constant that is not in the graph
    DATUM_VALUE,      // a value in the graph, constant or not
    DATUM_ATTRIBUTES, // the attributes that `...` matched between braces
    DATUM_QUANT_SPEC, // the quantization spec that an annotation builtin returns
} DatumKind;

enum { UNKNOWN_RANK = -1 };

// What is not known until the model runs. From FIRST_SYMBOL on, it identifies a symbolic integer.
enum {
    UNKNOWN_ELEMENT_TYPE = 1,
    UNKNOWN_SHAPE,
    UNKNOWN_SIZE,
    UNKNOWN_CONTENTS,
    UNKNOWN_NUMBER,     // a constant that does not have exactly one element
    UNKNOWN_COMPARISON, // of an unknown; neither it nor its negation is true
    FIRST_SYMBOL,
};

typedef struct Datum Datum;

typedef struct Type {
    DType element;
    int rank;
    const Datum *sizes; // one for each axis, from shape inference; or nullptr
} Type;
#define UNKNOWN_TYPE ((Type){.element = DTYPE_UNKNOWN, .rank = UNKNOWN_RANK})

typedef struct DatumList {
    Datum *items;
    size_t count;
} DatumList;

struct Datum {
    DatumKind kind;
    uint32_t unknown; // of a DATUM_NONE: 0 if it is absent
    union {
        struct {
            bool boolean;
            const char *reason; // why it is false, or nullptr
        };
        int64_t integer;
        double real;
        const char *string;
        Type type;
        DatumList list;
        const Tensor *tensor;
        struct Value *value;
        const struct Attributes *attributes;
        const struct QuantSpec *request;
    };
};

#define NONE ((Datum){DATUM_NONE})

static inline Datum datum_unknown(uint32_t unknown) {
    return (Datum){DATUM_NONE, .unknown = unknown};
}
static inline Datum datum_type(Type type) {
    return (Datum){DATUM_TYPE, .type = type};
}
static inline Datum datum_bool(bool boolean) {
    return (Datum){DATUM_BOOL, .boolean = boolean};
}
static inline Datum datum_false_with_reason(const char *reason) {
    return (Datum){DATUM_BOOL, .boolean = false, .reason = reason};
}
static inline Datum datum_int(int64_t integer) {
    return (Datum){DATUM_INT, .integer = integer};
}
static inline Datum datum_float(double real) {
    return (Datum){DATUM_FLOAT, .real = real};
}
static inline Datum datum_string(const char *string) {
    return (Datum){DATUM_STRING, .string = string};
}
static inline Datum datum_dtype(DType element) {
    return element ? (Datum){DATUM_TYPE, .type = {.element = element, .rank = UNKNOWN_RANK}} : NONE;
}
static inline Datum datum_tensor(const Tensor *tensor) {
    return tensor ? (Datum){DATUM_TENSOR, .tensor = tensor} : NONE;
}
static inline Datum datum_value(struct Value *value) {
    return value ? (Datum){DATUM_VALUE, .value = value} : NONE;
}
// Returns a list of `count` items, each initialized to `none`.
static inline Datum datum_list(Arena *arena, size_t count) {
    return (Datum){DATUM_LIST, .list = {.items = NEW_ARRAY(arena, Datum, count), .count = count}};
}

static inline bool is_absent(Datum datum) {
    return datum.kind == DATUM_NONE && !datum.unknown;
}
// Every datum except `none` and `false` is true.
bool datum_is_true(Datum datum);
bool datum_is_number(Datum datum);
double datum_get_number(Datum datum);
// Returns the tensor of a DATUM_TENSOR or of a constant DATUM_VALUE. Returns nullptr for an opaque
// tensor or any other datum.
const Tensor *datum_get_constant(Datum datum);
Type datum_get_type(Datum datum);

// Numbers compare by value, as do constants; a constant equals the number or list that it holds.
// Two unknowns are equal only if they are the same symbolic integer. Each equals an absent `none`.
bool datum_equal(Context *context, Datum a, Datum b);

// Returns a phrase for messages, such as "a list" or "an integer".
const char *datum_get_kind_name(DatumKind kind);
// Returns a phrase for messages, such as "a size that is not known until run time".
const char *datum_describe_unknown(Datum datum);
// Formats `datum` in the syntax of the rule language.
const char *datum_format(Context *context, Datum datum);
