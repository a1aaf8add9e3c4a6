/* For LD_PRELOAD: refuses to tell what the process's own threads wait for, as the kernel does to one with file capabilities. */
#include "refuse_open.h"

static int refusal_of(const char *path) {
    return fnmatch("/proc/self/task/*/syscall", path, 0) == 0 ? EACCES : 0;
}
