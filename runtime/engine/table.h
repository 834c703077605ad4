// The contents of a `table` item: a tree of JSON values.
#pragma once

#include "runtime/ir/datum.h"

typedef struct Table {
    const char *key; // within the parent, if that is an object
    Datum value;     // of an array, the values of its items; of an object, its keys
    Vec(const struct Table *) children;
    Map children_by_key;
    Vec(const struct Table *) glob_children; // those with `*` or `?` in the key
} Table;

// Follows `keys` from `table`. A string selects the member with that key, or else the first whose
// key is a glob that matches it. An integer selects an item. Returns none if there is no such
// value.
Datum table_look_up(const Table *table, DatumList keys);
