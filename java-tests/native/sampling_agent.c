// An agent whose attach succeeds only if it could sample allocations, which just one agent at a time can.
#include <jvmti.h>

JNIEXPORT jint JNICALL Agent_OnAttach(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti;
    if ((*vm)->GetEnv(vm, (void **)&jvmti, JVMTI_VERSION_1_2) != JNI_OK) {
        return JNI_ERR;
    }
    jvmtiCapabilities wanted = {.can_generate_sampled_object_alloc_events = 1};
    jvmtiError error = (*jvmti)->AddCapabilities(jvmti, &wanted);
    (*jvmti)->DisposeEnvironment(jvmti);
    return error == JVMTI_ERROR_NONE ? JNI_OK : JNI_ERR;
}
