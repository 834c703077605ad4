#include "compiler/driver/report/progress_estimate.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// In seconds.
static constexpr double first_log_delay = 5;
static constexpr double log_interval = 15;
static constexpr double min_logged_duration = 1;

// The phase of `task`, or else the one that was least recently updated.
static ProgressPhase *find_phase(ProgressTracker *tracker, const char *task, bool *is_found) {
    ProgressPhase *oldest = tracker->phases;
    for (size_t i = 0; i < MAX_PROGRESS_TASKS; i++) {
        ProgressPhase *phase = &tracker->phases[i];
        *is_found = strncmp(task, phase->task, sizeof phase->task - 1) == 0;
        if (*is_found) return phase;
        if (phase->time < oldest->time) oldest = phase;
    }
    return oldest;
}

const ProgressPhase *progress_update(ProgressTracker *tracker, const char *task, uint64_t done,
                                     uint64_t total, double time) {
    bool is_found;
    ProgressPhase *phase = find_phase(tracker, task, &is_found);
    if (!is_found || phase->done >= phase->total || total != phase->total || done < phase->done) {
        *phase = (ProgressPhase){.first_done = done, .total = total, .first_time = time};
        snprintf(phase->task, sizeof phase->task, "%s", task);
    }
    phase->done = done;
    phase->time = time;
    return phase;
}

// A phase that reports its start is logged at once. Any other may be a short step of a longer one.
bool progress_claim_log_line(ProgressTracker *tracker, const ProgressPhase *phase) {
    double delay = tracker->last_log_time > 0 ? log_interval : first_log_delay;
    if (phase->time < tracker->last_log_time + delay || phase->done >= phase->total ||
        (phase->done && phase->time < phase->first_time + min_logged_duration))
        return false;
    tracker->last_log_time = phase->time;
    return true;
}

double estimate_seconds_left(const ProgressPhase *phase) {
    if (phase->done == phase->first_done || phase->done >= phase->total) return 0;
    return (phase->time - phase->first_time) * (double)(phase->total - phase->done) /
           (double)(phase->done - phase->first_done);
}

ProgressText format_progress(const ProgressPhase *phase) {
    double percent = floor(fmin(100 * (double)phase->done / (double)phase->total, 100));
    double seconds = estimate_seconds_left(phase);
    ProgressText text;
    if (seconds < 1)
        snprintf(text.chars, sizeof text.chars, "%.0f%%", percent);
    else if (seconds < 100)
        snprintf(text.chars, sizeof text.chars, "%.0f%%, about %.0f s left", percent, seconds);
    else
        snprintf(text.chars, sizeof text.chars, "%.0f%%, about %.0f min left", percent,
                 seconds / 60);
    return text;
}
