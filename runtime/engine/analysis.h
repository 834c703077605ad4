// Dataflow analyses, which `analysis` items declare and `infer` rules define.
//
// An analysis gives a fact about each value. A forward analysis takes it from the first rule that
// matches the value's producer. A backward analysis takes the union of the lists that the rules of
// its consumers give. A fact is computed when it is first needed, and is kept for the life of the
// model, since no rewrite changes what a value holds or what depends on it.
#pragma once

#include "runtime/engine/evaluate.h"

// Returns the fact about `subject`, which may be a constant; none if `subject` is none.
Datum analysis_get_fact(EvalContext *eval, const Definition *analysis, Datum subject);

// Returns the description of the fact about `value`, or nullptr if no rule has needed that fact.
const char *analysis_describe_fact(Engine *engine, const Definition *analysis, Value *value);
