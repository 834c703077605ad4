// The built-in functions, which both rules and Lua hooks can call.
#pragma once

#include "runtime/engine/evaluate.h"

// The kind that an argument is converted to. An argument known only at run time becomes unknown.
typedef enum ParameterKind {
    PARAM_ANY,
    PARAM_INT,
    PARAM_NUMBER,
    PARAM_STRING,
    PARAM_TYPE, // a type, a type name, or a datum that has a type
    PARAM_LIST, // or the elements of a small constant
    PARAM_INTS,
    PARAM_CONSTANT, // a DATUM_TENSOR
    PARAM_VALUE,
    PARAM_REST, // a list of all further arguments
} ParameterKind;

// If the argument for a required parameter is none, the result of the call is none. If any argument
// is unknown, so is the result, unless the builtin `accepts_unknown`.
typedef struct BuiltinParameter {
    const char *name;
    ParameterKind kind;
    bool optional;
} BuiltinParameter;

enum { MAX_BUILTIN_PARAMETERS = 15, OPTIONAL = true };

typedef struct BuiltinCall {
    EvalContext *eval;
    Context *context;
    const Datum *arguments;
    int variant;
} BuiltinCall;

typedef struct Builtin {
    const char *name; // nullptr ends a table
    Datum (*run)(BuiltinCall call);
    BuiltinParameter parameters[MAX_BUILTIN_PARAMETERS];
    int variant;        // distinguishes the builtins that share `run`
    bool is_annotation; // maps over a list of values, and is subject to pins
    bool accepts_unknown;
} Builtin;

extern const Builtin number_builtins[], shape_builtins[], graph_builtins[], subgraph_builtins[],
    host_builtins[], tensor_builtins[], annotation_builtins[];

// Returns the builtin after `previous`, or the first if `previous` is nullptr; nullptr after the
// last.
const Builtin *builtin_next(const Builtin *previous);
size_t builtin_parameter_count(const Builtin *builtin);

// `arguments` holds one datum per parameter, and is converted in place.
Datum builtin_call(EvalContext *eval, const Builtin *builtin,
                   Datum arguments[MAX_BUILTIN_PARAMETERS]);
Datum builtin_call_named(EvalContext *eval, const char *name, DatumList actuals);

// Conversions. Each raises a rule error for a datum of the wrong kind.

Datum coerce_datum(EvalContext *eval, ParameterKind kind, Datum datum);
Datum convert_to_list(EvalContext *eval, Datum datum);
// Numbers and nested lists get the type `element`, or s64 or f32 if that is DTYPE_UNKNOWN. Returns
// nullptr for none.
const Tensor *convert_to_tensor(EvalContext *eval, Datum datum, DType element);
const char *convert_to_text(EvalContext *eval, Datum datum);
// Converts a PARAM_INTS argument. Returns false, without an error, if it has over MAX_RANK items.
bool convert_to_shape(Datum ints, Shape *shape);
// Wraps `tensor` in a datum. If it is nullptr (incompatible operands), records a match failure.
Datum make_tensor_result(EvalContext *eval, const Tensor *tensor);
// `axis` may be negative, and `axis` and the block size `block` may be none. Records a match
// failure if either is out of range.
Grouping convert_to_grouping(EvalContext *eval, const Tensor *tensor, Datum axis, Datum block);
