// `--report FILE.html`: the report.html template, with the JSON of a run embedded.
#pragma once

#include "compiler/driver/driver.h"
#include "runtime/passes/evaluate/layer_errors.h"

enum { REPORT_DISTRIBUTIONS = 9 };

// The functions that take `driver` do nothing unless --report was given, and return false after
// `fail`.

// Adds the layers of a finished run to the driver's JSON, if the run had samples to measure on.
bool report_measure_layers(Driver *driver, const Compilation *compilation);
// `compilation` is nullptr if the model was quantized elsewhere.
bool report_write(Driver *driver, const Compilation *compilation);

void describe_layers(cJSON *json, LayerScores layers);
