#include "runtime/support/file_hash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

int hash_descriptor(int descriptor, uint64_t *hash) {
    XXH3_state_t state = {};
    XXH3_64bits_reset(&state);
    char buffer[64 * 1024];
    ssize_t size;
    for (off_t offset = 0; (size = pread(descriptor, buffer, sizeof buffer, offset)) > 0;
         offset += size)
        XXH3_64bits_update(&state, buffer, (size_t)size);
    *hash = XXH3_64bits_digest(&state);
    return size ? errno : 0;
}

int hash_file(const char *path, uint64_t *hash) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return errno;
    int error = hash_descriptor(descriptor, hash);
    close(descriptor);
    return error;
}
