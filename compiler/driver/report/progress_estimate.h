// The time left in each phase of a run, and when to log it. Times are in seconds since the start of
// the run.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct ProgressPhase {
    char task[64];
    uint64_t first_done, done, total; // at the phase's first report, and at its last
    double first_time, time;          // of those reports
} ProgressPhase;

// Tasks nest: a search loads many models, for example. So each has its own estimate.
enum { MAX_PROGRESS_TASKS = 8 };

typedef struct ProgressTracker {
    ProgressPhase phases[MAX_PROGRESS_TASKS];
    double last_log_time;
} ProgressTracker;

// Returns the phase of `task`. It restarts if it was complete, `total` changes, or `done`
// decreases.
const ProgressPhase *progress_update(ProgressTracker *tracker, const char *task, uint64_t done,
                                     uint64_t total, double time);

// Whether a log that is not a terminal should get a line for `phase` now. Records that it did.
bool progress_claim_log_line(ProgressTracker *tracker, const ProgressPhase *phase);

// 0 if the phase has no measured rate yet.
double estimate_seconds_left(const ProgressPhase *phase);

typedef struct ProgressText {
    char chars[64];
} ProgressText;

// For example "40%, about 3 min left".
ProgressText format_progress(const ProgressPhase *phase);
