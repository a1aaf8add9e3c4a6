/* Another agent that rebinds a native method: it adds 1000 to the result of Natives.spinWide. */
#include <jvmti.h>
#include <string.h>

typedef jlong (*spin_wide)(JNIEnv *, jclass, jint, jlong, jlong, jlong, jlong, jlong, jlong, jlong);
static spin_wide original;

static jlong wrapper(JNIEnv *env, jclass class, jint rounds, jlong a, jlong b, jlong c, jlong d, jlong e, jlong f, jlong g) {
    return original(env, class, rounds, a, b, c, d, e, f, g) + 1000;
}

static void on_bind(jvmtiEnv *jvmti, JNIEnv *env, jthread thread, jmethodID method, void *address, void **replacement) {
    char *name = NULL;
    if ((*jvmti)->GetMethodName(jvmti, method, &name, NULL, NULL) == JVMTI_ERROR_NONE && strcmp(name, "spinWide") == 0) {
        original = (spin_wide) address;
        *replacement = (void *) wrapper;
    }
    (*jvmti)->Deallocate(jvmti, (unsigned char *) name);
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_native_method_bind_events = 1};
    jvmtiEventCallbacks callbacks = {.NativeMethodBind = on_bind};
    return (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_NATIVE_METHOD_BIND, NULL);
}
