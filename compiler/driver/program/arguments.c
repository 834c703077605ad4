#include "compiler/driver/program/program.h"

#include <getopt.h>

enum { FIRST_LONG_CODE = 256 };

static const char usage_examples[] =
    "\n"
    "examples:\n"
    "  qcc model.onnx                                 int8 weights; needs no samples\n"
    "  qcc model.onnx --calib samples.npz             int8 weights and activations\n"
    "  qcc model.onnx --bits 4                        4-bit weights, for a language model\n"
    "  qcc model.onnx --exclude '/head/*'             leave some nodes in float\n"
    "  qcc whisper/ -o whisper-int8/                  every graph of a model directory\n"
    "  qcc -r std -r house.qrule model.onnx           add rules of your own\n"
    "  qcc model.onnx --calib photos/ --normalize imagenet --target tensorrt\n"
    "\n"
    "exit status: 0 success, 1 invalid input, 2 invalid usage, 3 a limit was not met\n";

static void print_flags(const Command *command) {
    for (const FlagInfo *flag = flags; flag->name; flag++) {
        if (!(flag->commands & command->id)) continue;
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
        width += printf("--%s %s", flag->name, flag->argument ? flag->argument : "");
        printf("%*s%s\n", width < 30 ? 30 - width : 1, "", flag->help);
    }
}

void print_help(const Command *selected) {
    for (const Command *command = commands; command->id; command++) {
        if (selected->name && command != selected) continue;
        int width =
            printf("%s qcc %s%s%s", command == selected ? "usage:" : "      ",
                   command->name ? command->name : "", command->name ? " " : "", command->operands);
        printf("%*s%s\n", width < 38 ? 38 - width : 1, "", command->description);
    }
    printf("\n");
    print_flags(selected);
    if (!selected->name) fputs(usage_examples, stdout);
}

// Reports the error for an `argument` that getopt_long rejected.
static void report_invalid_flag(Driver *driver, const Command *command, const char *argument) {
    Context *context = driver->context;
    if (!optopt)
        set_flag(driver, command,
                 string_copy(context->arena, argument + 2, strcspn(argument + 2, "=")), nullptr);
    else if (optopt < FIRST_LONG_CODE)
        fail_usage(context, "there is no flag -%c", optopt);
    else
        set_flag(driver, command, flags[optopt - FIRST_LONG_CODE].name, "");
}

bool parse_arguments(Driver *driver, const Command *command, int count, char **arguments) {
    Context *context = driver->context;
    Vec(struct option) options = {};
    Text short_options = {.arena = context->arena};
    text_add(&short_options, ":");
    for (const FlagInfo *flag = flags; flag->name; flag++) {
        PUSH(context->arena, options,
             (struct option){.name = flag->name,
                             .has_arg = flag->argument != nullptr,
                             .val = FIRST_LONG_CODE + (int)options.count});
        if (flag->letter) text_add(&short_options, "%c%s", flag->letter, flag->argument ? ":" : "");
    }
    PUSH(context->arena, options, (struct option){});
    for (int i = 1; i < count && !string_equal(arguments[i], "--"); i++)
        for (char *c = arguments[i]; strncmp(arguments[i], "--", 2) == 0 && *c && *c != '='; c++)
            if (*c == '_') *c = '-';

    // Parsing continues after an error, so that --json takes effect at any position.
    for (int code; (code = getopt_long(count, arguments, text_get_string(&short_options),
                                       options.items, nullptr)) >= 0;) {
        const FlagInfo *flag = code >= FIRST_LONG_CODE ? &flags[code - FIRST_LONG_CODE] : flags;
        while (code < FIRST_LONG_CODE && flag->name && flag->letter != code) flag++;
        if (code == ':')
            fail_usage(context, "%s needs a value", arguments[optind - 1]);
        else if (!flag->name)
            report_invalid_flag(driver, command, arguments[optind - 1]);
        else
            set_flag(driver, command, flag->name, flag->argument ? optarg : nullptr);
    }
    for (int i = optind; i < count; i++)
        PUSH(context->arena, driver->command_line.operands, arguments[i]);
    return context->status == STATUS_OK;
}
