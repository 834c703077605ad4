// Finding the files that hold samples.
#include "runtime/dataset/skipped.h"
#include "runtime/support/file.h"

#include <dirent.h>
#include <errno.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct FileSearch {
    Dataset *dataset;
    Arena *scratch;
    Map visited; // directories, by device and inode
} FileSearch;

// `extensions` is space-separated, such as "npy npz".
static bool has_extension(const char *path, const char *extensions) {
    const char *dot = strrchr(path_get_basename(path), '.');
    for (size_t length; dot && *extensions; extensions += length + (extensions[length] == ' ')) {
        length = strcspn(extensions, " ");
        if (strlen(dot + 1) == length && strncasecmp(dot + 1, extensions, length) == 0) return true;
    }
    return false;
}

static SampleFormat get_file_format(const char *path) {
    if (has_extension(path, "npy npz")) return SAMPLE_FORMAT_NUMPY;
    return has_extension(path, "jpg jpeg jpe jfif png bmp dib webp gif") ? SAMPLE_FORMAT_IMAGES
                                                                         : SAMPLE_FORMAT_NONE;
}

// Returns advice on converting `path`, whose format is unsupported.
static const char *get_conversion_advice(const char *path) {
    if (has_extension(path, "tif tiff heic heif avif jxl jp2 pbm pgm ppm pnm tga exr dcm"))
        return "unsupported image format; convert it to PNG, which holds 8 or 16 bits";
    if (has_extension(path, "jsonl")) return "a text file must be passed by its own path";
    if (has_extension(path, "json csv tsv parquet arrow raw"))
        return "unsupported format; save text as .txt, or as .jsonl with a \"text\" field";
    if (has_extension(path, "pb"))
        return "a TensorProto must be named input_N.pb, and passed by its directory";
    if (has_extension(path, "zip tar gz tgz bz2 xz zst")) return "an archive; extract it first";
    return "unsupported format; save the model's inputs with np.savez";
}

static bool is_metadata(const char *path) {
    return has_extension(path, "txt md json xml yaml yml toml ini cfg log html py sh db names "
                               "onnx data ranges qrule cache") ||
           strncasecmp(path_get_basename(path), "label", strlen("label")) == 0 ||
           string_matches_glob("README*", path_get_basename(path)) ||
           string_matches_glob("LICENSE*", path_get_basename(path));
}

static void add_file(Dataset *dataset, const char *path, SampleFormat sample_format) {
    file_register_input(dataset->context, path);
    SampleSource *source = nullptr;
    EACH_REF (candidate, dataset->sources)
        if (candidate->sample_format == sample_format) source = candidate;
    if (!source) {
        PUSH(dataset->arena, dataset->sources,
             (SampleSource){.dataset = dataset, .sample_format = sample_format});
        source = &LAST(dataset->sources);
    }
    PUSH(dataset->arena, source->files, format(dataset->arena, "%s", path));
}

// Compares digit runs numerically, so that 2.npy precedes 10.npy.
static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static void close_directory(void *listing) {
    closedir(listing);
}

static bool skip_unreadable(FileSearch *search, const char *path, const char *cause) {
    file_fail(search->dataset->context, "read", path, cause);
    return skip_failed_item(search->dataset, path);
}

static bool search_path(FileSearch *search, const char *path);

static bool search_directory(FileSearch *search, const char *directory) {
    Arena *listing_arena = arena_new(search->scratch);
    DIR *listing = opendir(directory);
    if (!listing && errno == ENOMEM) arena_fail_out_of_memory(listing_arena);
    if (!listing) return skip_unreadable(search, directory, strerror(errno));
    arena_defer(listing_arena, close_directory, listing);
    const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
    Strings paths = {};
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!string_equal(entry->d_name, ".") && !string_equal(entry->d_name, ".."))
            PUSH(search->scratch, paths,
                 format(search->scratch, "%s%s%s", directory, slash, entry->d_name));
    arena_free(listing_arena);
    SORT(paths, compare_names);

    EACH (path, paths) {
        if (*path_get_basename(path) == '.')
            skip_item(search->dataset, SKIP_NOTE, path, "hidden");
        else if (!search_path(search, path))
            return false;
    }
    return true;
}

static bool search_path(FileSearch *search, const char *path) {
    Dataset *dataset = search->dataset;
    struct stat status;
    if (stat(path, &status) != 0) return skip_unreadable(search, path, strerror(errno));

    if (S_ISDIR(status.st_mode)) {
        uint64_t identity[] = {status.st_dev, status.st_ino};
        void **visited =
            map_find_or_insert(search->scratch, &search->visited, identity, sizeof identity);
        bool is_repeated = *visited;
        *visited = search;
        if (is_repeated)
            skip_item(dataset, SKIP_NOTE, path, "a link to a directory that was already visited");
        else if (string_matches_glob("test_data_set_*", path_get_basename(path)) ||
                 access(format(search->scratch, "%s/input_0.pb", path), F_OK) == 0)
            add_file(dataset, path, SAMPLE_FORMAT_TEST_DATA);
        else
            return search_directory(search, path);
        return true;
    }

    // In a directory, a text file usually holds labels or notes.
    bool is_text = path == dataset->path && has_extension(path, "txt jsonl");
    SampleFormat sample_format = is_text ? SAMPLE_FORMAT_TEXT : get_file_format(path);
    // Opening a pipe would block.
    if (sample_format && !S_ISREG(status.st_mode))
        return skip_unreadable(search, path, "it is not a regular file");
    if (sample_format)
        add_file(dataset, path, sample_format);
    else if (path == dataset->path)
        return fail(dataset->context, "%s is not a sample file (%s): expected " SUPPORTED_SAMPLES,
                    path, get_conversion_advice(path));
    else if (is_metadata(path))
        skip_item(dataset, SKIP_NOTE, path, "not a sample file");
    else
        skip_item(dataset, SKIP_WARNING, path, get_conversion_advice(path));
    return true;
}

static int compare_file_counts(const void *left, const void *right) {
    const SampleSource *a = left, *b = right;
    if (a->files.count != b->files.count) return a->files.count > b->files.count ? -1 : 1;
    return (int)a->sample_format - (int)b->sample_format;
}

bool dataset_find_files(Dataset *dataset) {
    FileSearch search = {.dataset = dataset, .scratch = arena_new(dataset->arena)};
    bool succeeded = search_path(&search, dataset->path);
    arena_free(search.scratch);
    SORT(dataset->sources, compare_file_counts);
    return succeeded;
}
