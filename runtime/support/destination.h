// Resolution of output paths, and writing to destinations that cannot be replaced by a rename.
#pragma once

#include "runtime/support/context.h"

typedef enum DestinationKind {
    DESTINATION_FILE,            // a regular file, or a path that does not exist yet
    DESTINATION_NULL_DEVICE,     // discards all data
    DESTINATION_STANDARD_OUTPUT, // "-", or another name of descriptor 1
    DESTINATION_STREAM,          // a FIFO, a character device, or a descriptor such as /dev/fd/3
} DestinationKind;

typedef struct OutputDestination {
    DestinationKind kind;
    const char *path;  // path of a file, with the symbolic links of its last component resolved
    const char *error; // why it cannot be written, or nullptr
} OutputDestination;

OutputDestination resolve_destination(Arena *arena, const char *path);
bool destination_is_terminal(OutputDestination destination);

// Copies the whole file `source` to a destination that is not a file. Opening a FIFO blocks until
// it has a reader. Returns 0, or an errno.
int copy_to_stream(int source, OutputDestination destination);
