#include "runtime/dataset/labeled_images.h"

#include "runtime/dataset/image_format.h"
#include "runtime/support/file.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

typedef Vec(ImageClass) ImageClasses;

// Classes -----------------------------------------------------------------------------------------

static int compare_classes(const void *a, const void *b) {
    return strcmp(((const ImageClass *)a)->name, ((const ImageClass *)b)->name);
}

static void close_directory(void *listing) {
    closedir(listing);
}

// The indices follow the sorted order of the names.
static bool list_classes(Context *context, const char *directory, ImageClasses *classes) {
    Arena *arena = context->arena;
    DIR *listing = opendir(directory);
    if (!listing) return file_fail(context, "read", directory, strerror(errno));
    arena_defer(arena, close_directory, listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (*entry->d_name != '.' &&
            stat(format(arena, "%s/%s", directory, entry->d_name), &status) == 0 &&
            S_ISDIR(status.st_mode))
            PUSH(arena, *classes, (ImageClass){.name = format(arena, "%s", entry->d_name)});
    }
    SORT(*classes, compare_classes);
    for (size_t i = 0; i < classes->count; i++) classes->items[i].index = i;
    return true;
}

static bool has_numeric_names(ImageClasses classes) {
    EACH_REF (image_class, classes)
        if (image_class->name[strspn(image_class->name, "0123456789")]) return false;
    return true;
}

// The lines of a text file that are not blank, without surrounding white space.
static bool read_lines(Context *context, const char *path, Strings *lines) {
    static constexpr char byte_order_mark[] = "\xEF\xBB\xBF";
    MappedFile file;
    if (!file_map(context, context->arena, path, &file)) return false;
    char *text = string_copy(context->arena, (const char *)file.bytes, file.size);
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    for (char *line; (line = strsep(&text, "\r\n"));) {
        line += strspn(line, " \t");
        size_t length = strlen(line);
        while (length && strchr(" \t", line[length - 1])) line[--length] = '\0';
        if (length) PUSH(context->arena, *lines, line);
    }
    return true;
}

typedef struct LabelMatch {
    size_t index, count; // of the lines that have a name
} LabelMatch;

static void add_label(Arena *arena, Map *matches, const char *name, size_t index) {
    LabelMatch *match = map_get(matches, name);
    if (!match) map_put(arena, matches, name, match = BOX(arena, LabelMatch, .index = index));
    match->count++;
}

// A name matches a whole line, or else the first word of one, as in "n01440764 tench".
static bool apply_labels_file(Context *context, const char *path, ImageClasses classes) {
    Arena *arena = context->arena;
    Strings lines = {};
    if (!read_lines(context, path, &lines)) return false;
    Map by_line = {}, by_first_word = {};
    for (size_t i = 0; i < lines.count; i++) {
        const char *line = lines.items[i];
        add_label(arena, &by_line, line, i);
        add_label(arena, &by_first_word, string_copy(arena, line, strcspn(line, " \t,")), i);
    }
    EACH_REF (image_class, classes) {
        const LabelMatch *match = map_get(&by_line, image_class->name);
        if (!match) match = map_get(&by_first_word, image_class->name);
        if (!match || match->count > 1)
            return fail(context,
                        "%s: expected one line that names the subdirectory '%s'; found %zu", path,
                        image_class->name, match ? match->count : 0);
        image_class->index = match->index;
    }
    return true;
}

static bool assign_class_indices(Context *context, const char *labels_path, ImageClasses classes,
                                 LabeledImages *images) {
    if (labels_path) {
        images->mapping = format(context->arena, "the lines of %s", labels_path);
        return apply_labels_file(context, labels_path, classes);
    }
    images->mapping = "the sorted order of the subdirectories";
    if (!has_numeric_names(classes)) return true;
    images->mapping = "the numbers that name the subdirectories";
    EACH_REF (image_class, classes) image_class->index = strtoull(image_class->name, nullptr, 10);
    return true;
}

// Images ------------------------------------------------------------------------------------------

static bool label_images(Context *context, Strings paths, ImageClasses classes,
                         LabeledImages *images) {
    EACH (path, paths) {
        const char *name = path + strlen(images->directory);
        name += *name == '/';
        ImageClass key = {.name = string_copy(context->arena, name, strcspn(name, "/"))};
        const ImageClass *image_class =
            bsearch(&key, classes.items, classes.count, sizeof key, compare_classes);
        if (!image_class)
            return fail(context, "%s has no class; move it into a subdirectory", path);
        PUSH(context->arena, images->labels, image_class);
    }
    return true;
}

LabeledImages *open_labeled_images(const Model *model, const char *directory,
                                   const char *labels_path, const SampleOptions *options) {
    Context *context = model->context;
    LabeledImages *images = BOX(context->arena, LabeledImages, .directory = directory);
    SampleOptions image_options = {.normalize = options->normalize,
                                   .image_size = options->image_size,
                                   .image_fit = options->image_fit,
                                   .image_colors = options->image_colors,
                                   .image_layout = options->image_layout};
    ImageClasses classes = {};
    if (!list_classes(context, directory, &classes)) return nullptr;
    if (!classes.items) {
        fail(context, "%s has no subdirectory; expected one for each class", directory);
        return nullptr;
    }
    if (!assign_class_indices(context, labels_path, classes, images)) return nullptr;
    Samples *samples = samples_open(model, directory, &image_options);
    if (!samples) return nullptr;

    size_t first = 0;
    EACH_REF (source, samples->dataset->sources) {
        if (source->sample_format == SAMPLE_FORMAT_IMAGES && source->count) {
            images->samples = samples_slice(samples, first, source->count);
            images->batch_size = ((const ImageFormat *)source->reader)->batch_size;
            return label_images(context, source->files, classes, images) ? images : nullptr;
        }
        first += source->count;
    }
    fail(context, "%s has no image that the model accepts", directory);
    return nullptr;
}
