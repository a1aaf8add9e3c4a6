/* Another agent that puts its one wrapper around whatever Unsafe.park is bound to. */
#include <jvmti.h>
#include <string.h>

typedef void (*park_function)(JNIEnv *, jobject, jboolean, jlong);
static park_function volatile original;

static void wrapper(JNIEnv *env, jobject self, jboolean is_absolute, jlong time) {
    original(env, self, is_absolute, time);
}

static void on_bind(jvmtiEnv *jvmti, JNIEnv *env, jthread thread, jmethodID method, void *address, void **replacement) {
    char *name = NULL;
    if ((*jvmti)->GetMethodName(jvmti, method, &name, NULL, NULL) == JVMTI_ERROR_NONE && strcmp(name, "park") == 0) {
        original = (park_function) address;
        *replacement = (void *) wrapper;
    }
    (*jvmti)->Deallocate(jvmti, (unsigned char *) name);
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiCapabilities wanted = {.can_generate_native_method_bind_events = 1, .can_generate_early_vmstart = 1};
    jvmtiEventCallbacks callbacks = {.NativeMethodBind = on_bind};
    return (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_9) || (*jvmti)->AddCapabilities(jvmti, &wanted) ||
           (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
           (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_NATIVE_METHOD_BIND, NULL);
}
