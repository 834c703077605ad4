#include "runtime/dataset/npy.h"

#include "runtime/dataset/samples.h"
#include "runtime/support/file.h"

#include <ctype.h>
#include <errno.h>
#include <stdckdint.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <zip.h>

enum {
    MAX_HEADER_SIZE = 1 << 16,
    CHUNK_SIZE = 1 << 16,
    WINDOW_SIZE = 32 << 20, // in bytes, of the rows cached per pass over a column-major array
};

// The bytes of one .npy file, which may be compressed inside an archive.
typedef struct NpyStream {
    NpyFile file;
    const char *location;
    size_t index;
    FILE *npy_file;
    zip_file_t *member;
    uint64_t position, size;

    uint64_t data_start, data_size;
    size_t element_size;
    size_t unit_size; // size of a number, or of a character in a string
    bool is_byte_swapped, column_major;

    char *window, *chunk;
    size_t window_first, window_count; // in rows
} NpyStream;

// Files -------------------------------------------------------------------------------------------

static void close_archive(void *archive) {
    zip_discard(archive);
}

static bool has_suffix(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(string + length - suffix_length, suffix) == 0;
}

bool npy_is_archive(const char *path) {
    return !has_suffix(path, ".npy");
}

// libzip reads only the last of several concatenated archives, and does not report its offset.
static bool has_data_outside_archive(const NpyFile *file) {
    // Upper bounds for the headers without the name, which occurs twice, and for the end records.
    enum { MEMBER_OVERHEAD = 172, ARCHIVE_OVERHEAD = 98 };
    int comment_length = 0;
    zip_get_archive_comment(file->archive, &comment_length, ZIP_FL_ENC_RAW);
    uint64_t size = ARCHIVE_OVERHEAD + (uint64_t)comment_length;
    for (size_t i = 0; i < file->names.count; i++) {
        zip_stat_t status;
        if (zip_stat_index(file->archive, i, 0, &status) != 0) return false;
        size += status.comp_size + 2 * strlen(status.name) + MEMBER_OVERHEAD;
    }
    return file->size > size;
}

bool npy_file_open(Context *context, Arena *arena, const char *path, NpyFile *file) {
    struct stat status;
    if (stat(path, &status) != 0) return fail(context, "cannot read %s: %s", path, strerror(errno));
    *file = (NpyFile){
        .context = context, .arena = arena, .path = path, .size = (uint64_t)status.st_size};
    if (!file_check_not_lfs_pointer(context, path)) return false;
    if (!npy_is_archive(path)) {
        PUSH(arena, file->names, "");
        return true;
    }
    int code;
    errno = 0;
    file->archive = zip_open(path, ZIP_RDONLY, &code);
    if (!file->archive) {
        if (errno == ENOMEM) arena_fail_out_of_memory(arena); // `code` does not always report it
        zip_error_t error;
        zip_error_init_with_code(&error, code);
        fail(context, "cannot read %s as an .npz file: %s", path, zip_error_strerror(&error));
        zip_error_fini(&error);
        return false;
    }
    arena_defer(arena, close_archive, file->archive);
    for (zip_int64_t i = 0; i < zip_get_num_entries(file->archive, 0); i++) {
        const char *name = zip_get_name(file->archive, (zip_uint64_t)i, 0);
        if (!name && errno == ENOMEM) arena_fail_out_of_memory(arena);
        if (!name) return fail(context, "cannot read %s: %s", path, zip_strerror(file->archive));
        size_t length = strlen(name) - (has_suffix(name, ".npy") ? strlen(".npy") : 0);
        PUSH(arena, file->names, string_copy(arena, name, length));
    }
    file->has_data_outside_archive = has_data_outside_archive(file);
    return true;
}

// Streams -----------------------------------------------------------------------------------------

static bool fail_reading(const NpyStream *stream, const char *reason) {
    if (errno == ENOMEM)
        arena_fail_out_of_memory(stream->file.arena); // out of memory must not skip the file
    return fail(stream->file.context, "cannot read %s: %s", stream->location, reason);
}

static void close_stream(void *resource) {
    NpyStream *stream = resource;
    if (stream->npy_file) fclose(stream->npy_file);
    if (stream->member) zip_fclose(stream->member);
    stream->npy_file = nullptr;
    stream->member = nullptr;
}

static bool open_stream(NpyStream *stream) {
    close_stream(stream);
    errno = 0;
    stream->position = 0;
    zip_t *archive = stream->file.archive;
    if (archive) {
        zip_stat_t status;
        if (zip_stat_index(archive, stream->index, 0, &status) != 0 ||
            !(stream->member = zip_fopen_index(archive, stream->index, 0)))
            return fail_reading(stream, zip_strerror(archive));
        stream->size = status.size;
        if (stream->size / MAX_NPZ_COMPRESSION_RATIO > stream->file.size)
            return fail(stream->file.context,
                        "%s would unpack to more than the limit of %d times the size of the file",
                        stream->location, MAX_NPZ_COMPRESSION_RATIO);
    } else {
        stream->npy_file = fopen(stream->file.path, "rbe");
        if (!stream->npy_file) return fail_reading(stream, strerror(errno));
        stream->size = stream->file.size;
    }
    return true;
}

static bool read_bytes(NpyStream *stream, void *bytes, size_t size) {
    errno = 0;
    stream->position += size;
    if (stream->npy_file) {
        if (fread(bytes, 1, size, stream->npy_file) == size) return true;
        return fail_reading(stream, ferror(stream->npy_file) ? strerror(errno) : "it is truncated");
    }
    zip_int64_t read_size = zip_fread(stream->member, bytes, size);
    // libzip verifies the checksum only on a read past the end.
    if (read_size < 0 ||
        (stream->position == stream->size && zip_fread(stream->member, &(char){}, 1) < 0))
        return fail_reading(stream, zip_file_strerror(stream->member));
    return (size_t)read_size == size || fail_reading(stream, "it is truncated");
}

static bool seek_stream(NpyStream *stream, uint64_t position) {
    if (stream->npy_file) {
        stream->position = position;
        return fseeko(stream->npy_file, (off_t)position, SEEK_SET) == 0 ||
               fail_reading(stream, strerror(errno));
    }
    if (position < stream->position && !open_stream(stream)) return false;
    char skipped[CHUNK_SIZE];
    for (uint64_t remaining; (remaining = position - stream->position);)
        if (!read_bytes(stream, skipped, remaining < CHUNK_SIZE ? remaining : CHUNK_SIZE))
            return false;
    return true;
}

// Headers, such as {'descr': '<f4', 'fortran_order': False, 'shape': (8, 3), } --------------------

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

// Returns the text of `header` after `key` and its colon; empty if `key` is missing.
static const char *find_header_field(const char *header, const char *key) {
    const char *cursor = strstr(header, key);
    return cursor && (cursor = strchr(cursor, ':')) ? skip_spaces(cursor + 1) : strchr(header, 0);
}

static bool parse_type(const char *text, NpyArray *array) {
    // ml_dtypes saves float8_e5m2 as f1, and its other types as opaque bytes.
    static const struct {
        char code[3];
        DType type;
    } types[] = {{"f2", DTYPE_F16},  {"f4", DTYPE_F32},     {"f8", DTYPE_F64},   {"b1", DTYPE_BOOL},
                 {"i1", DTYPE_S8},   {"i2", DTYPE_S16},     {"i4", DTYPE_S32},   {"i8", DTYPE_S64},
                 {"u1", DTYPE_U8},   {"u2", DTYPE_U16},     {"u4", DTYPE_U32},   {"u8", DTYPE_U64},
                 {"V2", DTYPE_BF16}, {"V1", DTYPE_UNKNOWN}, {"f1", DTYPE_F8E5M2}};
    NpyStream *stream = array->stream;
    if (strlen(text) < 5 || !strchr("<>|=", text[1]) || !isdigit((unsigned char)text[3]))
        return false;
    char *end;
    size_t length = strtoull(text + 3, &end, 10);
    if (*end != text[0] || length > INT32_MAX) return false;
    stream->is_byte_swapped = text[1] == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '<' : '>');
    if (text[2] == 'U' || text[2] == 'S') {
        array->type = DTYPE_STRING;
        stream->unit_size = text[2] == 'U' ? sizeof(uint32_t) : 1;
        stream->element_size = length * stream->unit_size;
        return true;
    }
    stream->element_size = stream->unit_size = length;
    for (size_t i = 0; i < COUNT_OF(types) && end == text + 4; i++) {
        array->type = types[i].type;
        if (strncmp(text + 2, types[i].code, 2) == 0) return true;
    }
    return false;
}

static bool fail_on_type(const NpyStream *stream, const char *type) {
    Arena *arena = stream->file.arena;
    if (*type == '[')
        return fail(
            stream->file.context,
            "%s is a structured array; save each field under its input's name with np.savez",
            stream->location);
    if (string_matches_glob("?|O*", type))
        return fail(stream->file.context,
                    "%s holds pickled Python objects, which qcc does not load. Save strings as "
                    "array.astype(str), a dict as np.savez(path, **arrays), and arrays of "
                    "different shapes in separate files",
                    stream->location);
    return fail(stream->file.context,
                "%s: expected floats, integers, bools or strings, found NumPy type %s; convert it "
                "with array.astype",
                stream->location,
                string_escape(arena, string_copy(arena, type, strcspn(type, ","))));
}

static bool parse_shape(const char *text, Shape *shape) {
    if (*text != '(') return false;
    for (text = skip_spaces(text + 1); *text != ')';) {
        if (!isdigit((unsigned char)*text) || shape->rank == MAX_RANK) return false;
        char *end;
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    return true;
}

static bool read_header(NpyStream *stream, const char **header) {
    static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};
    uint8_t start[8], length[4] = {};
    errno = 0; // fail_reading checks it
    bool has_start = stream->size >= stream->position + sizeof start;
    if (has_start && !read_bytes(stream, start, sizeof start)) return false;
    if (!has_start || memcmp(start, magic, sizeof magic) != 0)
        return fail_reading(stream, "it is not in NumPy's format");
    if (!read_bytes(stream, length, start[6] == 1 ? 2 : 4)) return false;

    size_t size = 0;
    for (int i = 4; i-- > 0;) size = size << 8 | length[i];
    if (size > MAX_HEADER_SIZE) return fail_reading(stream, "its header is corrupt");
    char *text = NEW_ARRAY(stream->file.arena, char, size + 1);
    *header = text;
    return read_bytes(stream, text, size);
}

bool npy_array_open(const NpyFile *file, size_t index, uint64_t offset, NpyArray *array) {
    Arena *arena = file->arena;
    const char *location = file->path;
    if (file->archive)
        location =
            format(arena, "`%s` in %s", string_escape(arena, file->names.items[index]), file->path);
    else if (offset)
        location = format(arena, "%s at byte %ju", file->path, (uintmax_t)offset);
    NpyStream *stream = BOX(arena, NpyStream, .file = *file, .location = location, .index = index);
    arena_defer(arena, close_stream, stream);
    *array = (NpyArray){.location = location, .stream = stream};
    const char *header = "";
    if (!open_stream(stream) || !seek_stream(stream, offset) || !read_header(stream, &header))
        return false;

    const char *type = find_header_field(header, "descr");
    if (!*type || !parse_shape(find_header_field(header, "shape"), &array->shape))
        return array->shape.rank == MAX_RANK
                   ? fail(file->context, "%s exceeds the limit of %d axes", location, MAX_RANK)
                   : fail_reading(stream, "its header is corrupt");
    if (!parse_type(type, array)) return fail_on_type(stream, type);
    stream->column_major =
        *find_header_field(header, "fortran_order") == 'T' && array->shape.rank > 1;

    stream->data_start = stream->position;
    stream->data_size = stream->element_size;
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (ckd_mul(&stream->data_size, stream->data_size, array->shape.dims[axis]))
            return fail_reading(stream, "its dimensions overflow");
    if (stream->data_start > stream->size || stream->data_size > stream->size - stream->data_start)
        return fail_reading(stream, "it is truncated");
    array->trailing_size = stream->size - stream->data_start - stream->data_size;
    return true;
}

// Rows --------------------------------------------------------------------------------------------

// Advances `indices` over the axes from 1 on in column-major order, and returns the new row-major
// offset.
static size_t advance_column(const Shape *shape, int64_t *indices) {
    for (int axis = 1; axis < shape->rank && ++indices[axis] == shape->dims[axis]; axis++)
        indices[axis] = 0;
    int64_t offset = 0;
    for (int axis = 1; axis < shape->rank; axis++)
        offset = offset * shape->dims[axis] + indices[axis];
    return (size_t)offset;
}

// In column-major order the first axis varies fastest, so every row is spread over the whole array.
// One pass caches as many rows from `first_row` on as fit in WINDOW_SIZE.
static bool fill_window(const NpyArray *array, size_t first_row) {
    NpyStream *stream = array->stream;
    size_t rows = npy_get_row_count(array), row_size = stream->data_size / rows;
    size_t element = stream->element_size, chunk_size = (CHUNK_SIZE / element + 1) * element;
    size_t capacity = WINDOW_SIZE / row_size + 1;
    if (capacity > rows) capacity = rows;
    if (!stream->window) {
        stream->window = arena_alloc(stream->file.arena, capacity, row_size);
        stream->chunk = arena_alloc(stream->file.arena, 1, chunk_size);
    }
    size_t row_count = rows - first_row < capacity ? rows - first_row : capacity;

    size_t row = 0, column = 0;
    int64_t indices[MAX_RANK] = {};
    stream->window_count = 0;
    if (!seek_stream(stream, stream->data_start)) return false;
    for (uint64_t remaining = stream->data_size, size; remaining; remaining -= size) {
        size = remaining < chunk_size ? remaining : chunk_size;
        if (!read_bytes(stream, stream->chunk, size)) return false;
        for (size_t i = 0; i < size; i += element) {
            if (row >= first_row && row - first_row < row_count)
                memcpy(stream->window + (row - first_row) * row_size + column * element,
                       stream->chunk + i, element);
            if (++row < rows) continue;
            row = 0;
            column = advance_column(&array->shape, indices);
        }
    }
    stream->window_first = first_row;
    stream->window_count = row_count;
    return true;
}

static void swap_bytes(char *bytes, size_t size, size_t element_size) {
    for (char *element = bytes; element < bytes + size; element += element_size) {
        for (char *low = element, *high = element + element_size - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
    }
}

static bool read_raw_rows(const NpyArray *array, size_t first_row, size_t row_count, char *bytes) {
    NpyStream *stream = array->stream;
    size_t row_size = stream->data_size / npy_get_row_count(array);
    if (!row_size) return true;
    if (!stream->column_major) {
        if (!seek_stream(stream, stream->data_start + first_row * row_size) ||
            !read_bytes(stream, bytes, row_count * row_size))
            return false;
    } else {
        for (size_t row = first_row; row < first_row + row_count; row++) {
            bool is_in_window =
                row >= stream->window_first && row - stream->window_first < stream->window_count;
            if (!is_in_window && !fill_window(array, row)) return false;
            memcpy(bytes + (row - first_row) * row_size,
                   stream->window + (row - stream->window_first) * row_size, row_size);
        }
    }
    if (stream->is_byte_swapped) swap_bytes(bytes, row_count * row_size, stream->unit_size);
    return true;
}

// Converts UTF-32 to UTF-8, which is never longer. False if a code point is invalid.
static bool encode_utf8_in_place(char *bytes, size_t *length) {
    static const uint8_t lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    char *end = bytes;
    for (size_t offset = 0; offset < *length; offset += sizeof(uint32_t)) {
        uint32_t code;
        memcpy(&code, bytes + offset, sizeof code);
        if (code > 0x10ffff) return false;
        int tail_count = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *end++ = (char)(lead_bits[tail_count] | code >> (6 * tail_count));
        while (tail_count--) *end++ = (char)(0x80 | (code >> (6 * tail_count) & 0x3f));
    }
    *length = (size_t)(end - bytes);
    return true;
}

bool npy_read_rows(const NpyArray *array, size_t first_row, size_t row_count, Arena *arena,
                   void *data) {
    if (array->type != DTYPE_STRING) return read_raw_rows(array, first_row, row_count, data);
    const NpyStream *stream = array->stream;
    size_t count = row_count;
    for (int axis = 1; axis < array->shape.rank; axis++) count *= (size_t)array->shape.dims[axis];
    char *bytes = arena_alloc(arena, count, stream->element_size);
    if (!read_raw_rows(array, first_row, row_count, bytes)) return false;
    for (size_t i = 0; i < count; i++, bytes += stream->element_size) {
        size_t length = stream->element_size;
        if (stream->unit_size > 1 && !encode_utf8_in_place(bytes, &length))
            return fail_reading(stream, "a string holds a code point beyond U+10FFFF");
        while (length && !bytes[length - 1]) length--; // NumPy pads strings with NUL
        ((ByteString *)data)[i] = (ByteString){.bytes = bytes, .length = length};
    }
    return true;
}
