/*
 * Stands for the `java` of Alpine: it runs a JDK that was built for glibc under musl's loader and C library. Build it with
 * musl-gcc and -rdynamic, and put the JDK's lib and lib/server on LD_LIBRARY_PATH, with an empty ld-linux library.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <jni.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What the JDK needs of glibc, and musl lacks. */
void *__sched_cpualloc(size_t count) { return malloc(count / 8 + sizeof(long)); }
void __sched_cpufree(void *set) { free(set); }
void *__rawmemchr(const void *bytes, int wanted) { return memchr(bytes, wanted, PTRDIFF_MAX); }
char *__strdup(const char *text) { return strdup(text); }
char *__strtok_r(char *text, const char *separators, char **rest) { return strtok_r(text, separators, rest); }
void *dlvsym(void *library, const char *name, const char *version) { return dlsym(library, name); }
int malloc_trim(size_t padding) { return 0; }

typedef int (*Launch)(int, char **, int, const char **, int, const char **, const char *, const char *, const char *,
                      const char *, jboolean, jboolean, jboolean, jint);

int main(int argc, char **argv) {
    void *launcher = dlopen("libjli.so", RTLD_NOW | RTLD_GLOBAL);
    if (!launcher) return fprintf(stderr, "%s\n", dlerror());
    Launch launch = (Launch) dlsym(launcher, "JLI_Launch");
    return launch(argc, argv, 0, NULL, 0, NULL, "0", "0", "java", "java", JNI_FALSE, JNI_TRUE, JNI_FALSE, 0);
}
