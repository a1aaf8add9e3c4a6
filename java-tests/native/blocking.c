/* The native half of Blocking. */
#include <jni.h>
#include <poll.h>
#include <time.h>

/* Neither call is restarted after a signal handler, whatever flags that has. */
JNIEXPORT jint JNICALL Java_Blocking_waitsEndedEarly(JNIEnv *env, jclass class) {
    struct timespec moment = {0, 1000};
    return (nanosleep(&moment, NULL) != 0) + (poll(NULL, 0, 0) != 0);
}
