// Finds and reads rule files. Each path becomes a layer (rule set) that takes precedence over the
// layers that its files import with `use`.
#include "compiler/checker.h"
#include "runtime/support/file.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

typedef struct Loader {
    Context *context;
    Syntax *syntax;
    LoadOptions options;
    Map seen; // files and directories, by device and inode, so that each is read once
    size_t path_index, entry_count;
    int rank;
} Loader;

static bool has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length > strlen(suffix) && string_equal(name + length - strlen(suffix), suffix);
}

// Whether `file` starts with a UTF-16 byte-order mark or with two ASCII characters in UTF-16.
static bool is_utf16(const MappedFile *file) {
    const uint8_t *b = file->bytes;
    return (file->size >= 2 && (!memcmp(b, "\xff\xfe", 2) || !memcmp(b, "\xfe\xff", 2))) ||
           (file->size >= 4 && !b[0] != !b[1] && !b[0] == !b[2] && !b[1] == !b[3]);
}

// Returns the text of `file` without a byte-order mark, and with line endings normalized to "\n".
static const Source *normalize_source(Arena *arena, const char *path, const MappedFile *file) {
    const char *bytes = (const char *)file->bytes;
    char *text = NEW_ARRAY(arena, char, file->size + 1);
    size_t bom_size = file->size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, length = 0;
    for (size_t i = bom_size; i < file->size; i++) {
        if (bytes[i] != '\r')
            text[length++] = bytes[i];
        else if (i + 1 == file->size || bytes[i + 1] != '\n')
            text[length++] = '\n';
    }
    return BOX(arena, Source, .path = path, .text = text, .length = length);
}

static const Source *parse_source(Syntax *syntax, const Source *source, const RuleLayer *layer) {
    if (has_suffix(source->path, ".lua"))
        PUSH(syntax->arena, syntax->chunks,
             BOX(syntax->arena, Header,
                 .name = {.text = "", .span = {.source = source, .end = source->length}},
                 .layer = layer, .modifiers = NO_MODIFIERS));
    else
        syntax_parse(syntax, source, layer);
    return source;
}

// Returns nullptr after `fail`.
static const Source *load_text(Loader *loader, const char *path, const MappedFile *file,
                               const RuleLayer *layer) {
    Context *context = loader->context;
    if (file->size > MAX_RULE_FILE_SIZE)
        fail(context, "%s exceeds the limit of %d MB for a rule file", path,
             MAX_RULE_FILE_SIZE >> 20);
    else if (is_utf16(file))
        fail(context, "%s is saved as UTF-16; save it as UTF-8", path);
    else if (memchr(file->bytes, 0, file->size))
        fail(context, "%s is not a rule file: it is not UTF-8 text", path);
    else
        return parse_source(loader->syntax, normalize_source(context->arena, path, file), layer);
    return nullptr;
}

static bool load_file(Loader *loader, const char *path, const RuleLayer *layer) {
    Arena *mapping = arena_new(loader->context->arena);
    MappedFile file;
    bool is_loaded =
        file_map(loader->context, mapping, path, &file) && load_text(loader, path, &file, layer);
    arena_free(mapping);
    return is_loaded;
}

// `status` is nullptr if no file exists at `path`.
static SourceBuffer *find_buffer(const Loader *loader, const char *path,
                                 const struct stat *status) {
    EACH_REF (buffer, loader->options.buffers)
        if (status ? status->st_dev == buffer->device && status->st_ino == buffer->inode
                   : string_equal(path, buffer->path))
            return buffer;
    return nullptr;
}

static bool load_buffer(Loader *loader, const char *path, SourceBuffer *buffer,
                        const RuleLayer *layer) {
    if (buffer->source) return true;
    const MappedFile file = {.bytes = (const uint8_t *)buffer->text, .size = strlen(buffer->text)};
    buffer->layer = layer;
    buffer->path_index = loader->path_index;
    buffer->source = load_text(loader, path, &file, layer);
    return buffer->source;
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void close_directory(void *directory) {
    closedir(directory);
}

static bool load_path(Loader *loader, const char *path, const RuleLayer *layer);

static bool path_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

// A directory with this file is not loaded with its parent, but only when it is named.
static bool is_optional_directory(Arena *arena, const char *path) {
    return path_exists(format(arena, "%s/.optional", path));
}

static bool load_directory(Loader *loader, const char *path, const RuleLayer *layer) {
    Arena *arena = loader->context->arena, *listing = arena_new(arena);
    DIR *directory = opendir(path);
    if (!directory) return fail(loader->context, "cannot read %s: %s", path, strerror(errno));
    arena_defer(listing, close_directory, directory);
    Strings paths = {};
    size_t limit = loader->options.max_entry_count;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_name[0] == '.') continue;
        if (limit && ++loader->entry_count > limit)
            return fail(loader->context,
                        "the rule directories exceed the limit of %zu entries at %s", limit, path);
        PUSH(arena, paths,
             format(arena, "%s%s%s", path, has_suffix(path, "/") ? "" : "/", entry->d_name));
    }
    arena_free(listing);

    SORT(paths, compare_strings);
    EACH (entry_path, paths) {
        struct stat status;
        bool should_load = has_suffix(entry_path, ".qrule") || has_suffix(entry_path, ".lua") ||
                           (stat(entry_path, &status) == 0 && S_ISDIR(status.st_mode) &&
                            !is_optional_directory(arena, entry_path));
        if (should_load && !load_path(loader, entry_path, layer)) return false;
    }
    return true;
}

static bool load_path(Loader *loader, const char *path, const RuleLayer *layer) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    SourceBuffer *buffer = find_buffer(loader, path, exists ? &status : nullptr);
    if (buffer) return load_buffer(loader, path, buffer, layer);
    if (!exists)
        return fail(loader->context, "cannot read the rules at %s: %s", path, strerror(errno));
    const uint64_t identity[] = {status.st_dev, status.st_ino};
    void **seen =
        map_find_or_insert(loader->context->arena, &loader->seen, identity, sizeof identity);
    if (*seen) return true;
    *seen = loader;
    return S_ISDIR(status.st_mode) ? load_directory(loader, path, layer)
                                   : load_file(loader, path, layer);
}

// Returns the installed file or directory that a name such as "std/optional/attention" denotes,
// which may not exist; or nullptr for any other name.
static const char *find_optional_rules(Arena *arena, const char *name,
                                       const char *standard_directory) {
    static const char prefix[] = "std/optional";
    if (strncmp(name, prefix, strlen(prefix)) != 0) return nullptr;
    const char *path = format(arena, "%s%s", standard_directory, strchr(name, '/')),
               *file = format(arena, "%s.qrule", path);
    return path_exists(file) ? file : path;
}

const char *resolve_rules_path(Arena *arena, const char *name, const char *standard_directory) {
    if (string_equal(name, "std")) return standard_directory;
    const char *optional =
        path_exists(name) ? nullptr : find_optional_rules(arena, name, standard_directory);
    return optional ? optional : name;
}

// Returns the path that the item `use` imports, or nullptr after reporting an error.
static const char *resolve_use_path(Loader *loader, Import use) {
    Arena *arena = loader->context->arena;
    const char *name = use.name.text,
               *directory = path_get_directory(arena, use.name.span.source->path);
    if (!use.is_path && string_equal(name, "std")) return loader->options.standard_directory;

    const char *path = *name == '/' ? name : format(arena, "%s/%s", directory, name);
    const char *optional = find_optional_rules(arena, name, loader->options.standard_directory);
    if (optional && !path_exists(path)) path = optional;
    struct stat status;
    if (!use.is_path)
        syntax_report(loader->syntax, SEVERITY_ERROR, use.name.span,
                      "`use` takes `std`, or a path in double quotes");
    else if (stat(path, &status) != 0)
        syntax_report(loader->syntax, SEVERITY_ERROR, use.name.span, "cannot read %s: %s", path,
                      strerror(errno));
    else if (!S_ISDIR(status.st_mode) && !has_suffix(path, ".qrule") && !has_suffix(path, ".lua"))
        syntax_report(loader->syntax, SEVERITY_ERROR, use.name.span,
                      "`use` takes a directory, a .qrule file or a .lua file");
    else
        return path;
    return nullptr;
}

static bool load_layer(Loader *loader, const char *path) {
    Syntax *syntax = loader->syntax;
    RuleLayer *layer =
        BOX(syntax->arena, RuleLayer,
            .is_standard = path_is_same_file(path, loader->options.standard_directory));
    syntax->items.has_standard |= layer->is_standard;
    size_t first = syntax->imports.count;
    if (!load_path(loader, path, layer)) return false;
    for (size_t i = first, end = syntax->imports.count; i < end; i++) {
        const char *used = resolve_use_path(loader, syntax->imports.items[i]);
        syntax->is_incomplete |= !used;
        if (used && !load_layer(loader, used)) return false;
    }
    layer->rank = ++loader->rank;
    return true;
}

bool load_layers(Context *context, Syntax *syntax, Strings paths, LoadOptions options) {
    Loader loader = {.context = context, .syntax = syntax, .options = options};
    EACH_REF (buffer, options.buffers) {
        struct stat status;
        if (stat(buffer->path, &status) != 0 || !S_ISREG(status.st_mode)) continue;
        buffer->device = status.st_dev;
        buffer->inode = status.st_ino;
    }
    EACH (path, paths) {
        if (!load_layer(&loader,
                        resolve_rules_path(context->arena, path, options.standard_directory)))
            return false;
        loader.path_index++;
    }
    return true;
}
