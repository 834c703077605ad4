// `qcc transform --verify`.
#pragma once

#include "runtime/passes/compilation.h"

// Runs the input model and the result on the job's `verification` samples, if it has any. If an
// output differs, the error names the first rewrite after which it does.
bool verify_rewrites(Compilation *compilation);
