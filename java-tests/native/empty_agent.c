/*
 * Asks for the code events and ignores them: what any such agent costs the JVM.
 * With any option, it also avoids the JVM's crash that src/agent/code/dequeue_race.rs describes.
 */
#define _GNU_SOURCE
#include <jvmti.h>
#include <stdio.h>
#include <unistd.h>

static _Atomic int service_thread;

static void on_method(jvmtiEnv *jvmti, jmethodID method, jint size, const void *address, jint map_length,
                      const jvmtiAddrLocationMap *map, const void *info) {
    if (service_thread == 0) {
        service_thread = gettid();
    }
}

static void on_stub(jvmtiEnv *jvmti, const char *name, const void *address, jint size) {}

static void wait_until_service_thread_sleeps(jvmtiEnv *jvmti) {
    char path[64], state = 'R';
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", service_thread);
    while (state == 'R') {
        FILE *stat = fopen(path, "r");
        if (!stat) {
            return;
        }
        if (fscanf(stat, "%*d (%*[^)]) %c", &state) != 1) {
            state = '?';
        }
        fclose(stat);
        usleep(100);
    }
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    int is_careful = options && *options;
    jvmtiCapabilities wanted = {.can_generate_compiled_method_load_events = 1, .can_generate_garbage_collection_events = is_careful};
    jvmtiEventCallbacks callbacks = {
        .CompiledMethodLoad = on_method, .DynamicCodeGenerated = on_stub, .GarbageCollectionStart = wait_until_service_thread_sleeps};
    return (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (is_careful && (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_GARBAGE_COLLECTION_START, NULL)) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_LOAD, NULL) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_DYNAMIC_CODE_GENERATED, NULL);
}
