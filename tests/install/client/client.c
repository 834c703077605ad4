// A client of libqcc: `client MODEL [NAME=VALUE | NAME]...` prints the version and the JSON.
#include <qcc.h>

#include <stdio.h>
#include <string.h>

enum { MOST_SETTINGS = 16 };

static void count_calibrations(void *user, const char *task, uint64_t done, uint64_t total) {
    *(int *)user += task && strcmp(task, "calibrating") == 0 && done == total;
}

int main(int count, char **arguments) {
    QccSetting settings[MOST_SETTINGS];
    int calibrations = 0;
    QccJob job = {.operands = {arguments[1]},
                  .settings = settings,
                  .on_progress = count_calibrations,
                  .user = &calibrations};
    for (int i = 2; i < count && job.setting_count < MOST_SETTINGS; i++) {
        char *value = strchr(arguments[i], '=');
        if (value) *value++ = '\0';
        settings[job.setting_count++] = (QccSetting){arguments[i], value};
    }

    // The second job checks that the first leaves no state behind.
    qcc_result_free(qcc_run(&job));
    QccResult *result = qcc_run(&job);
    printf("{\"version\": \"%s\", \"calibrations\": %d, \"result\": %s}\n", qcc_version(),
           calibrations, result->json);
    if (result->error) fprintf(stderr, "%s\n", result->error);
    int status = (int)result->status;
    qcc_result_free(result);
    return status;
}
