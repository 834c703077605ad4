#include "runtime/statistics/ranges_file.h"

#include "proto/ranges.pb-c.h"
#include "runtime/statistics/accumulator.h"
#include "runtime/support/file.h"
#include "runtime/support/output.h"

#include <errno.h>
#include <xxhash.h>

// The table ---------------------------------------------------------------------------------------

static RangesEntry *find_entry(const RangesTable *table, const Fingerprint *key) {
    return map_find(&table->entries_by_key, key, sizeof *key);
}

static RangesEntry *find_or_add_entry(RangesTable *table, Fingerprint key, const char *name) {
    Arena *arena = table->context->arena;
    void **slot = map_find_or_insert(arena, &table->entries_by_key, &key, sizeof key);
    if (!*slot)
        PUSH(arena, table->entries,
             *slot = BOX(arena, RangesEntry, .key = key, .name = format(arena, "%s", name)));
    return *slot;
}

bool ranges_contain(const RangesTable *table, const Value *value) {
    const RangesEntry *entry = find_entry(table, value->key);
    return entry && entry->file_count == table->file_count;
}

void ranges_apply(const RangesTable *table, Value *value) {
    const RangesEntry *entry = find_entry(table, value->key);
    if (entry && entry->statistics) statistics_merge(value->statistics, entry->statistics);
}

void ranges_store(RangesTable *table, const Value *value) {
    RangesEntry *entry = find_or_add_entry(table, *value->key, value->name);
    entry->statistics = value->statistics;
    entry->file_count = table->file_count;
}

// Writing -----------------------------------------------------------------------------------------

static Qcc__HistogramSide *build_histogram_side_message(Arena *arena, const Histogram *histogram,
                                                        Sign sign) {
    const uint64_t *counts = histogram_get_counts(histogram, sign);
    uint32_t first = 0, end = BINS_PER_SIGN;
    while (end > 0 && !counts[end - 1]) end--;
    while (first < end && !counts[first]) first++;

    Qcc__HistogramSide *side = NEW(arena, Qcc__HistogramSide);
    qcc__histogram_side__init(side);
    side->lowest_octave = (uint32_t)histogram->lowest_octave[sign];
    side->first_bin = first;
    side->counts = (uint64_t *)counts + first;
    side->n_counts = end - first;
    return side;
}

static Qcc__Histogram *build_histogram_message(Arena *arena, const Histogram *histogram) {
    Qcc__Histogram *message = NEW(arena, Qcc__Histogram);
    qcc__histogram__init(message);
    message->zeros = histogram->zeros;
    message->positive = build_histogram_side_message(arena, histogram, POSITIVE);
    message->negative = build_histogram_side_message(arena, histogram, NEGATIVE);
    return message;
}

static Qcc__MovingAverage *build_average_message(Arena *arena, const Statistics *statistics) {
    Qcc__MovingAverage *message = NEW(arena, Qcc__MovingAverage);
    qcc__moving_average__init(message);
    message->constant = statistics->choice.averaging_constant;
    message->count = statistics->average.count;
    message->first_low = statistics->average.first_low;
    message->first_high = statistics->average.first_high;
    message->low = statistics->average.low;
    message->high = statistics->average.high;
    return message;
}

static ProtobufCBinaryData wrap_key(const Fingerprint *key) {
    return (ProtobufCBinaryData){.len = sizeof *key, .data = (uint8_t *)key};
}

static Qcc__ValueRanges *build_value_message(Arena *arena, const RangesEntry *entry) {
    const Statistics *statistics = entry->statistics;
    Qcc__ValueRanges *message = NEW(arena, Qcc__ValueRanges);
    qcc__value_ranges__init(message);
    message->key = wrap_key(&entry->key);
    message->name = (char *)entry->name;
    message->element_count = statistics->element_count;
    message->non_finite = statistics->non_finite;
    message->low = statistics->min_max.low;
    message->high = statistics->min_max.high;
    message->average = build_average_message(arena, statistics);
    if (statistics->histogram)
        message->histogram = build_histogram_message(arena, statistics->histogram);
    return message;
}

static ProtobufCBinaryData pack_message(Arena *arena, const ProtobufCMessage *message) {
    uint8_t *bytes = arena_alloc(arena, 1, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){.len = protobuf_c_message_pack(message, bytes), .data = bytes};
}

static bool write_table(const RangesTable *table, Arena *arena, const char *path) {
    Qcc__Ranges ranges = QCC__RANGES__INIT;
    ranges.sample_count = table->provenance.sample_count;
    ranges.random = table->provenance.random;
    ranges.has_model_key = true;
    ranges.model_key = wrap_key(&table->model_key);
    ranges.values = NEW_ARRAY(arena, Qcc__ValueRanges *, table->entries.count);
    EACH (entry, table->entries)
        if (entry->file_count == table->file_count)
            ranges.values[ranges.n_values++] = build_value_message(arena, entry);

    Qcc__RangesFile file = QCC__RANGES_FILE__INIT;
    file.format = RANGES_FORMAT;
    file.version = RANGES_VERSION;
    file.contents = pack_message(arena, &ranges.base);
    file.checksum = XXH3_64bits(file.contents.data, file.contents.len);
    if (file.contents.len > INT32_MAX)
        return fail(table->context, "%s: the statistics take more than the format's 2 GiB", path);
    ProtobufCBinaryData bytes = pack_message(arena, &file.base);
    return output_write_file(table->context, path, bytes.data, bytes.len);
}

bool ranges_save(const RangesTable *table, const char *path) {
    Arena *scratch = arena_new(table->context->arena);
    bool saved = write_table(table, scratch, path);
    arena_free(scratch);
    return saved;
}

// Reading -----------------------------------------------------------------------------------------

static void free_message(void *message) {
    protobuf_c_message_free_unpacked(message, nullptr);
}

static void *unpack_message(Arena *arena, const ProtobufCMessageDescriptor *type,
                            const uint8_t *bytes, size_t size) {
    errno = 0;
    ProtobufCMessage *message = protobuf_c_message_unpack(type, nullptr, size, bytes);
    if (!message && errno == ENOMEM) arena_fail_out_of_memory(arena);
    if (message) arena_defer(arena, free_message, message);
    return message;
}

static bool is_valid_histogram_side(const Qcc__HistogramSide *side) {
    return side->lowest_octave <= MAX_LOWEST_OCTAVE &&
           (uint64_t)side->first_bin + side->n_counts <= BINS_PER_SIGN;
}

static bool is_valid_average(const Qcc__MovingAverage *average) {
    return isfinite(average->first_low + average->first_high + average->low + average->high);
}

static bool are_valid_ranges(const Qcc__Ranges *ranges) {
    for (size_t i = 0; i < ranges->n_values; i++) {
        const Qcc__ValueRanges *value = ranges->values[i];
        bool is_empty = value->low == INFINITY && value->high == -INFINITY;
        bool is_finite_range =
            isfinite(value->low) && isfinite(value->high) && value->low <= value->high;
        if (!(is_finite_range || is_empty) || !is_valid_average(value->average) ||
            value->key.len != sizeof(Fingerprint))
            return false;
        if (value->histogram && !(is_valid_histogram_side(value->histogram->positive) &&
                                  is_valid_histogram_side(value->histogram->negative)))
            return false;
    }
    return true;
}

static Qcc__Ranges *unpack_contents(Arena *arena, const Qcc__RangesFile *file) {
    ProtobufCBinaryData contents = file->contents;
    if (file->checksum != XXH3_64bits(contents.data, contents.len)) return nullptr;
    Qcc__Ranges *ranges =
        unpack_message(arena, &qcc__ranges__descriptor, contents.data, contents.len);
    return ranges && are_valid_ranges(ranges) ? ranges : nullptr;
}

// Returns nullptr after `fail`.
static Qcc__Ranges *read_ranges(Context *context, Arena *arena, const char *path,
                                uint32_t *version) {
    MappedFile mapped;
    if (!file_map(context, arena, path, &mapped)) return nullptr;
    const Qcc__RangesFile *file =
        unpack_message(arena, &qcc__ranges_file__descriptor, mapped.bytes, mapped.size);
    Qcc__Ranges *ranges = nullptr;
    if (!file || !string_equal(file->format, RANGES_FORMAT))
        fail(context, "%s is truncated, or is not a ranges file from `qcc calibrate`", path);
    else if (!(*version = file->version) || *version > RANGES_VERSION)
        fail(context,
             "%s has ranges format version %u, and this qcc reads versions 1 to %d: update qcc, or "
             "run `qcc calibrate` again",
             path, file->version, RANGES_VERSION);
    else if (!(ranges = unpack_contents(arena, file)))
        fail(context, "%s is corrupt", path);
    return ranges;
}

static void read_histogram_side(Histogram *histogram, Sign sign, const Qcc__HistogramSide *side) {
    histogram->lowest_octave[sign] = (int)side->lowest_octave;
    uint64_t *counts = histogram->counts + (size_t)sign * BINS_PER_SIGN + side->first_bin;
    for (size_t i = 0; i < side->n_counts; i++) counts[i] = side->counts[i];
}

static bool merge_value(Context *context, const char *path, Statistics *statistics,
                        const Qcc__ValueRanges *saved, Histogram *scratch_histogram) {
    const Qcc__MovingAverage *average = saved->average;
    RangeChoice choice = statistics->choice;
    if (choice.method == METHOD_MOVING_AVERAGE && average->constant != choice.averaging_constant)
        return fail(context, "%s holds moving averages with a constant of %g, not %g", path,
                    average->constant, choice.averaging_constant);
    if (statistics->histogram) {
        if (!saved->histogram)
            return fail(context, "%s holds no histograms, which this method needs", path);
        *scratch_histogram = (Histogram){.zeros = saved->histogram->zeros};
        read_histogram_side(scratch_histogram, POSITIVE, saved->histogram->positive);
        read_histogram_side(scratch_histogram, NEGATIVE, saved->histogram->negative);
    }
    Statistics later = statistics_create_empty(choice, scratch_histogram);
    later.min_max = (Range){.low = saved->low, .high = saved->high};
    later.element_count = saved->element_count;
    later.non_finite = saved->non_finite;
    later.average = (MovingAverage){.count = average->count,
                                    .first_low = average->first_low,
                                    .first_high = average->first_high,
                                    .low = average->low,
                                    .high = average->high};
    statistics_merge(statistics, &later);
    return true;
}

static bool fail_other_model(Context *context, const char *path, const char *additional_cause) {
    return fail(context, "%s was calibrated on another model%s; run `qcc calibrate` on this one",
                path, additional_cause);
}

// Replaces the keys of a format 1 file by those of the current format.
static bool migrate_format1(Context *context, const char *path, RangesMigration migration,
                            Qcc__Ranges *ranges) {
    const Map *values_by_key = migration.get_format1_index(migration.user);
    if (!values_by_key) return false;
    size_t found_count = 0;
    for (size_t i = 0; i < ranges->n_values; i++) {
        Qcc__ValueRanges *saved = ranges->values[i];
        const Value *value = map_find(values_by_key, saved->key.data, saved->key.len);
        found_count += value != nullptr;
        if (value && value->key) memcpy(saved->key.data, value->key, saved->key.len);
    }
    return found_count >= values_by_key->count ||
           fail_other_model(context, path,
                            ", or with rules or options that prepare it differently");
}

static bool load_file(RangesTable *table, Arena *arena, const char *path,
                      RangesMigration migration) {
    Context *context = table->context;
    uint32_t version;
    Qcc__Ranges *ranges = read_ranges(context, arena, path, &version);
    if (!ranges || (version == 1 && !migrate_format1(context, path, migration, ranges)))
        return false;
    if (version > 1 &&
        (ranges->model_key.len != sizeof table->model_key ||
         memcmp(ranges->model_key.data, &table->model_key, sizeof table->model_key) != 0))
        return fail_other_model(context, path, "");

    Histogram *scratch_histogram = NEW(arena, Histogram);
    for (size_t i = 0; i < ranges->n_values; i++) {
        const Qcc__ValueRanges *saved = ranges->values[i];
        Fingerprint key;
        memcpy(&key, saved->key.data, sizeof key);
        RangesEntry *entry = find_or_add_entry(table, key, saved->name);
        if (entry->file_count != table->file_count)
            continue; // a duplicate key, or missing from an earlier file
        if (!entry->statistics)
            entry->statistics = statistics_new(context, table->choice, table->for_every_method);
        if (!merge_value(context, path, entry->statistics, saved, scratch_histogram)) return false;
        entry->file_count++;
    }
    table->file_count++;
    table->provenance.sample_count += ranges->sample_count;
    table->provenance.random |= ranges->random != 0;
    return true;
}

bool ranges_load(RangesTable *table, const char *path, RangesMigration migration) {
    Arena *scratch = arena_new(table->context->arena);
    bool loaded = load_file(table, scratch, path, migration);
    arena_free(scratch);
    return loaded;
}
