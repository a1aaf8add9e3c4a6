/* For LD_PRELOAD: refuses to make pages executable, as a hardened system would. The JVM maps its code directly. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int mprotect(void *address, size_t size, int protection) {
    if (protection == (PROT_READ | PROT_EXEC)) {
        errno = EACCES;
        return -1;
    }
    return (int) syscall(SYS_mprotect, address, size, protection);
}
