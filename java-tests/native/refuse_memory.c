/* For LD_PRELOAD: refuses to open another process's memory, as Yama does for a user who is not root. */
#include "refuse_open.h"

static int refusal_of(const char *path) {
    return fnmatch("/proc/*/mem", path, 0) == 0 ? EACCES : 0;
}
