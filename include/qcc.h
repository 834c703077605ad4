/* libqcc: the qcc command as a function.
 *
 *     QccSetting settings[] = {{"calib", "samples.npz"}, {"output", "small.onnx"}};
 *     QccResult *result = qcc_run(&(QccJob){
 *         .operands = {"model.onnx"}, .settings = settings, .setting_count = 2});
 *     if (result->status != QCC_DONE) fprintf(stderr, "%s\n", result->error);
 *     qcc_result_free(result);
 *
 * Link with `pkg-config --libs qcc`, or with CMake's `qcc::qcc` from `find_package(qcc)`.
 *
 * The library never prints, never exits and installs no signal handler. Input files are mapped, so
 * one that is truncated during a run raises SIGBUS. Jobs share nothing, and may run on several
 * threads at once. A job with samples loads ONNX Runtime and possibly OpenBLAS, which stay loaded;
 * it sets environment variables to configure them, so other threads must not read the environment
 * during the job. */
#ifndef QCC_H
#define QCC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QCC_API __attribute__((visibility("default")))

/* The same as the command's exit status. */
typedef enum QccStatus {
    QCC_DONE,
    QCC_BAD_INPUT,   /* an invalid file or rule, or memory or disk space ran out */
    QCC_BAD_USAGE,   /* an invalid command, operand or setting */
    QCC_LIMIT_MISSED /* an accuracy, size or target limit was not met; nothing was written */
} QccStatus;

/* A long flag of the command without its dashes, such as {"min-sqnr", "26"}, {"plain", NULL} or
 * {"define", "force=true"}. */
typedef struct QccSetting {
    const char *name;
    const char *value; /* NULL for a switch */
} QccSetting;

/* Fields that are left zero take their defaults. All pointers are borrowed until qcc_run returns.
 */
typedef struct QccJob {
    const char *command;     /* NULL to quantize; or "transform", "calibrate", "explain"... */
    const char *operands[2]; /* what follows the command, such as the model's path */
    const QccSetting *settings;
    size_t setting_count;

    /* Called on the caller's thread during a long task, and with a NULL `task` when it ends. */
    void (*on_progress)(void *user, const char *task, uint64_t done, uint64_t total);
    void *user;
} QccJob;

typedef struct QccResult {
    QccStatus status;
    const char *error; /* the cause; NULL if the status is QCC_DONE */
    const char *text;  /* the text that the command would have printed */
    const char *json;  /* what it prints with --json: the summary, the scores, the warnings */
} QccResult;

/* Runs the job. Never returns NULL; the caller frees the result. A job that fails leaves its output
 * path unchanged. */
QCC_API QccResult *qcc_run(const QccJob *job);
QCC_API void qcc_result_free(QccResult *result);

/* Returns the version, such as "1.2.3". */
QCC_API const char *qcc_version(void);

#ifdef __cplusplus
}
#endif

#endif
