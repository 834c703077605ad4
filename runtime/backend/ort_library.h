// Finding and calling ONNX Runtime. Private to runtime/backend.
#pragma once

#include "runtime/backend/api.h"
#include "runtime/tensor/array.h"

// Loads the library that $QCC_ONNXRUNTIME names; else the system's; else the one in the Python
// wheel of the checkout's or the active virtual environment.
bool ort_load(Context *context, Ort *ort);

// True if `status` is success. Otherwise releases it, and fails with "ONNX Runtime cannot ACTION".
bool ort_check(Context *context, const Ort *ort, OrtStatus *status, const char *action);
// Releases the status, and returns its message on one line.
const char *ort_consume_error_message(Arena *arena, const Ort *ort, OrtStatus *status);

// Points `array` at the elements of `value`. array->data is nullptr unless `value` is a numeric
// tensor. False if the runtime fails.
bool ort_view_value(const Ort *ort, const OrtValue *value, Array *array);
