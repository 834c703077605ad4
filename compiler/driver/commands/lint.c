// `qcc lint MODEL --target T`
#include "compiler/driver/driver.h"
#include "runtime/engine/inference.h"
#include "runtime/onnx/onnx.h"
#include "runtime/passes/check/kernel_check.h"
#include "runtime/passes/check/target_check.h"

static void report_finding(Driver *driver, cJSON *json, const Finding *finding) {
    Arena *arena = driver->context->arena;
    const char *severity = finding->is_error ? "error" : "warning", *source = "";
    cJSON_AddStringToObject(json, "severity", severity);
    cJSON_AddStringToObject(json, "message", finding->text);
    cJSON *names = cJSON_AddArrayToObject(json, "nodes");
    EACH (node, finding->nodes)
        cJSON_AddItemToArray(names, cJSON_CreateString(node->origins.items[0]->name));
    if (finding->rule) {
        Name name = finding->rule->header.name;
        cJSON_AddStringToObject(json, "rule", name.text);
        json_add_location(json, name.span);
        source = format(arena, " [%s]", name.text);
    }
    if (!driver->command_line.json)
        fprintf(driver->out, "%s: %s%s\n", severity, format_finding(arena, finding), source);
}

bool run_lint(Driver *driver) {
    Context *context = driver->context;
    const char *path = driver->command_line.operands.items[0];
    const Rules *rules = load_rules(driver);
    Model *model = rules ? onnx_load(context, path) : nullptr;
    if (!model || !complete_job(driver, rules, model)) return false;

    const char *target = driver->command_line.job.configuration.target;
    Engine *engine = engine_new_without_mode(rules, model, driver->command_line.job.configuration);
    Findings findings;
    KernelCheck kernel_check;
    if (!engine || !onnx_inline_all_calls(model, &(size_t){}) || !infer_loaded_model(engine) ||
        !target_lint(engine, STAGE_WARN, &findings) || !check_kernels(engine, &kernel_check))
        return false;
    EACH (finding, kernel_check.findings) PUSH(context->arena, findings, finding);

    size_t error_count = 0;
    cJSON_AddStringToObject(driver->json, "target", target);
    cJSON *list = cJSON_AddArrayToObject(driver->json, "findings");
    EACH (finding, findings) {
        report_finding(driver, json_append_object(list), finding);
        error_count += finding->is_error;
    }
    fflush(driver->out);
    if (kernel_check.skip_reason) {
        cJSON_AddStringToObject(driver->json, "kernel_check_skipped", kernel_check.skip_reason);
        if (!driver->command_line.quiet)
            fprintf(driver->err, "note: %s\n", kernel_check.skip_reason);
    }
    if (error_count)
        return fail_limit(context, "%s is not compatible with %s: %zu kind%s of error", path,
                          target, error_count, get_plural_suffix(error_count));
    if (!driver->command_line.quiet)
        fprintf(driver->err, "%s is compatible with %s\n", string_escape(context->arena, path),
                target);
    return true;
}
