/* For LD_PRELOAD: empties a dump just after it has been mapped, as another process might. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap64(void *address, size_t size, int protection, int flags, int descriptor, off64_t offset) {
    void *mapping = (void *) syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
    char link[64];
    char path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".dump") && truncate(path, 0) != 0) {
        perror(path);
    }
    return mapping;
}
