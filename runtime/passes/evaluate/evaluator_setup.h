// Setting up the evaluation of a compilation's candidates against its input model.
#pragma once

#include "runtime/passes/compilation.h"

// An evaluator whose baseline is the input model. If the runtime cannot load that, the baseline is
// the earliest rewritten form that loads, with a note or a warning. nullptr after `fail`.
Evaluator *create_evaluator(Compilation *compilation, const OutputSelection *selection,
                            Arena *arena);

// `first` is the evaluation of the first candidate. Evaluates the float rewrites in isolation if
// they may have caused its error, since no precision fallback can undo them. False after `fail`.
bool check_float_rewrites(Compilation *compilation, Evaluator *evaluator, const Evaluation *first);
