// Inference of types, shapes and small integer contents for a whole model. It is incremental: a
// node is visited again only after one of its inputs has changed. Functions return false after
// `fail`.
#pragma once

#include "runtime/engine/op_schema.h"

bool infer_model(Engine *engine);

// For a pass that keeps the facts current as it rewrites. It is valid until `arena` is freed.
typedef struct ShapeInferrer ShapeInferrer;
ShapeInferrer *inferrer_new(Engine *engine, Arena *arena);
// Brings the outputs and subgraphs of `node` up to date with its inputs.
bool inferrer_update_node(ShapeInferrer *inferrer, Node *node);

// Gives a size to each axis of each input of `graph` that has none yet.
void infer_input_sizes(Engine *engine, const Graph *graph);

// declared_types.c

// Like infer_model, for a model as it was loaded. If the option `check_declared_types` is set, an
// inferred element type, rank or size replaces a declared one that contradicts it, with a warning.
bool infer_loaded_model(Engine *engine);
