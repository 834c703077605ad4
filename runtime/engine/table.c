#include "runtime/engine/table.h"

static const Table *find_child(const Table *table, Datum key) {
    if (key.kind == DATUM_INT)
        return (uint64_t)key.integer < table->children.count ? table->children.items[key.integer]
                                                             : nullptr;
    if (key.kind != DATUM_STRING) return nullptr;
    const Table *exact = map_get(&table->children_by_key, key.string);
    EACH (child, table->glob_children)
        if (!exact && string_matches_glob(child->key, key.string)) return child;
    return exact;
}

Datum table_look_up(const Table *table, DatumList keys) {
    EACH (key, keys)
        if (!(table = find_child(table, key))) return NONE;
    return table->value;
}
