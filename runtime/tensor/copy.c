#include "runtime/tensor/copy.h"

#include "runtime/tensor/kernel.h"

// These functions are inlined with a constant `size`, so each memcpy compiles to one move.

enum { VECTOR_SIZE = 16 };
typedef uint8_t ByteVector __attribute__((vector_size(VECTOR_SIZE)));

// The source index of byte `i` when the elements of two vectors are interleaved from byte `from`.
#define INTERLEAVE_INDEX(i, size, from)                                                            \
    ((from) + (i) / (size) % 2 * VECTOR_SIZE + (i) / (size) / 2 * (size) + (i) % (size))
#define INTERLEAVE_INDEX_4(i, ...)                                                                 \
    INTERLEAVE_INDEX(i, __VA_ARGS__), INTERLEAVE_INDEX((i) + 1, __VA_ARGS__),                      \
        INTERLEAVE_INDEX((i) + 2, __VA_ARGS__), INTERLEAVE_INDEX((i) + 3, __VA_ARGS__)
#define INTERLEAVE(a, b, ...)                                                                      \
    __builtin_shufflevector(                                                                       \
        a, b, INTERLEAVE_INDEX_4(0, __VA_ARGS__), INTERLEAVE_INDEX_4(4, __VA_ARGS__),              \
        INTERLEAVE_INDEX_4(8, __VA_ARGS__), INTERLEAVE_INDEX_4(12, __VA_ARGS__))
#define INTERLEAVE_ANY(a, b, size, from)                                                           \
    ((size) == 1   ? INTERLEAVE(a, b, 1, from)                                                     \
     : (size) == 2 ? INTERLEAVE(a, b, 2, from)                                                     \
     : (size) == 4 ? INTERLEAVE(a, b, 4, from)                                                     \
                   : INTERLEAVE(a, b, 8, from))

// Transposes a square matrix with one vector per row, using log2(side) perfect shuffles.
INLINE void transpose_square(char *out, int64_t out_pitch, const char *in, int64_t in_pitch,
                             int size) {
    const int side = VECTOR_SIZE / size;
    ByteVector rows[VECTOR_SIZE], interleaved[VECTOR_SIZE];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) memcpy(&rows[i], in + i * in_pitch * size, VECTOR_SIZE);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(side); round++) {
#pragma GCC unroll 8
        for (int i = 0; i < side; i += 2) {
            interleaved[i] = INTERLEAVE_ANY(rows[i / 2], rows[(i + side) / 2], size, 0);
            interleaved[i + 1] =
                INTERLEAVE_ANY(rows[i / 2], rows[(i + side) / 2], size, VECTOR_SIZE / 2);
        }
#pragma GCC unroll 16
        for (int i = 0; i < side; i++) rows[i] = interleaved[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) memcpy(out + i * out_pitch * size, &rows[i], VECTOR_SIZE);
}

INLINE void gather_elements(char *restrict out, const char *restrict in, int64_t stride,
                            int64_t count, int size) {
    for (int64_t i = 0; i < count; i++) memcpy(out + i * size, in + i * stride * size, size);
}

// Copies rows of `size` bytes, which is at least `chunk_size`. Tile rows are too short to amortize
// a call to memcpy.
INLINE void copy_short_rows(char *out, int64_t out_pitch, const char *in, int64_t in_pitch,
                            int64_t rows, int64_t size, int chunk_size) {
    for (int64_t row = 0; row < rows; row++, out += out_pitch, in += in_pitch) {
        int64_t last = size - chunk_size;
        for (int64_t offset = 0; offset < last; offset += chunk_size) {
            memcpy(out + offset, in + offset, chunk_size);
            // Prefetch the adjacent tile, which spans too many rows for the hardware prefetcher.
            __builtin_prefetch(in + size + offset, 0, 2);
        }
        memcpy(out + last, in + last, chunk_size);
        __builtin_prefetch(in + 2 * size - 1, 0, 2);
    }
}

// The pitches and `size` are in bytes.
KERNEL(copy_rows,
       (char *out, int64_t out_pitch, const char *in, int64_t in_pitch, int64_t rows, int64_t size),
       (out, out_pitch, in, in_pitch, rows, size)) {
    enum { MAX_SHORT_ROW_SIZE = 2048 };
    if (size < 8 || size > MAX_SHORT_ROW_SIZE)
        for (int64_t row = 0; row < rows; row++)
            memcpy(out + row * out_pitch, in + row * in_pitch, size);
    else if (size >= 64)
        copy_short_rows(out, out_pitch, in, in_pitch, rows, size, 64);
    else if (size >= 16)
        copy_short_rows(out, out_pitch, in, in_pitch, rows, size, 16);
    else
        copy_short_rows(out, out_pitch, in, in_pitch, rows, size, 8);
}

INLINE void copy_row(char *out, const char *in, int64_t stride, int64_t count, int size) {
    if (stride == 1)
        memcpy(out, in, count * size);
    else if (stride == 0)
        gather_elements(out, in, 0, count, size);
    else if (stride == 2)
        gather_elements(out, in, 2, count, size);
    else
        gather_elements(out, in, stride, count, size);
}

INLINE void copy_fixed_size(char *out, int64_t pitch, StridedMatrix in, int64_t rows,
                            int64_t columns, int size) {
    const char *start = in.start;
    if (columns == 1 && pitch == 1) {
        copy_row(out, start, in.row_stride, rows, size);
        return;
    }
    const int side = VECTOR_SIZE / size;
    int64_t square_rows = 0, square_columns = 0;
    if (in.row_stride == 1 && in.column_stride > 1) {
        square_rows = rows - rows % side;
        square_columns = columns - columns % side;
    }
    for (int64_t r = 0; r < square_rows; r += side)
        for (int64_t c = 0; c < square_columns; c += side)
            transpose_square(out + (r * pitch + c) * size, pitch,
                             start + (r + c * in.column_stride) * size, in.column_stride, size);
    for (int64_t r = square_columns == columns ? square_rows : 0; r < rows; r++) {
        int64_t c = r < square_rows ? square_columns : 0;
        copy_row(out + (r * pitch + c) * size,
                 start + (r * in.row_stride + c * in.column_stride) * size, in.column_stride,
                 columns - c, size);
    }
}

KERNEL(copy_any_size,
       (char *out, int64_t pitch, StridedMatrix in, int64_t rows, int64_t columns, int size),
       (out, pitch, in, rows, columns, size)) {
    switch (size) {
    case 1: copy_fixed_size(out, pitch, in, rows, columns, 1); break;
    case 2: copy_fixed_size(out, pitch, in, rows, columns, 2); break;
    case 4: copy_fixed_size(out, pitch, in, rows, columns, 4); break;
    default: copy_fixed_size(out, pitch, in, rows, columns, 8);
    }
}

void copy_rectangle(void *out, int64_t pitch, StridedMatrix in, int64_t rows, int64_t columns,
                    int size) {
    if (in.column_stride == 1 && columns > 1)
        copy_rows(out, pitch * size, in.start, in.row_stride * size, rows, columns * size);
    else
        copy_any_size(out, pitch, in, rows, columns, size);
}
