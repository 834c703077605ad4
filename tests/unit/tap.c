#include "tests/unit/tap.h"

#include <stdio.h>

static int test_count, failure_count;

bool tap_report(bool passed, const char *file, int line, const char *format, ...) {
    printf("%s %d - ", passed ? "ok" : "not ok", ++test_count);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    if (!passed) printf("# failed at %s:%d\n", file, line);
    failure_count += !passed;
    return passed;
}

int main() {
    jmp_buf exhausted;
    Arena *arena = arena_new_root(&exhausted);
    if (!arena) return 1;
    if (setjmp(exhausted)) {
        puts("Bail out! out of memory");
        return 1;
    }
    run_tests(&(Context){.arena = arena, .threads = 2});
    arena_free(arena);
    printf("1..%d\n", test_count);
    return failure_count != 0;
}
