// Hashes of file contents, for detecting changes. They are not cryptographic.
#pragma once

#include <stdint.h>

// Both return 0, or an errno.
int hash_descriptor(int descriptor, uint64_t *hash);
int hash_file(const char *path, uint64_t *hash);
