/* For LD_PRELOAD: makes opening some files fail. The file that includes this says which. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The error with which opening the path fails, or 0 if it may be opened. */
static int refusal_of(const char *path);

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    int refusal = refusal_of(path);
    if (refusal != 0) {
        errno = refusal;
        return -1;
    }
    return (int) syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
