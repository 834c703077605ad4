#include "runtime/support/resources.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool has_memory_limit() {
    return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}

bool can_map_memory(size_t mebibytes) {
    size_t size = mebibytes << 20;
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory != MAP_FAILED && munmap(memory, size) == 0;
}

static void *wait_for_mutex(void *mutex) {
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return nullptr;
}

bool can_start_threads(Arena *arena, int count) {
    enum { HEADROOM_MIB = 16 };
    pthread_t *threads = NEW_ARRAY(arena, pthread_t, count);
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    int started_count = 0;
    while (started_count < count &&
           pthread_create(&threads[started_count], nullptr, wait_for_mutex, &mutex) == 0)
        started_count++;
    bool can_start = started_count == count && can_map_memory(HEADROOM_MIB);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < started_count; i++) pthread_join(threads[i], nullptr);
    pthread_mutex_destroy(&mutex);
    return can_start;
}

size_t get_resident_size() {
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file) return 0;
    char line[128];
    const char *second_field = fgets(line, sizeof line, file) ? strchr(line, ' ') : nullptr;
    fclose(file);
    return second_field ? strtoul(second_field, nullptr, 10) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}
