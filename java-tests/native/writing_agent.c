/* Appends each method's code to a file before its callback returns, and does nothing else: the least that an agent
 * which loses nothing in a crash can cost. */
#include <jvmti.h>
#include <stdlib.h>
#include <unistd.h>

static int file;

static void on_stub(jvmtiEnv *jvmti, const char *name, const void *address, jint size) {
    if (write(file, address, (size_t) size) != size) {
        abort();
    }
}

static void on_method(jvmtiEnv *jvmti, jmethodID method, jint size, const void *address, jint map_length,
                      const jvmtiAddrLocationMap *map, const void *info) {
    on_stub(jvmti, "", address, size);
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_compiled_method_load_events = 1};
    jvmtiEventCallbacks callbacks = {.CompiledMethodLoad = on_method, .DynamicCodeGenerated = on_stub};
    char path[] = "code-XXXXXX";
    file = mkstemp(path);
    return file < 0 || (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_LOAD, NULL) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_DYNAMIC_CODE_GENERATED, NULL);
}
