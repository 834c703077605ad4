// Grouping the NumPy files, and the arrays in them, that belong to the same samples. Private to
// runtime/dataset.
#pragma once

#include "runtime/dataset/dataset.h"

typedef struct GroupMember {
    const char *path;
    const char *array_name; // as in an .npz file; nullptr if the path does not name an input
    Vec(uint64_t) offsets;  // offsets of the arrays in an .npy file; only 0 for an .npz file
} GroupMember;

// One .npz or .npy file, or an .npy file for each input. The arrays at index k of the members'
// offsets are record k of the group, which is read like one .npz file.
typedef struct FileGroup {
    const char *path; // path of the file, or of the directory of several
    Vec(GroupMember) members;
} FileGroup;
typedef Vec(FileGroup *) FileGroups;

FileGroups group_numpy_files(const SampleSource *source);

// Sets the members' offsets, and skips the bytes that follow the last array of a file. False after
// `fail`.
bool find_group_records(Dataset *dataset, FileGroup *group);
