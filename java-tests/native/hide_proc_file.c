/* For LD_PRELOAD: has the kernel lack the file of each thread that the variable HIDDEN names, as gVisor lacks some. */
#include "refuse_open.h"

#include <stdlib.h>
#include <string.h>

static int refusal_of(const char *path) {
    const char *name = strrchr(path, '/');
    const char *hidden = getenv("HIDDEN");
    return name != NULL && hidden != NULL && strcmp(name + 1, hidden) == 0 ? ENOENT : 0;
}
