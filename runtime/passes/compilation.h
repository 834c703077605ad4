// The state that the passes share. runtime/pipeline lists them in order.
#pragma once

#include "runtime/dataset/samples.h"
#include "runtime/passes/canonicalize/graph_io.h"
#include "runtime/passes/evaluate/accuracy.h"
#include "runtime/passes/quantize/weight_coverage.h"
#include "runtime/statistics/ranges_file.h"

// The mode of `qcc transform`, in which nothing is quantized.
static constexpr char MODE_TRANSFORM[] = "transform";

typedef struct Job {
    Configuration configuration;
    Strings include, exclude;

    Samples *calibration, *evaluation; // may be nullptr
    Strings evaluated_outputs;         // --judge: globs on output names
    struct TaskMetric *metric;         // may be nullptr
    Strings ranges;
    RangesMigration ranges_migration;
    bool saves_statistics; // to a ranges file, so they must support every calibration method

    Samples *verification; // for --verify, or nullptr

    bool has_external_data; // the result is saved with external data, whatever its size

    Observer observer;
    const size_t *earlier_firings; // `Engine.fired` after the `interface` stage, or nullptr
} Job;

typedef struct Compilation {
    Job job;
    Engine *engine; // holds the current model
    SolveOptions solve_options;
    const char *upgrade_failure_reason; // why the opset could not be upgraded, or nullptr
    Ports ports;                        // still float, until graph_io_strip_conversions
    RangesTable *ranges;                // if the job reads or writes ranges files
    // Snapshots before and after `upgrade`, if a later pass needs them.
    const Model *input_model, *unprepared_model;
    bool is_candidate; // a copy on which the precision search tries other settings
    Provenance provenance;
    Decisions decisions;
    WeightCoverage weight_coverage;
    NodeSettings weight_formats; // that --size-budget chose
    Accuracy accuracy;
    double verified_sqnr; // of the worst output, if the job has `verification` samples
} Compilation;

// A pass. Returns false after `fail`.
typedef bool Pass(Compilation *compilation);
