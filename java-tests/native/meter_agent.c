/*
 * Measures the CPU time that another agent costs, on all threads, and prints "meter NANOSECONDS" at exit.
 *
 * Load it both before and after that agent. The JVM calls agents in order, so the two instances bracket each of its
 * callbacks on application threads. The Service Thread, which delivers the queued events, is counted whole,
 * and so are jitprof's own threads, until the JVM's death ends them.
 */
#include <glob.h>
#include <jvmti.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static jvmtiEnv *first;
static atomic_llong total;
static atomic_bool live;

static void bracket(const jvmtiEnv *jvmti) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    total += (jvmti == first ? -1 : 1) * (now.tv_sec * 1000000000LL + now.tv_nsec);
}

static void on_init(jvmtiEnv *jvmti, JNIEnv *env, jthread thread) {
    live = 1;
    bracket(jvmti);
}

static void on_bind(jvmtiEnv *jvmti, JNIEnv *env, jthread thread, jmethodID method, void *address, void **replacement) {
    bracket(jvmti);
}

static void on_stub(jvmtiEnv *jvmti, const char *name, const void *address, jint size) {
    if (!live) {
        bracket(jvmti);
    }
}

static void read_line(const char *task, const char *file, char *line, int size) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", task, file);
    FILE *in = fopen(path, "r");
    if (!in || !fgets(line, size, in)) {
        line[0] = 0;
    }
    if (in) {
        fclose(in);
    }
}

/* The CPU time of the threads whose names start with `prefix`. */
static long long time_of_threads(const char *prefix) {
    glob_t tasks;
    long long sum = 0;
    if (glob("/proc/self/task/*", 0, NULL, &tasks)) {
        return 0;
    }
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        char line[128];
        read_line(tasks.gl_pathv[i], "comm", line, sizeof line);
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            read_line(tasks.gl_pathv[i], "schedstat", line, sizeof line);
            sum += atoll(line);
        }
    }
    globfree(&tasks);
    return sum;
}

static void on_death(jvmtiEnv *jvmti, JNIEnv *env) {
    if (jvmti == first) {
        total += time_of_threads("jitprof-");
    }
    bracket(jvmti);
}

JNIEXPORT void Agent_OnUnload(JavaVM *vm) {
    long long service_thread = time_of_threads("Service Thread");
    if (first && service_thread > 0) {
        fprintf(stderr, "meter %lld\n", total + service_thread);
    }
    first = NULL;
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    static const jvmtiEvent events[] = {JVMTI_EVENT_VM_INIT, JVMTI_EVENT_VM_DEATH, JVMTI_EVENT_NATIVE_METHOD_BIND,
                                        JVMTI_EVENT_DYNAMIC_CODE_GENERATED};
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_native_method_bind_events = 1};
    jvmtiEventCallbacks callbacks = {.VMInit = on_init, .VMDeath = on_death, .NativeMethodBind = on_bind, .DynamicCodeGenerated = on_stub};
    int failed = (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
                 (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks);
    for (size_t i = 0; !failed && i < sizeof events / sizeof *events; i++) {
        failed = (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, events[i], NULL) != JVMTI_ERROR_NONE;
    }
    first = first ? first : jvmti;
    bracket(jvmti);
    return failed;
}
