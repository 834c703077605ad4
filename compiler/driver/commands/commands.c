// The command table.
#include "compiler/driver/driver.h"
#include "runtime/support/file.h"

const Command commands[] = {
    {COMMAND_QUANTIZE, nullptr, "MODEL", "quantize an ONNX model, or a model directory", 1, 1,
     run_quantize},
    {COMMAND_TRANSFORM, "transform", "MODEL", "simplify and rewrite a model, without quantizing", 1,
     1, run_transform},
    {COMMAND_CALIBRATE, "calibrate", "MODEL", "save calibration statistics, for --ranges", 1, 1,
     run_calibrate},
    {COMMAND_EXPLAIN, "explain", "MODEL [NODE]", "show how each node is quantized, and why", 1, 2,
     run_explain},
    {COMMAND_COMPARE, "compare", "FLOAT QUANTIZED",
     "measure the accuracy of any quantized model on --eval samples", 2, 2, run_compare},
    {COMMAND_LINT, "lint", "MODEL",
     "find nodes that a --target cannot load or fuse, or that may overflow", 1, 1, run_lint},
    {COMMAND_PATTERN, "pattern", "MODEL",
     "print a rule that matches the nodes between --from and --to", 1, 1, run_pattern},
    {COMMAND_CHECK, "check", "[RULES...]", "report every error in rule files", 0, SIZE_MAX,
     run_check},
    {COMMAND_TEST, "test", "[RULES...]", "run the examples in rule files, and print TAP", 0,
     SIZE_MAX, run_test},
    {COMMAND_LSP, "lsp", "", "run the language server for rule files, for an editor", 0, 0,
     run_lsp},
    {},
};

const Command *find_command(const char *name) {
    for (const Command *command = commands + 1; command->id; command++)
        if (string_equal(name, command->name)) return command;
    return nullptr;
}

bool run_command(Driver *driver, const Command *command) {
    Context *context = driver->context;
    Strings operands = driver->command_line.operands;
    if (operands.count < command->min_operands)
        return fail_usage(context, "expected %s; `qcc --help` has examples", command->operands);
    if (operands.count > command->max_operands && command == commands &&
        find_command(operands.items[0]))
        return fail_usage(context, "the command comes before any flag: `qcc %s ...`",
                          operands.items[0]);
    if (operands.count && !command->max_operands)
        return fail_usage(context, "`qcc %s` takes no operands, but got '%s'", command->name,
                          operands.items[0]);
    if (operands.count > command->max_operands)
        return fail_usage(context, "expected %s, but '%s' follows '%s'", command->operands,
                          operands.items[command->max_operands],
                          operands.items[command->max_operands - 1]);
    context->op_libraries = driver->command_line.op_libraries;
    if (!parse_count(context, "-j", driver->command_line.threads, &context->threads)) return false;
    bool accepts_directory = command->id & (COMMAND_QUANTIZE | COMMAND_TRANSFORM);
    return accepts_directory && path_is_directory(operands.items[0])
               ? run_on_directory(driver, command)
               : command->run(driver);
}
