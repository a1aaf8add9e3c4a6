/*
 * Reports code with ranges that no real code has to the agent that is loaded after it, as the JVM's replay can.
 *
 * It gets at that agent's callbacks by standing in for GetEnv and SetEventCallbacks. Each lie is named "lie". The one
 * true report, of a part of the interpreter, is named "truth".
 */
#include <jvmti.h>
#include <stdint.h>
#include <string.h>

static struct JNIInvokeInterface_ real_vm, our_vm;
static struct jvmtiInterface_1_ real_jvmti, our_jvmti;
static jvmtiEnv *their_jvmti;
static jvmtiEventCallbacks theirs;
static const char *interpreter;

static jvmtiError set_callbacks(jvmtiEnv *jvmti, const jvmtiEventCallbacks *callbacks, jint size) {
    memcpy(&theirs, callbacks, (size_t) size < sizeof theirs ? (size_t) size : sizeof theirs);
    return real_jvmti.SetEventCallbacks(jvmti, callbacks, size);
}

static jint get_env(JavaVM *vm, void **env, jint version) {
    jint status = real_vm.GetEnv(vm, env, version);
    if (status == JNI_OK && !their_jvmti && (version & JVMTI_VERSION_MASK_INTERFACE_TYPE) == JVMTI_VERSION_INTERFACE_JVMTI) {
        their_jvmti = *env;
        our_jvmti = real_jvmti = **their_jvmti;
        our_jvmti.SetEventCallbacks = set_callbacks;
        *their_jvmti = &our_jvmti;
    }
    return status;
}

static void on_stub(jvmtiEnv *jvmti, const char *name, const void *address, jint size) {
    if (strcmp(name, "Interpreter") == 0) {
        interpreter = address;
    }
}

static void on_init(jvmtiEnv *jvmti, JNIEnv *env, jthread thread) {
    const struct {
        const void *address;
        jint size;
    } lies[] = {
        {interpreter, INT32_MAX}, {interpreter, 1 << 20}, {interpreter, -1}, {(void *) 8, 64}, {(void *) -8, 64}, {&theirs, 64},
    };
    for (size_t i = 0; i < sizeof lies / sizeof *lies; i++) {
        theirs.DynamicCodeGenerated(their_jvmti, "lie", lies[i].address, lies[i].size);
        theirs.CompiledMethodLoad(their_jvmti, NULL, lies[i].size, lies[i].address, 0, NULL, NULL);
    }
    theirs.DynamicCodeGenerated(their_jvmti, "truth", interpreter + 64, 64);
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved) {
    jvmtiEnv *jvmti = NULL;
    jvmtiEventCallbacks callbacks = {.VMInit = on_init, .DynamicCodeGenerated = on_stub};
    int failed = (*vm)->GetEnv(vm, (void **) &jvmti, JVMTI_VERSION_1_2) ||
                 (*jvmti)->SetEventCallbacks(jvmti, &callbacks, sizeof callbacks) ||
                 (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_VM_INIT, NULL) ||
                 (*jvmti)->SetEventNotificationMode(jvmti, JVMTI_ENABLE, JVMTI_EVENT_DYNAMIC_CODE_GENERATED, NULL);
    our_vm = real_vm = **vm;
    our_vm.GetEnv = get_env;
    *vm = &our_vm;
    return failed;
}
