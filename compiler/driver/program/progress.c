#include "compiler/driver/program/program.h"
#include "compiler/driver/report/progress_estimate.h"

#include <unistd.h>

enum { BAR_WIDTH = 20 };

// In seconds. Work that ends within `initial_delay` never shows a bar.
static constexpr double initial_delay = 0.3;
static constexpr double redraw_interval = 0.1;

typedef struct ProgressDisplay {
    double start_time;
    ProgressTracker tracker;
    double next_draw_time; // since `start_time`
    bool is_bar_shown;
} ProgressDisplay;

// nullptr for a report without progress.
static const ProgressPhase *update_phase(ProgressDisplay *display, const char *task, uint64_t done,
                                         uint64_t total) {
    if (!task || !total) return nullptr;
    return progress_update(&display->tracker, task, done, total,
                           get_monotonic_seconds() - display->start_time);
}

static void draw_progress_bar(void *host, const char *task, uint64_t done, uint64_t total) {
    ProgressDisplay *display = host;
    if (!task && display->is_bar_shown) fputs("\r\033[K", stderr);
    if (!task) display->is_bar_shown = false;
    const ProgressPhase *phase = update_phase(display, task, done, total);
    if (!phase || phase->time < display->next_draw_time) return;
    display->next_draw_time = phase->time + redraw_interval;
    display->is_bar_shown = true;
    double fraction = (double)done / (double)total;
    char cells[BAR_WIDTH + 1] = {};
    for (int i = 0; i < BAR_WIDTH; i++) cells[i] = i < fraction * BAR_WIDTH ? '#' : '-';
    ProgressText text = format_progress(phase);
    fprintf(stderr, "\r%s [%s] %s\033[K", task, cells, text.chars);
}

static void log_progress(void *host, const char *task, uint64_t done, uint64_t total) {
    ProgressDisplay *display = host;
    const ProgressPhase *phase = update_phase(display, task, done, total);
    if (!phase || !progress_claim_log_line(&display->tracker, phase)) return;
    ProgressText text = format_progress(phase);
    fprintf(stderr, "qcc: %s: %s\n", task, text.chars);
}

// The start of a phase is always printed.
static void print_json_progress(void *host, const char *task, uint64_t done, uint64_t total) {
    ProgressDisplay *display = host;
    const ProgressPhase *phase = update_phase(display, task, done, total);
    if (!phase || (done != phase->first_done && phase->time < display->next_draw_time)) return;
    display->next_draw_time = phase->time + redraw_interval;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "task", task);
    cJSON_AddNumberToObject(json, "done", (double)done);
    cJSON_AddNumberToObject(json, "total", (double)total);
    cJSON_AddNumberToObject(json, "seconds_left", estimate_seconds_left(phase));
    char *text = cJSON_PrintUnformatted(json);
    fprintf(stderr, "qcc: progress: %s\n", text);
    cJSON_free(text);
    cJSON_Delete(json);
}

void progress_attach(Context *context, bool prints_json) {
    context->on_progress = prints_json             ? print_json_progress
                           : isatty(STDERR_FILENO) ? draw_progress_bar
                                                   : log_progress;
    context->host = BOX(context->arena, ProgressDisplay, .start_time = get_monotonic_seconds(),
                        .next_draw_time = initial_delay);
}
