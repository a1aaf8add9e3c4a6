/* Preloaded: the agent's writer thread cannot read the clock, on which Rust's standard library panics. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "jitprof-writer") == 0 ? -1 : (int) syscall(SYS_clock_gettime, clock, time);
}
