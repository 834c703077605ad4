// An incremental row reader for NumPy's .npy and .npz files. Private to runtime/dataset.
#pragma once

#include "runtime/tensor/array.h"

typedef struct NpyFile {
    Context *context;
    Arena *arena; // freeing it closes the file
    const char *path;
    uint64_t size;
    struct zip *archive; // nullptr for an .npy file
    Strings names;       // names of the arrays; an .npy file has one, called ""
    bool has_data_outside_archive;
} NpyFile;

typedef struct NpyArray {
    const char *location; // for messages
    // DTYPE_UNKNOWN for the 1-byte types of ml_dtypes, which the file format does not distinguish.
    DType type;
    Shape shape;
    uint64_t trailing_size; // number of bytes that follow the array in its file or archive member
    struct NpyStream *stream;
} NpyArray;

bool npy_is_archive(const char *path);

// The next three functions return false after `fail`.
bool npy_file_open(Context *context, Arena *arena, const char *path, NpyFile *file);
// Opens array `index` of an archive, or the array at byte `offset` of an .npy file, to which
// np.save may have appended several.
bool npy_array_open(const NpyFile *file, size_t index, uint64_t offset, NpyArray *array);
// Reads `row_count` rows along the first axis into `data`, in the layout of Array. A scalar has one
// row. The bytes of strings are allocated in `arena`.
bool npy_read_rows(const NpyArray *array, size_t first_row, size_t row_count, Arena *arena,
                   void *data);

static inline size_t npy_get_row_count(const NpyArray *array) {
    return array->shape.rank ? (size_t)array->shape.dims[0] : 1;
}
