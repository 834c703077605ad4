// The OpenBLAS routines that GPTQ needs. The library is loaded on first use. Matrices are
// column-major. Each call runs on the calling thread only, so that qcc's threads can partition the
// work deterministically.
#pragma once

#include "runtime/support/context.h"

#include <string.h>

typedef struct Blas Blas;

typedef struct Matrix {
    float *elements;
    int64_t rows, columns;
    int64_t pitch; // the stride between columns, in elements
} Matrix;

// Returns nullptr if OpenBLAS is not installed.
Blas *blas_load(Arena *arena);
// Under a memory limit, allocates the work buffers of later calls, which could otherwise hang.
// `blas` may be nullptr, since the limit may be why it did not load. False after `fail`.
bool blas_reserve_buffers(Context *context, Blas *blas);

// out = a * b
void blas_multiply(const Blas *blas, Matrix out, Matrix a, Matrix b);
// out += a * transpose(b)
void blas_add_product(const Blas *blas, Matrix out, Matrix a, Matrix b);
// out += a * transpose(a), on and below the diagonal
void blas_add_gram(const Blas *blas, Matrix out, Matrix a);
// a = scale * a * inverse(u), where `u` is upper triangular
void blas_divide_by_triangle(const Blas *blas, Matrix a, float scale, Matrix u);
// Replaces the upper triangle of a symmetric matrix with U, where transpose(U) * U is that matrix.
// False if it is not positive definite.
bool blas_factor_cholesky(const Blas *blas, Matrix matrix);

static inline Matrix matrix_new(Arena *arena, int64_t rows, int64_t columns) {
    return (Matrix){.elements = NEW_ARRAY(arena, float, (size_t)(rows * columns)),
                    .rows = rows,
                    .columns = columns,
                    .pitch = rows};
}

static inline Matrix matrix_get_block(Matrix matrix, int64_t first_row, int64_t rows,
                                      int64_t first_column, int64_t columns) {
    return (Matrix){.elements = matrix.elements + first_row + first_column * matrix.pitch,
                    .rows = rows,
                    .columns = columns,
                    .pitch = matrix.pitch};
}

static inline void matrix_clear(Matrix matrix) {
    for (int64_t column = 0; column < matrix.columns; column++)
        memset(matrix.elements + column * matrix.pitch, 0, (size_t)matrix.rows * sizeof(float));
}

static inline float *matrix_get_column(Matrix matrix, int64_t column) {
    return matrix.elements + column * matrix.pitch;
}

// Returns the sum of the elementwise products. `b` is at least as large as `a`.
static inline double matrix_dot(Matrix a, Matrix b) {
    double sum = 0;
    for (int64_t column = 0; column < a.columns; column++)
        for (int64_t row = 0; row < a.rows; row++)
            sum += (double)matrix_get_column(a, column)[row] * matrix_get_column(b, column)[row];
    return sum;
}
