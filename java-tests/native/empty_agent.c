/* Asks for the code events and ignores them: what any such agent costs the JVM. */
#include <jvmti.h>

static void on_method(jvmtiEnv *jvmti, jmethodID method, jint size, const void *address, jint map_length,
                      const jvmtiAddrLocationMap *map, const void *info) {}

static void on_stub(jvmtiEnv *jvmti, const char *name, const void *address, jint size) {}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_compiled_method_load_events = 1};
    jvmtiEventCallbacks callbacks = {.CompiledMethodLoad = on_method, .DynamicCodeGenerated = on_stub};
    return (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_LOAD, NULL) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_DYNAMIC_CODE_GENERATED, NULL);
}
