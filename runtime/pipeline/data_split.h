// Dividing the job's samples between calibration and validation. Private to runtime/pipeline.
#pragma once

#include "runtime/passes/compilation.h"

// Sets the threshold and the samples of `compilation->accuracy`, takes the validation samples out
// of the job's calibration samples, and rejects flags that could have no effect. False after
// `fail`.
bool split_samples(Compilation *compilation);
