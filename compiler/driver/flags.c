#include "compiler/driver/driver.h"
#include "runtime/support/suggestion.h"

#include <strings.h>

// Sets of commands: those that decide what to quantize, that prepare a model for quantization, that
// apply rewrite rules, that read samples, and that write a model.
enum {
    PLANS = COMMAND_QUANTIZE | COMMAND_EXPLAIN,
    PREPARES = PLANS | COMMAND_CALIBRATE,
    REWRITES = PREPARES | COMMAND_TRANSFORM,
    SAMPLES = REWRITES | COMMAND_COMPARE,
    WRITES = COMMAND_QUANTIZE | COMMAND_TRANSFORM,
    ALL = ~0,
};

#define SWITCH(field) FLAG_SWITCH, offsetof(CommandLine, field), nullptr, nullptr
#define STRING(field) FLAG_STRING, offsetof(CommandLine, field), nullptr, nullptr
#define LIST(field) FLAG_LIST, offsetof(CommandLine, field), nullptr, nullptr
#define OPTION(option, value) FLAG_OPTION, 0, option, value

// clang-format off
const FlagInfo flags[] = {
    {"rules",  'r', "PATH", ALL, LIST(rules), "a rule file or directory, or std; repeatable, later ones take precedence [std]"},
    {"output", 'o', "PATH", WRITES | COMMAND_CALIBRATE, STRING(output), "the output file or directory; - is standard output [MODEL.MODE.onnx, where auto counts as qdq; or MODEL.ranges]"},
    {"external-data", 0, nullptr, WRITES, SWITCH(external_data), "put the weights in FILE.data, which is automatic above 2 GB"},
    {"mode",   0, "MODE", PREPARES, STRING(job.configuration.mode), "auto, dynamic, qdq, qoperator, weights or fp16 [weights with --bits, else the target's]"},
    {"target", 0, "NAME", REWRITES | COMMAND_LINT, STRING(job.configuration.target), "cpu, cpu-vnni, arm64, openvino, qnn, tensorrt, web or xnnpack [cpu]"},
    {"plain",  0, nullptr,   PREPARES, OPTION("plain", "true"), "round to nearest, min-max ranges, no equalization"},
    {"include", 0, "GLOB", PLANS, LIST(job.include), "quantize only the nodes whose name matches, or op:Conv; repeatable"},
    {"exclude", 0, "GLOB", PLANS, LIST(job.exclude), "keep the matching nodes in float; overrides --include"},
    {"activation-type", 0, "TYPE", PREPARES, OPTION("activation_type", nullptr), "u8, s8, u16, s16, u4, s4 or f8e4m3 [the target's]"},
    {"weight-type", 0, "TYPE", PREPARES, OPTION("weight_type", nullptr), "likewise"},
    {"per-channel", 0, nullptr, PREPARES, OPTION("per_channel", "true"), "per-channel weight scales [on]"},
    {"per-tensor",  0, nullptr, PREPARES, OPTION("per_channel", "false"), "per-tensor weight scales"},
    {"bits",        0, "N", PLANS, OPTION("bits", nullptr), "2, 4 or 8, for --mode weights [4]"},
    {"block-size",  0, "N", PLANS, OPTION("block_size", nullptr), "the number of weights per scale: 16 to 256 [32]"},
    {"symmetric",   0, nullptr, PLANS, OPTION("symmetric", "true"), "symmetric blocks, without zero points"},
    {"size-budget", 0, "SIZE", PLANS, OPTION("size_budget", nullptr), "choose the bits and block size of each weight to fit SIZE, such as 105MB"},
    {"float-type",  0, "TYPE", PLANS, OPTION("float_type", nullptr), "in --mode weights, f16 also converts what is not quantized"},
    {"define", 'D', "NAME=VALUE", COMMAND_COMPARE | REWRITES | COMMAND_LINT, FLAG_DEFINE, 0, nullptr, nullptr, "set a rule option; `qcc check --options` lists them"},
    {"max-opset", 0, "N", REWRITES | COMMAND_LINT, OPTION("max_opset", nullptr), "the highest opset that the runtime loads [the target's]"},
    {"shape",  0, "NAME=1x3x8", REWRITES | COMMAND_PATTERN, LIST(shapes), "fix the shape of an input; repeatable"},
    {"inputs",  0, "NAMES", REWRITES, LIST(cut_inputs), "cut the model: make these tensors graph inputs; repeatable, or with commas"},
    {"outputs", 0, "NAMES", REWRITES, LIST(cut_outputs), "cut the model: make these tensors its only outputs"},
    {"integer-io", 0, nullptr, PREPARES, OPTION("integer_io", "true"), "make the graph inputs and outputs quantized tensors"},

    {"calib",  0, "PATH", PREPARES, STRING(calib), "calibration samples: .npz, .npy, a directory of them or of images, .txt, .jsonl, synthetic or random"},
    {"ranges", 0, "FILE", PREPARES, LIST(job.ranges), "statistics from `qcc calibrate`; repeatable, merged"},
    {"method", 0, "NAME", PREPARES, OPTION("method", nullptr), "minmax, moving-average, percentile, entropy or mse"},
    {"eval",   0, "PATH", PLANS | COMMAND_COMPARE | COMMAND_TRANSFORM, STRING(eval), "validation samples [a quarter of --calib]"},
    {"judge",  0, "GLOB", PLANS | COMMAND_COMPARE, LIST(job.evaluated_outputs), "evaluate only the matching outputs; GLOB:kl or GLOB:sqnr selects the metric; repeatable"},
    {"min-sqnr", 0, "DB", PLANS | COMMAND_COMPARE, OPTION("min_sqnr", nullptr), "the accuracy threshold, or off [20; 8 at 4 bits, off at 2]"},
    {"metric-command", 0, "COMMAND", PLANS, STRING(metric.command), "a shell command that gets a model's path and prints its score; replaces the default --min-sqnr"},
    {"lower-is-better", 0, nullptr, PLANS, SWITCH(metric.is_lower_better), "the score of --metric-command is an error, such as word error rate"},
    {"top1",   0, "DIRECTORY", PLANS, STRING(metric.top1), "use top-1 accuracy as the metric, on images in one subdirectory per class"},
    {"labels", 0, "FILE", PLANS, STRING(metric.labels), "the model's class names for --top1, one per line [numeric or sorted subdirectory names]"},
    {"max-drop", 0, "NUMBER", PLANS, STRING(metric.max_drop), "how much worse than the float model's the score may be, in its own units [0.01]"},
    {"max-size", 0, "PERCENT", PLANS, OPTION("max_size", nullptr), "the size limit, as a percentage of the input model"},
    {"save-rules", 0, "FILE", COMMAND_QUANTIZE, STRING(saved_rules), "write the precision fallbacks as a rule file"},
    {"report", 0, "FILE.html", COMMAND_QUANTIZE | COMMAND_COMPARE, STRING(report), "write an HTML report with the error by depth, histograms and each node's rule"},
    {"max-samples",  0, "N", SAMPLES, STRING(samples.max_samples), "use only the first N samples"},
    {"stacked",      0, "yes|no", SAMPLES, STRING(samples.stacked), "whether an array's first axis indexes samples"},
    {"seed",         0, "N", SAMPLES, STRING(samples.seed), "the seed for random samples or synthetic text"},
    {"carry",        0, "OUT=IN", SAMPLES, LIST(samples.carry), "feed an output to the next sample's input; each side may contain a *"},
    {"tokenizer",    0, "FILE", SAMPLES, STRING(samples.tokenizer), "the tokenizer.json for text samples [beside the model, or one directory up]"},
    {"normalize",    0, "HOW", SAMPLES, STRING(samples.normalize), "pixel normalization: 0..1, -1..1, 0..255, 0..65535, imagenet or MEAN/STD"},
    {"image-size",   0, "HxW", SAMPLES, STRING(samples.image_size), "the image size, if the input shape is dynamic"},
    {"image-fit",    0, "HOW", SAMPLES, STRING(samples.image_fit), "resize, crop or letterbox"},
    {"image-colors", 0, "ORDER", SAMPLES, STRING(samples.image_colors), "rgb or bgr"},
    {"image-layout", 0, "AXES", SAMPLES, STRING(samples.image_layout), "nchw or nhwc"},
    {"op-library",   0, "FILE", SAMPLES | COMMAND_TEST, LIST(op_libraries), "custom kernels for ONNX Runtime; repeatable"},
    {"tensorrt-table", 0, "FILE", COMMAND_CALIBRATE, STRING(tensorrt_table), "also write a calibration cache for TensorRT 10 or older; implies --plain"},

    {"trace",   0,   nullptr, PLANS | COMMAND_TRANSFORM, SWITCH(trace), "print each rewrite"},
    {"dump",    0,   "STAGE[:NODE]", PLANS | COMMAND_TRANSFORM, LIST(dumps), "print the graph, or the matching nodes, after prepare, lower or another stage; repeatable"},
    {"allow-unused", 0, nullptr, WRITES, SWITCH(allows_unused), "do not warn about rules that never fire, or an --include or --exclude without effect"},
    {"rule",    0,   "NAME", COMMAND_EXPLAIN, LIST(explained_rules), "show where this rule fired, and why it failed elsewhere; a glob, repeatable"},
    {"from",    0,   "TENSOR", COMMAND_PATTERN, LIST(pattern_inputs), "an input of the subgraph; repeatable"},
    {"to",      0,   "TENSOR", COMMAND_PATTERN, STRING(pattern_output), "the output of the subgraph"},
    {"options", 0,   nullptr, COMMAND_CHECK, SWITCH(list_options), "list the modes, targets and options"},
    {"jobs",    'j', "N", ALL, STRING(threads), "threads [all cores]"},
    {"verify",  0,   nullptr, COMMAND_TEST | COMMAND_TRANSFORM, SWITCH(verify), "run the model before and after the rewrites, and name a rule that changes the result"},
    {"dry-run", 0,   nullptr, WRITES, SWITCH(dry_run), "write no model"},
    {"json",    0,   nullptr, ALL & ~(COMMAND_TEST | COMMAND_LSP), SWITCH(json), "print the result, or the error, as JSON"},
    {"json-progress", 0, nullptr, ALL, SWITCH(json_progress), "print progress to standard error as lines of JSON"},
    {"quiet",   'q', nullptr, ALL, SWITCH(quiet), "print only warnings and errors"},
    {"version", 0,   nullptr, ALL, SWITCH(version), "print the version"},
    {"help",    'h', nullptr, ALL, SWITCH(help), "print this help"},
    {},
};
// clang-format on

bool parse_count(Context *context, const char *flag, const char *text, int *value) {
    enum { MAX_COUNT = 4096 };
    if (!text) return true;
    char *end;
    long number = strtol(text, &end, 10);
    *value = (int)number;
    return (!*end && number >= 1 && number <= MAX_COUNT) ||
           fail_usage(context, "%s %s: expected a number from 1 to %d", flag, text, MAX_COUNT);
}

// Parses the `argument` of -D: NAME=VALUE, or NAME for NAME=true.
static Flag parse_define_flag(Arena *arena, const char *argument) {
    size_t length = strcspn(argument, "=");
    char *name = string_copy(arena, argument, length);
    for (char *dash; (dash = strchr(name, '-'));) *dash = '_';
    return (Flag){.option = name,
                  .value = argument[length] ? argument + length + 1 : "true",
                  .spelling = format(arena, "-D %s", argument)};
}

// Converts a size such as 1.5GB to a number of bytes. Other text is left for the option to reject.
static const char *convert_size_to_bytes(Arena *arena, const char *text) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},    {"kB", 1e3}, {"k", 1e3},      {"MB", 1e6},     {"M", 1e6},
                 {"GB", 1e9}, {"G", 1e9},  {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; unit > text && i < COUNT_OF(units); i++)
        if (!strcasecmp(unit + strspn(unit, " "), units[i].name))
            return format(arena, "%.0f", number * units[i].bytes);
    return text;
}

static Flag parse_option_flag(Arena *arena, const FlagInfo *flag, const char *argument) {
    const char *value = flag->value ? flag->value : argument;
    if (string_equal(flag->option, "min_sqnr") && string_equal(value, "off")) value = "-inf";
    if (string_equal(flag->option, "size_budget")) value = convert_size_to_bytes(arena, value);
    return (Flag){.option = flag->option,
                  .value = value,
                  .spelling =
                      format(arena, "--%s%s%s", flag->name, *argument ? " " : "", argument)};
}

// `argument` is empty for a flag that takes none.
static void apply_flag(Context *context, const FlagInfo *flag, const char *argument,
                       CommandLine *command_line) {
    Arena *arena = context->arena;
    void *field = (char *)command_line + flag->offset;
    Configuration *configuration = &command_line->job.configuration;
    switch (flag->kind) {
    case FLAG_SWITCH: *(bool *)field = true; break;
    case FLAG_STRING: *(const char **)field = argument; break;
    case FLAG_LIST: PUSH(arena, *(Strings *)field, argument); break;
    case FLAG_OPTION:
        PUSH(arena, configuration->flags, parse_option_flag(arena, flag, argument));
        break;
    case FLAG_DEFINE: PUSH(arena, configuration->flags, parse_define_flag(arena, argument)); break;
    }
}

bool set_flag(Driver *driver, const Command *command, const char *name, const char *value) {
    Context *context = driver->context;
    Suggestion suggestion = {format(context->arena, "--%s", name)};
    const FlagInfo *flag = flags;
    for (; flag->name && !string_equal(flag->name, name); flag++)
        suggestion_add_candidate(&suggestion, format(context->arena, "--%s", flag->name));
    if (!flag->name)
        return fail_usage(context, "there is no flag --%s%s", name,
                          suggestion_format(context->arena, suggestion));
    if (!flag->argument != !value)
        return fail_usage(context, "--%s %s", name, value ? "takes no value" : "needs a value");
    if (!(flag->commands & command->id))
        return fail_usage(context, "--%s has no effect on `qcc %s`", name,
                          command->name ? command->name : "MODEL");
    apply_flag(context, flag, value ? value : "", &driver->command_line);
    return true;
}
