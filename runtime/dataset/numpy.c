// Samples in .npy and .npz files. One record is open at a time.
#include "runtime/dataset/npy_groups.h"
#include "runtime/dataset/skipped.h"
#include "runtime/dataset/stacking.h"

// The arrays that are read together; see FileGroup.
typedef struct Record {
    const FileGroup *group;
    size_t index_in_group;
    size_t first_sample, count; // number of samples
} Record;

typedef struct NumpyReader {
    SampleSource *source;
    StackedOption stacked;
    Vec(Record) records;
    Map reported_names; // names of unused arrays

    // The state of the open record.
    Arena *arena; // nullptr if none is open
    Record record;
    InputFeeds feeds;
    Stacking stacking;
    Strings names, unused_names; // array names in the open record
    Strings unread_regions;      // descriptions of the bytes that belong to no array
} NumpyReader;

// Records -----------------------------------------------------------------------------------------

static size_t get_record_count(const FileGroup *group) {
    return group->members.items->offsets.count;
}

static const char *get_record_name(Record record, Arena *arena) {
    const char *path = record.group->path;
    return get_record_count(record.group) == 1
               ? path
               : format(arena, "%s (array %zu)", path, record.index_in_group);
}

static bool is_duplicate_feed(InputFeeds feeds, const InputFeed *feed) {
    EACH_REF (other, feeds)
        if (other->input == feed->input && other->role == feed->role &&
            other->item_index == feed->item_index)
            return true;
    return false;
}

static bool add_feeds(NumpyReader *reader, const GroupMember *member, uint64_t offset) {
    const Dataset *dataset = reader->source->dataset;
    Arena *arena = reader->arena;
    NpyFile file;
    if (!npy_file_open(dataset->context, arena, member->path, &file)) return false;
    if (file.has_data_outside_archive)
        PUSH(arena, reader->unread_regions,
             format(arena, "the data outside the last archive of %s", file.path));
    for (size_t i = 0; i < file.names.count; i++) {
        const char *name = member->array_name ? member->array_name : file.names.items[i];
        // np.save gives an array no name, and np.savez calls the first unnamed one arr_0.
        bool is_unnamed = file.names.count == 1 && (!*name || string_equal(name, "arr_0"));
        PUSH(arena, reader->names, name);
        InputFeed feed;
        if (!feed_match_name(dataset->inputs, name, is_unnamed, &feed) ||
            is_duplicate_feed(reader->feeds, &feed)) {
            PUSH(arena, reader->unused_names, name);
            continue;
        }
        if (!npy_array_open(&file, i, offset, &feed.array)) return false;
        if (file.archive && feed.array.trailing_size)
            PUSH(arena, reader->unread_regions,
                 format(arena, "the data after %s", feed.array.location));
        PUSH(arena, reader->feeds, feed);
    }
    return true;
}

static const char *format_array_names(Arena *arena, Strings names) {
    if (!names.count) return "no arrays";
    if (!*names.items[0])
        return "one array with no name. Save an .npz file, or a directory with NAME.npy for each "
               "input";
    Text text = {.arena = arena};
    for (size_t i = 0; i < names.count; i++)
        append_list_item(&text, i, names.count, format(arena, "`%s`", names.items[i]));
    return text_get_string(&text);
}

static void close_record(NumpyReader *reader) {
    arena_free(reader->arena);
    reader->arena = nullptr;
    reader->feeds = (InputFeeds){};
    reader->names = reader->unused_names = reader->unread_regions = (Strings){};
}

// Whether `group` has one record, and is the file or directory that the user passed.
static bool is_whole_dataset(const NumpyReader *reader, const FileGroup *group) {
    const char *dataset_path = reader->source->dataset->path;
    size_t length = strlen(group->path);
    bool is_dataset_path = strncmp(dataset_path, group->path, length) == 0 &&
                           !dataset_path[length + strspn(dataset_path + length, "/")];
    return is_dataset_path && get_record_count(group) == 1;
}

static bool open_record(NumpyReader *reader, Record record) {
    const Dataset *dataset = reader->source->dataset;
    if (reader->arena && reader->record.group == record.group &&
        reader->record.index_in_group == record.index_in_group)
        return true;
    close_record(reader);
    Arena *arena = reader->arena = arena_new(dataset->arena);
    reader->record = record;
    const char *name = get_record_name(record, arena);
    bool succeeded = true;
    EACH_REF (member, record.group->members)
        succeeded =
            succeeded && add_feeds(reader, member, member->offsets.items[record.index_in_group]);
    succeeded = succeeded &&
                feeds_check(dataset, arena, name, format_array_names(arena, reader->names),
                            reader->feeds) &&
                infer_stacking(dataset->context, arena, name, reader->feeds, reader->stacked,
                               is_whole_dataset(reader, record.group), &reader->stacking) &&
                (reader->stacking.count ||
                 fail(dataset->context, "%s holds no samples: its arrays have 0 rows", name));
    if (!succeeded) close_record(reader);
    return succeeded;
}

// Samples -----------------------------------------------------------------------------------------

static Record find_record(const NumpyReader *reader, size_t sample_index) {
    size_t low = 0, high = reader->records.count - 1;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        if (reader->records.items[middle].first_sample <= sample_index)
            low = middle;
        else
            high = middle - 1;
    }
    return reader->records.items[low];
}

static const char *get_sample_name(const SampleSource *source, size_t index, Arena *arena) {
    Record record = find_record(source->reader, index);
    const char *name = get_record_name(record, arena);
    return record.count == 1 ? name : format(arena, "%s[%zu]", name, index - record.first_sample);
}

static bool read_sample(SampleSource *source, size_t index, Arena *arena, Arrays *arrays) {
    NumpyReader *reader = source->reader;
    Record record = find_record(reader, index);
    if (!open_record(reader, record)) return false;
    const char *name = get_sample_name(source, index, arena);
    if (reader->stacking.count != record.count)
        return fail(source->dataset->context, "%s changed while it was being read", name);
    return feeds_read(source->dataset, reader->feeds, index - record.first_sample, name, arena,
                      arrays);
}

// Opening -----------------------------------------------------------------------------------------

static void skip_unused_data(NumpyReader *reader) {
    Dataset *dataset = reader->source->dataset;
    EACH (name, reader->unused_names) {
        if (map_get(&reader->reported_names, name)) continue;
        map_put(dataset->arena, &reader->reported_names, name, reader);
        skip_item(dataset, SKIP_WARNING, format(reader->arena, "array `%s`", name),
                  format_unused_reason(reader->arena, dataset->inputs));
    }
    EACH (description, reader->unread_regions)
        skip_item(dataset, SKIP_WARNING, description,
                  "an .npz file cannot be appended to; give each np.savez call its own file");
}

static bool has_state_feed(InputFeeds feeds) {
    EACH_REF (feed, feeds)
        if (feed->input->state_output_name) return true;
    return false;
}

static bool add_record(NumpyReader *reader, Record record) {
    SampleSource *source = reader->source;
    Dataset *dataset = source->dataset;
    if (!open_record(reader, record))
        return skip_failed_item(dataset, get_record_name(record, dataset->arena));
    skip_unused_data(reader);
    record.first_sample = source->count;
    record.count = reader->stacking.count;
    PUSH(dataset->arena, reader->records, record);
    source->count += record.count;
    if (source->count > MAX_STACKED_SAMPLES && source->limit > MAX_STACKED_SAMPLES)
        return fail(dataset->context,
                    "%s holds more than the limit of %d samples; pass --max-samples to use fewer",
                    dataset->path, MAX_STACKED_SAMPLES);
    EACH_REF (feed, reader->feeds) dataset_mark_supplied(dataset, feed->input);
    if (has_state_feed(reader->feeds)) dataset->stateful_sample_count += record.count;
    if (reader->stacking.splits_batch)
        add_note(dataset->context,
                 "%s is read as %zu samples along its first axis; pass --stacked no to read it as "
                 "one sample",
                 dataset->path, record.count);
    dataset->pads_batches |= reader->stacking.pads_last_batch && source->count <= source->limit;
    return true;
}

static bool has_reached_limit(SampleSource *source) {
    source->dataset->has_unopened_files |= source->count >= source->limit;
    return source->count >= source->limit;
}

bool numpy_open(SampleSource *source) {
    Dataset *dataset = source->dataset;
    int stacked = STACKED_UNSPECIFIED;
    if (!parse_choice(dataset->context, "--stacked", dataset->options.stacked, "yes|no", &stacked))
        return false;
    NumpyReader *reader = source->reader =
        BOX(dataset->arena, NumpyReader, .source = source, .stacked = (StackedOption)stacked);
    source->read = read_sample;
    source->get_name = get_sample_name;

    FileGroups groups = group_numpy_files(source);
    EACH (group, groups) {
        if (has_reached_limit(source)) break;
        if (!find_group_records(dataset, group)) {
            if (!skip_failed_item(dataset, group->path)) return false;
            continue;
        }
        for (size_t i = 0; i < get_record_count(group) && !has_reached_limit(source); i++)
            if (!add_record(reader, (Record){.group = group, .index_in_group = i})) return false;
    }
    return true;
}
