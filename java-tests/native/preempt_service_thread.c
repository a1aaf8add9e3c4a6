/* For LD_PRELOAD: takes the processor from the JVM's Service Thread for a millisecond each time that it wakes, as a busy
 * machine might. It then takes its event in the middle of a collection that begins meanwhile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum { DELAY_MICROSECONDS = 1000 };

static int (*real_wait)(pthread_cond_t *, pthread_mutex_t *);
static int (*real_timed_wait)(pthread_cond_t *, pthread_mutex_t *, const struct timespec *);

__attribute__((constructor)) static void find_real_waits(void) {
    real_wait = dlsym(RTLD_NEXT, "pthread_cond_wait");
    real_timed_wait = dlsym(RTLD_NEXT, "pthread_cond_timedwait");
}

static int after_waking(int result) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (strcmp(name, "Service Thread") == 0) {
        const struct timespec delay = {.tv_nsec = DELAY_MICROSECONDS * 1000L};
        nanosleep(&delay, NULL);
    }
    return result;
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    return after_waking(real_wait(condition, mutex));
}

/* JDK 25's Service Thread also wakes every second by itself. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    return after_waking(real_timed_wait(condition, mutex, deadline));
}
