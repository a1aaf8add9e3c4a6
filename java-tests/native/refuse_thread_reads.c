// Preloaded into jitprof, this refuses to open another process's /proc/PID/syscall, as Yama refuses to read it.
#include "refuse_open.h"

static int refusal_of(const char *path) {
    if (fnmatch("/proc/self/*", path, 0) == 0) {
        return 0;
    }
    return fnmatch("/proc/*/syscall", path, 0) == 0 ? EPERM : 0;
}
