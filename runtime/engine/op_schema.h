// Operator schemas from `op` declarations: attribute defaults, type inference and constant folding.
#pragma once

#include "runtime/engine/evaluate.h"

// The attributes that `...` matches between braces. A datum points to the `attributes` member.
typedef struct RestAttributes {
    Attributes attributes;
    const Declaration *declaration;
} RestAttributes;

// Returns the value of attribute `declared` as exposed to rules, or its default if `node` omits it.
Datum get_attribute_value(Arena *arena, const Node *node, const Parameter *declared);
// Whether `attribute` equals its default in `declaration`.
bool attribute_is_default(Context *context, const Declaration *declaration,
                          const Attribute *attribute);

Datum get_subgraph_outputs(Arena *arena, const Graph *body);
// These return a list of the inputs or outputs of `node`, starting at slot `first`.
Datum get_input_list(Arena *arena, const Node *node, size_t first);
Datum get_output_list(Arena *arena, const Node *node, size_t first);
// Returns the items of `datum` if it is a list (multiple outputs), or else a list of `datum` alone.
DatumList convert_to_outputs(Arena *arena, Datum datum);

// Returns the declared input or output that `slot` belongs to, or nullptr.
const Parameter *find_slot_parameter(ParameterList parameters, size_t slot);

// Binds the variables that a declaration's expressions read.
void declaration_bind(Arena *arena, const Declaration *declaration, const Node *node, Frame frame);

// The types that a declaration gives its inputs or its outputs. The expression of a variadic
// parameter gives one type for all of its values, or a list of types.
typedef struct DeclaredTypes {
    ParameterList parameters;
    // Set by declared_types_evaluate
    const Parameter *parameter;
    Datum result; // of the expression of `parameter`
    Type type;
    const char *violation;
} DeclaredTypes;

void declared_types_evaluate(DeclaredTypes *types, EvalContext *eval, Frame frame, size_t slot);
// A tensor stands for its element type and rank; only `shaped` and `same_type` give sizes.
Type convert_declared_type(Datum datum);

// Adds what `inferred` says to the type of `value`. If the rank is then known, each axis has a
// size, which is a new symbol if nothing else determines it.
void refine_value(Model *model, Value *value, Type inferred);
// Infers the types, shapes and small integer contents of the outputs of `node`, and the element
// types of its inputs. Returns why the shapes of its inputs are invalid, or nullptr.
const char *infer_node(EvalContext *eval, const Declaration *declaration, Node *node);
// Returns the required attribute, input type or `require` clause that `node` violates, as a
// message; or nullptr.
const char *find_violation(EvalContext *eval, const Declaration *declaration, const Node *node);

// Returns the input whose element values the first output of `node` preserves, or nullptr.
Value *find_preserved_input(const Engine *engine, const Node *node);

// Returns the outputs of `node` as a list of constants, or none if `declaration` does not fold it.
Datum fold_node(EvalContext *eval, const Declaration *declaration, const Node *node);

// Returns the sizes of `datum` as a list, or an unknown if its rank is not known.
Datum get_shape_list(Arena *arena, Datum datum);
