#include "runtime/support/temporary_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char *get_temporary_directory() {
    const char *directory = getenv("TMPDIR");
    return directory && *directory ? directory : P_tmpdir;
}

int file_open_unlinked() {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/.qcc-XXXXXX", get_temporary_directory()) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) unlink(path);
    return descriptor;
}

int file_write_at(int descriptor, const void *bytes, size_t size, off_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(descriptor, (const char *)bytes + done, size - done, offset + (off_t)done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? errno : ENOSPC;
    }
    return 0;
}

int file_read_at(int descriptor, void *bytes, size_t size, off_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, (char *)bytes + done, size - done, offset + (off_t)done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? errno : EIO;
    }
    return 0;
}
