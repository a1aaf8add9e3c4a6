/* Preloaded: the agent's writer thread cannot read the date, on which Rust's standard library panics. It holds no lock then. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (clock == CLOCK_REALTIME && strcmp(name, "jitprof-writer") == 0) return -1;
    return (int) syscall(SYS_clock_gettime, clock, time);
}
