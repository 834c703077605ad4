// The estimate of the time left, and the rate of log lines, on a simulated clock.
#include "compiler/driver/report/progress_estimate.h"
#include "tests/unit/tap.h"

static void expect_text(const ProgressPhase *phase, const char *expected) {
    ProgressText actual = format_progress(phase);
    OK(string_equal(actual.chars, expected), "expected '%s', got '%s'", expected, actual.chars);
}

static void test_time_left() {
    ProgressTracker tracker = {};
    expect_text(progress_update(&tracker, "calibrating", 0, 10, 2), "0%");
    expect_text(progress_update(&tracker, "calibrating", 1, 10, 22), "10%, about 3 min left");
    expect_text(progress_update(&tracker, "preparing", 1, 100, 23), "1%");
    expect_text(progress_update(&tracker, "calibrating", 5, 10, 32), "50%, about 30 s left");
    expect_text(progress_update(&tracker, "calibrating", 10, 10, 40), "100%");
    expect_text(progress_update(&tracker, "calibrating", 1, 10, 50), "10%");
    expect_text(progress_update(&tracker, "calibrating", 2, 10, 51), "20%, about 8 s left");
}

static void test_log_rate() {
    ProgressTracker tracker = {};
    uint64_t line_count = 0, step_line_count = 0, first_line_time = 0;
    for (uint64_t second = 1; second < 60; second++) {
        for (uint64_t done = 1; done <= 2; done++)
            step_line_count += progress_claim_log_line(
                &tracker, progress_update(&tracker, "step", done, 2, (double)second));
        const ProgressPhase *phase =
            progress_update(&tracker, "search", second, 60, (double)second);
        if (progress_claim_log_line(&tracker, phase) && !line_count++) first_line_time = second;
    }
    OK(first_line_time == 5, "the first line is logged after 5 seconds");
    OK(line_count == 4, "a minute has 4 lines");
    OK(step_line_count == 0, "a short nested task is not logged");
}

void run_tests(Context *) {
    test_time_left();
    test_log_rate();
}
