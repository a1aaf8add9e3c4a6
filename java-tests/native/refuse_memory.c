/* For LD_PRELOAD: refuses to read another process's memory, as Yama does for a user who is not root. */
#include "refuse_open.h"

#include <sys/uio.h>

static int refusal_of(const char *path) {
    return fnmatch("/proc/*/mem", path, 0) == 0 ? EACCES : 0;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count, const struct iovec *remote,
                         unsigned long remote_count, unsigned long flags) {
    errno = EPERM;
    return -1;
}
