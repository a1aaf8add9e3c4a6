/* Preloaded: the agent's writer thread is told that it has written more than it had, on which Rust's standard library panics. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *bytes, size_t size) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "jitprof-writer") == 0 ? (ssize_t) size + 1 : syscall(SYS_write, file, bytes, size);
}
