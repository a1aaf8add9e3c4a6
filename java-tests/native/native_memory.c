/* The native methods of NativeLeaks and NativeHabits: each way to allocate, and the habits that hooks must not upset. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <jni.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MEGABYTE = 1000000, PAGE = 4096, READ_WRITE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

/* Pointers in data have relocations of their own kind. They also keep the compiler from removing a call. */
static void *(*volatile malloc_in_data)(size_t) = malloc;
static void (*volatile free_in_data)(void *) = free;
static void *volatile sink;

static void *allocate(const char *call, size_t size) {
    void *block = NULL;
    if (!strcmp(call, "malloc")) {
        block = malloc(size);
    } else if (!strcmp(call, "calloc")) {
        block = calloc(size / 10, 10);
    } else if (!strcmp(call, "realloc")) {
        block = realloc(malloc_in_data(3 * size), size);
    } else if (!strcmp(call, "aligned_alloc")) {
        block = aligned_alloc(32, size);
    } else if (!strcmp(call, "posix_memalign")) {
        block = posix_memalign(&block, 64, size) ? NULL : block;
    } else if (!strcmp(call, "pointer")) {
        block = malloc_in_data(size);
    } else if (!strcmp(call, "unseen_free")) {
        block = malloc(size);
    } else if (!strcmp(call, "mremap")) {
        block = mremap(mmap(NULL, PAGE, READ_WRITE, PRIVATE, -1, 0), PAGE, size, MREMAP_MAYMOVE);
    } else if (!strcmp(call, "mmap")) {
        /* Reserves, commits, and gives back a part at each end, in two ways. */
        char *start = mmap(NULL, size + 40 * PAGE, PROT_NONE, PRIVATE, -1, 0);
        mmap(start, size + 40 * PAGE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0);
        mmap(start, 20 * PAGE, PROT_NONE, PRIVATE | MAP_FIXED, -1, 0);
        munmap(start + (size / PAGE + 21) * PAGE, 20 * PAGE);
        block = start + 20 * PAGE;
    }
    return block;
}

JNIEXPORT jlong Java_NativeLeaks_allocate(JNIEnv *env, jclass class, jstring name, jlong size) {
    const char *call = (*env)->GetStringUTFChars(env, name, NULL);
    void *block = allocate(call, size);
    (*env)->ReleaseStringUTFChars(env, name, call);
    return (intptr_t) block;
}

JNIEXPORT void Java_NativeLeaks_release(JNIEnv *env, jclass class, jstring name, jlong address, jlong size) {
    const char *call = (*env)->GetStringUTFChars(env, name, NULL);
    void *block = (void *) (intptr_t) address;
    if (!strcmp(call, "mmap") || !strcmp(call, "mremap")) {
        munmap(block, size);
    } else if (!strcmp(call, "pointer")) {
        free_in_data(block);
    } else if (!strcmp(call, "unseen_free")) {
        ((void (*)(void *)) dlsym(RTLD_DEFAULT, "free"))(block);
    } else {
        free(block);
    }
    (*env)->ReleaseStringUTFChars(env, name, call);
}

JNIEXPORT jlong Java_NativeLeaks_bytesInUse(JNIEnv *env, jclass class) {
#ifdef __GLIBC__
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
#else
    return 0;
#endif
}

static void pause_for_milliseconds(long count) {
    nanosleep(&(struct timespec){.tv_nsec = count * 1000000}, NULL);
}

static void churn(int count) {
    for (int i = 0; i < count; i++) {
        free_in_data(malloc_in_data(1 + i % 2000));
    }
}

static void allocate_in_handler(int number) {
    sink = malloc(5000);
    free(sink);
}

/* Each habit returns a number that it would return without a profiler too. */
static long signals(void) {
    static char small_stack[16384];
    stack_t stack = {.ss_sp = small_stack, .ss_size = sizeof small_stack};
    struct sigaction action = {.sa_handler = allocate_in_handler, .sa_flags = SA_ONSTACK};
    long raised = sigaltstack(&stack, NULL) || sigaction(SIGUSR1, &action, NULL) ? -1 : 0;
    while (raised >= 0 && raised < 300 && !raise(SIGUSR1)) {
        raised++;
    }
    return raised;
}

static long forks(void) {
    long clean_exits = 0;
    for (int i = 0; i < 5; i++) {
        pid_t child = fork();
        if (child == 0) {
            churn(5000);
            sink = malloc(500 * MEGABYTE);
            _exit(0);
        }
        int status = 1;
        clean_exits += waitpid(child, &status, 0) == child && status == 0;
    }
    return clean_exits;
}

static long errors(void) {
    long kept = 0;
    for (int i = 0; i < 100; i++) {
        errno = EDOM;
        churn(1);
        kept += errno == EDOM;
        kept += malloc_in_data(SIZE_MAX / 2) == NULL && errno == ENOMEM;
    }
    return kept;
}

static long failed_realloc(void) {
    sink = malloc(30 * MEGABYTE);
    static void *volatile moved;
    moved = realloc(sink, SIZE_MAX / 2);
    return moved ? 0 : 30 * MEGABYTE;
}

static _Atomic(void *) handed_over;

static void *swap_blocks(void *unused) {
    for (int i = 0; i < 3000; i++) {
        free(atomic_exchange(&handed_over, malloc(20000)));
    }
    return NULL;
}

/* Each thread frees what others have allocated, and gets those addresses again at once. */
static long handovers(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, swap_blocks, NULL);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    free(atomic_exchange(&handed_over, NULL));
    return 0;
}

/* Only this library's RUNPATH leads to the plugin. Counts the loads that found it as new. */
static long load_plugin(int flags, int times, int milliseconds, size_t leak) {
    long fresh = 0;
    for (int i = 0; i < times; i++) {
        void *plugin = dlopen("plugin.so", flags);
        if (!plugin) {
            return -1;
        }
        long (*use)(size_t) = dlsym(plugin, "use_plugin");
        fresh += use(0) == 1;
        pause_for_milliseconds(milliseconds);
        use(leak);
        dlclose(plugin);
    }
    return fresh;
}

/* A pool of the program's own, as an allocator that is linked in would have. */
static long pool(void) {
    memset((void *) syscall(SYS_mmap, NULL, 60 * MEGABYTE, READ_WRITE, PRIVATE, -1, 0), 1, 60 * MEGABYTE);
    return 60 * MEGABYTE;
}

/* Leaks twice as much as it touches. */
static long half_touched(void) {
    for (int i = 0; i < 80; i++) {
        sink = memset(mmap(NULL, 2 * MEGABYTE, READ_WRITE, PRIVATE, -1, 0), 1, MEGABYTE);
        madvise(sink, 2 * MEGABYTE, MADV_NOHUGEPAGE);
        madvise((char *) sink + (MEGABYTE / PAGE + 1) * PAGE, MEGABYTE - PAGE, MADV_DONTNEED);
    }
    return 80 * MEGABYTE;
}

/* The few small blocks that stay keep glibc from returning the large ones between them. */
static long fragments(void) {
    static void *blocks[5000];
    for (int i = 0; i < 5000; i++) {
        blocks[i] = memset(malloc(20000), 1, 20000);
        sink = malloc(2000);
    }
    for (int i = 0; i < 5000; i++) {
        free(blocks[i]);
    }
    return 5000 * 20000;
}

/* More blocks than a profiler can follow one by one. */
static long many_blocks(void) {
    for (int i = 0; i < 400000; i++) {
        sink = malloc(100);
        if (i % 1000 == 0) {
            pause_for_milliseconds(2);
        }
    }
    return 400000 * 100;
}

/* The nanoseconds of a million pairs of calls. */
static long pairs(void) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    churn(MEGABYTE);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec;
}

static long unloads(void) {
    return load_plugin(RTLD_NOW, 400, 0, 0);
}

static long late_library(void) {
    return load_plugin(RTLD_LAZY, 1, 500, 40 * MEGABYTE);
}

static long deep_binding(void) {
#ifdef RTLD_DEEPBIND
    return load_plugin(RTLD_LAZY | RTLD_DEEPBIND, 3, 100, 0);
#else
    return -1;
#endif
}

JNIEXPORT jlong Java_NativeHabits_run(JNIEnv *env, jclass class, jstring name) {
#define HABIT(function) {#function, function}
    static const struct {
        const char *name;
        long (*run)(void);
    } habits[] = {HABIT(signals),   HABIT(forks),       HABIT(errors), HABIT(failed_realloc), HABIT(handovers),
                  HABIT(pool),      HABIT(half_touched), HABIT(pairs), HABIT(unloads),        HABIT(late_library),
                  HABIT(fragments), HABIT(many_blocks), HABIT(deep_binding)};
    const char *wanted = (*env)->GetStringUTFChars(env, name, NULL);
    long result = -1;
    for (size_t i = 0; i < sizeof habits / sizeof *habits; i++) {
        if (!strcmp(habits[i].name, wanted)) {
            result = habits[i].run();
        }
    }
    (*env)->ReleaseStringUTFChars(env, name, wanted);
    return result;
}
