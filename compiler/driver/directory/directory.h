// `qcc DIRECTORY -o DIRECTORY`. Private to compiler/driver/directory. A function that returns false
// or nullptr has called `fail`.
#pragma once

#include "compiler/driver/driver.h"

// Lists the files that qcc wrote to an output directory.
static constexpr char MANIFEST_NAME[] = ".qcc-manifest.json";

typedef enum Layout { LAYOUT_OPTIMUM, LAYOUT_TRANSFORMERS_JS, LAYOUT_GENAI } Layout;

// Each path in these structs is relative to the input or the output directory, except samples'.
typedef struct GraphFile {
    const char *path, *output_path;
    const char *data_path;    // of the output's external data, or nullptr
    const char *name;         // selects the graph's own samples, rules and report
    const char *calib, *eval; // nullptr if the graph has no such samples
} GraphFile;

typedef struct SkippedFile {
    const char *path, *reason;
} SkippedFile;

typedef struct ModelDirectory {
    Driver *driver; // of the whole run
    Context *context;
    const Command *command;
    const char *input, *output; // without a trailing slash; `output` may be nullptr in a dry run

    Vec(GraphFile) graphs;
    Strings copied_files;
    Vec(SkippedFile) skipped_files;

    Layout layout;
    const char *dtype;       // of Transformers.js, which selects the suffix of each output graph
    const char *config_text; // the contents of config.json, in the layout of Transformers.js
    Map earlier_hashes;      // from the manifest of the output directory, by path
    Strings earlier_files;   // the keys of that map
} ModelDirectory;

// files.c

const char *get_input_file(const ModelDirectory *directory, const char *path);
const char *get_output_file(const ModelDirectory *directory, const char *path);
void skip_file(ModelDirectory *directory, const char *path, const char *reason);
// Whether `name` matches one of `patterns`, which ends with nullptr.
bool matches_any_pattern(const char *name, const char *const *patterns);
// Lists the regular files of the input, except those that can never belong to a model.
bool list_input_files(ModelDirectory *directory, Strings *paths);

// contents.c

// Detects the layout, and sorts the input's files into graphs, copied files and skipped files.
bool read_model_directory(ModelDirectory *directory);

// layout.c

bool is_graph_file(const char *path);
// `paths` lists the input's files. Adds those that genai_config.json names to `required_files`.
bool detect_layout(ModelDirectory *directory, Strings paths, Map *required_files);
const char *get_layout_name(Layout layout);
const char *get_data_suffix(Layout layout);
// Returns the path of the float graph of which the name of `path` denotes a variant, or nullptr.
const char *get_float_graph_path(Arena *arena, const char *path);
const char *get_graph_name(const ModelDirectory *directory, const char *path);
const char *get_graph_output_path(const ModelDirectory *directory, const GraphFile *graph);

// transformers_js.c

static constexpr char CONFIG_NAME[] = "config.json";
static constexpr char TRANSFORMERS_JS_KEY[] = "transformers.js_config";
// Returns the text of config.json with the settings that load the output graphs.
const char *update_transformers_js_config(const ModelDirectory *directory);

// graph_driver.c

// Creates a driver with an arena and a context of its own, and the command line of the whole run.
Driver *create_child_driver(const ModelDirectory *directory);
// The same, with the command line for `graph` alone.
Driver *create_graph_driver(const ModelDirectory *directory, const GraphFile *graph);
// Frees `driver`. If it has failed, the whole run fails with its error, which then names `graph`
// unless that is nullptr.
bool finish_child_driver(const ModelDirectory *directory, const GraphFile *graph, Driver *driver);

// planning.c

// Chooses the samples and the output path of each graph.
bool plan_graphs(ModelDirectory *directory);

// run.c

// Runs the command on each graph, and completes the reserved output directory.
bool convert_graphs(const ModelDirectory *directory);

// shared_threshold.c

// Sets the metric of the whole run's job, if there is a --metric-command.
bool open_directory_metric(const ModelDirectory *directory);
// Sets that metric's `shared_min_sqnr` to the lowest threshold at which the output passes.
bool choose_shared_threshold(const ModelDirectory *directory);

// manifest.c

// Checks that the output directory is writable, and that the run would replace no user's file.
bool reserve_output_directory(ModelDirectory *directory);
// Adds the other files and the manifest to the finished graphs, and removes an earlier run's files.
bool complete_output_directory(const ModelDirectory *directory);

// summary.c

void write_directory_summary(const ModelDirectory *directory);
