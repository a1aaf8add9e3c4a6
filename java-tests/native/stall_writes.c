/* For LD_PRELOAD: while the file "stalled" exists, a write to a dump or a meta file waits, as on a frozen disk. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_of_the_agent(int descriptor) {
    char link[64];
    char path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/jit-");
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    while (access("stalled", F_OK) == 0 && is_of_the_agent(descriptor)) {
        usleep(1000);
    }
    return syscall(SYS_write, descriptor, bytes, size);
}
