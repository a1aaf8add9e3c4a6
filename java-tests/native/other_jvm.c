/*
 * A program that stands for a JVM other than HotSpot. It loads the agent argv[1] twice at start-up and once by an
 * attach, and prints the three results. Its JavaVM has no functions, so any call of the agent's would crash it.
 */
#include <dlfcn.h>
#include <jni.h>
#include <stdio.h>

typedef jint (*EntryPoint)(JavaVM *, char *, void *);

int main(int argc, char **argv) {
    static const struct JNIInvokeInterface_ no_functions;
    JavaVM vm = &no_functions;
    void *agent = dlopen(argv[1], RTLD_NOW);
    const char *entry_points[] = {"Agent_OnLoad", "Agent_OnLoad", "Agent_OnAttach"};
    for (int i = 0; agent && i < 3; i++) {
        printf("%d\n", ((EntryPoint) dlsym(agent, entry_points[i]))(&vm, "", NULL));
    }
    return !agent;
}
