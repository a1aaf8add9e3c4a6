// Preloaded into jitprof, this refuses to open another process's /proc/PID/syscall, as Yama refuses to read it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>

int open64(const char *path, int flags, ...) {
    if (strncmp(path, "/proc/", 6) == 0 && strstr(path, "/syscall") && !strstr(path, "/self/")) {
        errno = EPERM;
        return -1;
    }
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    return next(path, flags, mode);
}
