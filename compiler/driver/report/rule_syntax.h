// Formats the names, constants and attributes of a model as valid text of the rule language.
#pragma once

#include "runtime/engine/engine.h"

// Assigns unique identifiers. Start with `{.arena = arena, .rules = rules}`.
typedef struct VariableNames {
    Arena *arena;
    const Rules *rules;
    Map by_object;
    Map suffix_counters; // from each identifier in use to its last numeric suffix
} VariableNames;

// Returns the identifier of `object`. The first call derives it from `hint`.
const char *get_identifier(VariableNames *names, const void *object, const char *hint);
// Returns an identifier that is derived from `hint` and differs from all earlier ones.
const char *create_identifier(VariableNames *names, const char *hint);

// Whether format_constant gives the elements of `tensor`.
bool is_small_constant(const Tensor *tensor);
// Formats a small constant exactly, and any other as an expression of the same type and shape.
const char *format_constant(Context *context, Arena *arena, const Tensor *tensor);
// Formats `tensor` as a literal that is valid in a pattern, or returns nullptr if there is none.
const char *format_constant_literal(Context *context, Arena *arena, const Tensor *tensor);

// Formats the value of `attribute` of `node`.
const char *format_attribute(const Engine *engine, Arena *arena, const Node *node,
                             const Attribute *attribute);
// Whether that text is also valid in a pattern.
bool is_literal_attribute(const Attribute *attribute);

// Returns why an expression cannot build `node`, or nullptr if it can.
const char *find_inexpressible_reason(const Engine *engine, const Node *node);
