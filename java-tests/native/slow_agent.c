/* Now and then keeps the JVM's Service Thread busy for 150 ms, as if it were starved. All events about compiled methods
 * are then late, for every agent. */
#include <jvmti.h>
#include <time.h>

enum { UNLOADS_BETWEEN_STALLS = 100, STALL_MILLISECONDS = 150 };

static long long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void on_unload(jvmtiEnv *jvmti, jmethodID method, const void *address) {
    static int unloads;
    if (unloads++ % UNLOADS_BETWEEN_STALLS == 0) {
        long long end = milliseconds() + STALL_MILLISECONDS;
        while (milliseconds() < end) {
        }
    }
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_compiled_method_load_events = 1};
    jvmtiEventCallbacks callbacks = {.CompiledMethodUnload = on_unload};
    return (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_UNLOAD, NULL);
}
