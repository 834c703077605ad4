// The part of the summary that names the largest weights that stay float. Both functions do nothing
// unless more than 5% of the weight bytes stay float.
#pragma once

#include "compiler/driver/driver.h"

void add_float_weights(Text *summary, const WeightCoverage *coverage);
void describe_float_weights(Arena *arena, cJSON *json, const WeightCoverage *coverage);
