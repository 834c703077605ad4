// The sizes of a value that are the same in every run.
#pragma once

#include "runtime/dataset/inputs.h"

// Returns the declared or inferred size of `axis`, or DYNAMIC_DIM.
static inline int64_t get_static_size(const Value *value, int axis) {
    if (value->dims && value->dims[axis] >= 0) return value->dims[axis];
    const Datum *sizes = value->type.sizes;
    return sizes && sizes[axis].kind == DATUM_INT ? sizes[axis].integer : DYNAMIC_DIM;
}
