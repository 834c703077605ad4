// Ranges files. What loads must give a finite range, whatever the method.
#include "proto/ranges.pb-c.h"
#include "runtime/statistics/ranges_file.h"
#include "tests/fuzz/harness.h"

#include <math.h>
#include <xxhash.h>

// A mutated file fails the checksum, so an input without a header is wrapped as a file's contents.
static FuzzBytes add_checksum(Arena *arena, FuzzBytes input) {
    if (starts_with(input, "\n\n" RANGES_FORMAT)) return input;
    Qcc__RangesFile file = QCC__RANGES_FILE__INIT;
    file.format = RANGES_FORMAT;
    file.version = 1; // the same schema, with no model key to match
    file.contents = (ProtobufCBinaryData){.len = input.size, .data = (uint8_t *)input.data};
    file.checksum = XXH3_64bits(input.data, input.size);
    uint8_t *bytes = NEW_ARRAY(arena, uint8_t, qcc__ranges_file__get_packed_size(&file));
    return (FuzzBytes){.data = bytes, .size = qcc__ranges_file__pack(&file, bytes)};
}

static const Map *get_empty_index(void *index) {
    return index;
}

void fuzz_input(Context *context, FuzzBytes input) {
    const char *path = write_file("input.ranges", add_checksum(context->arena, input));
    RangeChoice choice = {(RangeMethod)(input.size % (METHOD_MSE + 1))};
    RangesTable table = {.context = context, .choice = choice};
    RangesMigration migration = {.get_format1_index = get_empty_index, .user = &(Map){}};
    for (int pass = 0; pass < 2; pass++) { // the second pass merges into the loaded table
        bool loaded = ranges_load(&table, path, migration);
        REQUIRE(context, loaded == !context->error);
        if (!loaded) return;
    }
    QuantScheme scheme = {.type = input.size % 3 ? DTYPE_S4 : DTYPE_S8,
                          .symmetric = input.size % 2};
    EACH (entry, table.entries) {
        if (!statistics_has_finite_values(entry->statistics)) continue;
        Range range = statistics_estimate_range(context, entry->statistics, choice, scheme);
        REQUIRE(context, isfinite(range.low) && isfinite(range.high) && range.low <= range.high);
    }
}
