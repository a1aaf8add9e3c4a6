/* The native half of Unpacked.java, for x86-64. */
#include <jni.h>

/* Exported, so that it keeps its name in a library that is rebuilt from memory. */
JNIEXPORT __attribute__((noinline)) jlong crunch(jint rounds) {
    register unsigned long state __asm__("rbp") = (unsigned long) rounds;
    for (jint i = 0; i < rounds; i++) {
        state = (state ^ (state >> 29)) * 31 + 1;
        __asm__ volatile("" : "+r"(state));
    }
    return (jlong) (state >> 1);
}

JNIEXPORT jlong Java_Unpacked_burn(JNIEnv *env, jclass class, jint rounds) {
    return crunch(rounds) + 1;
}

JNIEXPORT jlong Java_Unpacked_sparse(JNIEnv *env, jclass class, jint rounds) {
    /* The JVM touches the stack well below each Java frame, so this has to reach past that. */
    volatile char untouched[256 * 1024];
    untouched[0] = 1;
    return crunch(rounds) + untouched[0];
}
