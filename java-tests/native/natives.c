/* The native half of Natives.java. */
#include <jni.h>
#include <signal.h>

/* Inlined, so that the functions below are leaves that need no frame of their own. */
static inline __attribute__((always_inline)) jlong churn(jint rounds) {
    unsigned long state = (unsigned long) rounds;
    for (jint i = 0; i < rounds; i++) {
        state = (state ^ (state >> 29)) * 31 + 1;
    }
    return (jlong) (state >> 1);
}

JNIEXPORT void Java_Natives_empty(JNIEnv *env, jclass class) {}

JNIEXPORT jlong Java_Natives_spin(JNIEnv *env, jclass class, jint rounds) {
    return churn(rounds);
}

JNIEXPORT jlong Java_Natives_spinWide(JNIEnv *env, jclass class, jint rounds, jlong a, jlong b, jlong c, jlong d,
                                      jlong e, jlong f, jlong g) {
    return churn(rounds) ^ (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g);
}

static jlong positive(JNIEnv *env, jclass class, jint rounds) {
    return churn(rounds);
}

static jlong negative(JNIEnv *env, jclass class, jint rounds) {
    return -churn(rounds);
}

JNIEXPORT void Java_Natives_register(JNIEnv *env, jclass class, jint which) {
    JNINativeMethod method = {"registered", "(I)J", which ? (void *) negative : (void *) positive};
    (*env)->RegisterNatives(env, class, &method, 1);
}

static volatile jlong handler_state;

static void spin_in_handler(int number) {
    handler_state = churn(100000 + (jint) (handler_state & 1));
}

JNIEXPORT void Java_Natives_raise(JNIEnv *env, jclass class) {
    struct sigaction action = {.sa_handler = spin_in_handler};
    sigaction(SIGWINCH, &action, NULL);
    raise(SIGWINCH);
}

JNIEXPORT void Java_Natives_fail(JNIEnv *env, jclass class, jstring message) {
    const char *text = (*env)->GetStringUTFChars(env, message, NULL);
    (*env)->ThrowNew(env, (*env)->FindClass(env, "java/lang/IllegalStateException"), text);
    (*env)->ReleaseStringUTFChars(env, message, text);
}

JNIEXPORT jobject Java_Natives_callBack(JNIEnv *env, jobject self, jobject kept, jint depth) {
    (*env)->CallVoidMethod(env, self, (*env)->GetMethodID(env, (*env)->GetObjectClass(env, self), "calledBack", "(I)V"), depth);
    return (*env)->ExceptionCheck(env) ? NULL : kept;
}

JNIEXPORT jint Java_Natives_critical(JNIEnv *env, jclass class, jbyteArray bytes) {
    return 1;
}

JNIEXPORT jint JavaCritical_Natives_critical(jint length, const jbyte *bytes) {
    return 2;
}
