#include "runtime/passes/evaluate/median.h"

#include <stdlib.h>

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double sort_and_find_median(double *values, size_t count) {
    if (!count) return 0;
    qsort(values, count, sizeof *values, compare_doubles);
    return values[(count - 1) / 2];
}

double find_median(Arena *scratch, const double *values, size_t count) {
    return count ? sort_and_find_median(arena_copy(scratch, values, count * sizeof *values), count)
                 : 0;
}
