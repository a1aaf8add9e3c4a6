/* For LD_PRELOAD: refuses to tell what the process's own threads wait for, as the kernel does to one with file capabilities. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (fnmatch("/proc/self/task/*/syscall", path, 0) == 0) {
        errno = EACCES;
        return -1;
    }
    return (int) syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
