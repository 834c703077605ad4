// The commands, shared by the executable and the library. They write only to the driver's streams.
#pragma once

#include "compiler/compiler.h"
#include "runtime/passes/check/runtime_version.h"
#include "runtime/pipeline/pipeline.h"

#include <cjson/cJSON.h>
#include <stdio.h>

// Bit flags, so that a FlagInfo can hold the set of commands that accept it.
typedef enum CommandId {
    COMMAND_NONE, // ends the table
    COMMAND_QUANTIZE = 1 << 0,
    COMMAND_CALIBRATE = 1 << 1,
    COMMAND_CHECK = 1 << 2,
    COMMAND_TEST = 1 << 3,
    COMMAND_EXPLAIN = 1 << 4,
    COMMAND_COMPARE = 1 << 5,
    COMMAND_LINT = 1 << 6,
    COMMAND_TRANSFORM = 1 << 7,
    COMMAND_PATTERN = 1 << 8,
    COMMAND_LSP = 1 << 9,
} CommandId;

typedef struct MetricFlags {
    const char *command, *top1, *labels, *max_drop;
    bool is_lower_better;
} MetricFlags;

// The command line. A string is nullptr where its flag was not given.
typedef struct CommandLine {
    Strings operands;
    Strings rules, shapes, op_libraries;
    Strings cut_inputs, cut_outputs;
    const char *output, *calib, *eval, *tensorrt_table, *saved_rules, *report;
    const char *threads;
    SampleOptions samples;
    MetricFlags metric;
    Job job;
    Strings dumps; // STAGE or STAGE:NODE
    Strings explained_rules;
    Strings pattern_inputs;
    const char *pattern_output;
    bool trace, list_options, allows_unused;
    bool json, json_progress, quiet, dry_run, external_data, verify, help, version;
} CommandLine;

typedef struct Driver {
    Context *context;
    FILE *in;        // nullptr in the library
    FILE *out, *err; // `out` for results, `err` for diagnostics
    CommandLine command_line;
    cJSON *json;              // the object that --json prints
    const Map *format1_index; // the cached result of get_format1_index
    const char *data_suffix;  // see SaveOptions
} Driver;

typedef struct Command {
    CommandId id;
    const char *name; // nullptr for the default command, which quantizes
    const char *operands, *description;
    size_t min_operands, max_operands;
    bool (*run)(Driver *driver); // false after `fail`
} Command;

bool run_quantize(Driver *driver);
bool run_calibrate(Driver *driver);
bool run_transform(Driver *driver);
bool run_compare(Driver *driver);
bool run_check(Driver *driver);
bool run_explain(Driver *driver);
bool run_pattern(Driver *driver);
bool run_lint(Driver *driver);
bool run_test(Driver *driver);
bool run_lsp(Driver *driver);

// commands/commands.c

extern const Command commands[];               // the default command first; zero-terminated
const Command *find_command(const char *name); // nullptr if not found
bool run_command(Driver *driver, const Command *command);

// directory/run.c

// Runs `command` on each graph of the directory that is its operand.
bool run_on_directory(Driver *driver, const Command *command);

// driver.c

Driver *driver_new(Arena *arena, FILE *out, FILE *err);
// Commits the output files of a run that completed, and reports the warnings and the error. Returns
// the JSON text if `returns_json` is set, and otherwise nullptr.
const char *driver_finish(Driver *driver, bool returns_json);
// False after `fail`, if anything that was printed to `out` has been lost.
bool driver_flush(Driver *driver);

// For a command without a summary, which would list the notes.
void print_notes(const Driver *driver);
// Makes the host erase its progress bar, so that a message can be printed.
void progress_clear(Context *context);

// report/json.c

void json_delete(void *json);
const char *json_serialize(Arena *arena, const cJSON *json, bool formatted);
// Parses the file at `path`. Sets `*text`, unless `text` is nullptr, to its contents. nullptr after
// `fail`.
cJSON *json_read_file(Context *context, const char *path, const char **text);
void json_add_strings(cJSON *object, const char *key, Strings strings);
cJSON *json_append_object(cJSON *array);
// Adds the location of `span` to `object`, as "file" and "line".
void json_add_location(cJSON *object, Span span);

// flags.c

typedef enum FlagKind {
    FLAG_SWITCH,
    FLAG_STRING,
    FLAG_LIST,
    FLAG_OPTION, // sets an option that the rules declare
    FLAG_DEFINE,
} FlagKind;

typedef struct FlagInfo {
    const char *name;
    char letter;
    const char *argument; // nullptr if it takes none
    unsigned commands;
    FlagKind kind;
    size_t offset;
    const char *option, *value; // the value is nullptr if it is the argument
    const char *help;
} FlagInfo;

extern const FlagInfo flags[]; // zero-terminated

// `value` is nullptr for a switch. False after `fail`.
bool set_flag(Driver *driver, const Command *command, const char *name, const char *value);
// Leaves `value` as it is if `text` is nullptr.
bool parse_count(Context *context, const char *flag, const char *text, int *value);

// rule_loading.c

// A directory that is installed with qcc, such as "rules".
const char *find_data_directory(Context *context, const char *name);
const char *find_standard_rules_directory(Context *context);
// Loads the rules that -r names, or else the standard rules. nullptr after `fail`.
const Rules *load_rules(Driver *driver);

// job.c

// Completes the command line's job: applies the defaults, edits the model's inputs and outputs as
// the flags and the `interface` rules say, and opens the samples.
bool complete_job(Driver *driver, const Rules *rules, Model *model);
// Returns the path that -o gives, or else the model's path with `suffix` in place of ".onnx".
const char *get_output_path(const Driver *driver, const char *suffix);
// Reserves the path `primary_output`, unless it is nullptr, and the other output paths in the
// flags.
bool reserve_output_paths(Driver *driver, const char *primary_output);

// metric_flags.c

// Sets the job's metric, if the flags give one, without the members that depend on the model.
bool parse_task_metric(Driver *driver);
// Sets the job's metric unless it has one, and clears the `unused_options` that it uses.
bool open_task_metric(Driver *driver, const Rules *rules, const Model *model,
                      SampleOptions *unused_options);
// Lets the images of --top1 rank the layers, if the job has no other samples.
void use_metric_images_for_validation(Driver *driver);

// ranges_migration.c

// Implements RangesMigration; `user` is the driver.
const Map *get_format1_index(void *user);

// report/summary.c

typedef struct ModelFiles {
    const char *input, *output;
    uint64_t size_before, size_after;
    const char *data_path;
    RuntimeVersion runtime; // the oldest ONNX Runtime that loads the output
} ModelFiles;

bool is_reportable_decision(const Decision *decision);
void add_summary_row(Text *summary, const char *heading, const char *text);
const char *format_size(Arena *arena, uint64_t bytes);
const char *format_size_change(Arena *arena, ModelFiles files);
const char *format_port(Arena *arena, const Port *port);
void describe_model_files(cJSON *json, ModelFiles files);

// Adds the number of times that each rule fired.
void describe_rule_firings(cJSON *json, const Engine *engine);

// Writes the summary of a run to `driver->err` and to `driver->json`.
void write_summary(Driver *driver, const Compilation *compilation, ModelFiles files);

// report/metric_scores.c

const char *format_task_metric(Arena *arena, const struct TaskMetric *metric);
void describe_task_metric(cJSON *json, const struct TaskMetric *metric);

// report/scores.c

// Uses the metric for the kind of value that `score` measures.
double compute_score_decibels(Arena *arena, const Score *score);
bool score_has_agreement(const Score *score);

const char *format_score_name(Arena *arena, const Score *score);
// Empty, or clauses that each begin with a semicolon.
const char *format_score_remarks(Arena *arena, const Score *score);
const char *format_score(Arena *arena, const Score *score);
// Formats the mean accuracy, with its confidence interval if that is wide.
const char *format_accuracy(Arena *arena, const Evaluation *evaluation);
Strings format_speed(Arena *arena, Speed speed); // one row, or two for a language model
void describe_accuracy(Arena *arena, cJSON *json, const Accuracy *accuracy);
