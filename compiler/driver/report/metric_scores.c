// The scores of a task metric, in the summary and in JSON.
#include "compiler/driver/driver.h"
#include "runtime/passes/task_metric/task_metric.h"

const char *format_task_metric(Arena *arena, const TaskMetric *metric) {
    const char *description = metric->images ? format(arena, " top-1 accuracy on %zu images",
                                                      metric->images->labels.count)
                              : metric->is_lower_better ? " (lower is better)"
                                                        : "";
    return format(arena, "%g%s; float %g; within --max-drop %g after %zu calls", metric->score,
                  description, metric->float_score, metric->max_drop, metric->call_count);
}

void describe_task_metric(cJSON *json, const TaskMetric *metric) {
    cJSON *object = cJSON_AddObjectToObject(json, "metric");
    cJSON_AddNumberToObject(object, "score", metric->score);
    cJSON_AddNumberToObject(object, "float_score", metric->float_score);
    cJSON_AddNumberToObject(object, "max_drop", metric->max_drop);
    cJSON_AddBoolToObject(object, "lower_is_better", metric->is_lower_better);
    cJSON_AddNumberToObject(object, "calls", (double)metric->call_count);
}
