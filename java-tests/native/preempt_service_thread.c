/* For LD_PRELOAD: takes the processor from the JVM's Service Thread for a millisecond each time that it wakes, as a busy
 * machine might. It then takes its event in the middle of a collection that begins meanwhile. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum { DELAY_MICROSECONDS = 1000 };

typedef int (*WaitFunction)(pthread_cond_t *, pthread_mutex_t *);

static WaitFunction real_wait;

__attribute__((constructor)) static void find_real_wait(void) {
    real_wait = (WaitFunction) dlsym(RTLD_NEXT, "pthread_cond_wait");
}

int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    int result = real_wait(condition, mutex);
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (strcmp(name, "Service Thread") == 0) {
        const struct timespec delay = {.tv_nsec = DELAY_MICROSECONDS * 1000L};
        nanosleep(&delay, NULL);
    }
    return result;
}
