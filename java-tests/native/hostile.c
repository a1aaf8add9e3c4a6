/*
 * The native half of Hostile.java. Each way prints "ready" once the process is fit to be watched.
 *
 * "scribble", "lease" and "map" run in a forked child. That is a stand-in for a JVM: it has libjvm.so and all of a warm
 * JVM's structures, but none of the threads that would crash on what it does to them.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <jni.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_REGIONS = 256, LONGEST_NAME = 1000 };

static void say_ready(void) {
    if (write(STDOUT_FILENO, "ready\n", 6) < 0) _exit(1);
}

static void burn(unsigned long rounds) {
    for (volatile unsigned long left = rounds; left > 0; left--) {}
}

/* Returns in the child, which has an attach socket that nobody may use, and so is read without an agent. */
static void become_stand_in(void) {
    if (fork() > 0) {
        for (;;) pause();
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/tmp/.java_pid%d", getpid());
    unlink(address.sun_path);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *) &address, sizeof address) != 0 || listen(listener, 8) != 0) _exit(1);
    say_ready();
    close(accept(listener, NULL, NULL));
    unlink(address.sun_path);
}

static uint64_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 24;
}

/* Fills the code cache and the metadata, word by word, with cycles, huge sizes and pointers to each other. */
static void scribble(void) {
    static uint64_t *starts[MOST_REGIONS], *ends[MOST_REGIONS];
    int count = 0;
    char line[512], rights[5];
    unsigned long start, end, inode;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && count < MOST_REGIONS && fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx %4s %*x %*s %lu", &start, &end, rights, &inode) != 4 || rights[1] != 'w') continue;
        int holds_this_thread = start <= (unsigned long) line && (unsigned long) line < end;
        int is_jvms = strstr(line, "libjvm.so") || strstr(line, ".jsa") || (inode == 0 && end - start >= 64 * PAGE);
        if (is_jvms && !holds_this_thread && end - start <= 4096 * PAGE) {
            starts[count] = (uint64_t *) start;
            ends[count++] = (uint64_t *) end;
        }
    }
    if (maps) fclose(maps);
    become_stand_in();
    burn(300000000);
    for (uint64_t *last = starts[0]; count > 0; burn(1000)) {
        int region = (int) (next_random() % (unsigned) count);
        uint64_t *word = starts[region] + next_random() % (uint64_t) (ends[region] - starts[region]);
        uint64_t values[] = {(uint64_t) word, (uint64_t) last, 0x00ffffff00ffffff, 0x7fffffffffffffff, next_random()};
        *word = values[next_random() % 5];
        last = word;
    }
}

/* Runs in a file on which it holds a lease, which keeps anyone's open waiting for 45 s. */
static void hold_lease(void) {
    static const unsigned char endless_loops[] = {0xeb, 0xfe};
    int file = open("leased.so", O_RDWR | O_CREAT, 0644);
    if (write(file, endless_loops, sizeof endless_loops) < 0) _exit(1);
    become_stand_in();
    signal(SIGIO, SIG_IGN);
    void (*code)(void) = (void (*)(void)) mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    if (fcntl(file, F_SETLEASE, F_WRLCK) != 0) _exit(1);
    code();
}

static void map_without_end(void) {
    int file = open("/proc/self/exe", O_RDONLY);
    become_stand_in();
    for (;; burn(20000)) munmap(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), PAGE);
}

/* The agent's first connection, on which it sends its messages. */
static int agents_socket(void) {
    for (;; usleep(10000)) {
        for (int descriptor = 3; descriptor < 256; descriptor++) {
            int type = 0;
            socklen_t size = sizeof type;
            if (getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET) return descriptor;
        }
    }
}

static unsigned char *put_number(unsigned char *out, unsigned number) {
    for (; number >= 128; number >>= 7) *out++ = (unsigned char) (number | 128);
    *out++ = (unsigned char) number;
    return out;
}

/* In the agent's name, tells of problems and of ever more threads. */
static void flood(void) {
    enum { PROBLEM = 0, NOTES = 8, THREAD_NAME = 0 };
    say_ready();
    int socket = agents_socket();
    sleep(2);
    for (unsigned tid = 1 << 23;; tid++) {
        unsigned char message[LONGEST_NAME + 32] = {PROBLEM}, *out = message + 1;
        int is_note = tid % 16 != 0;
        if (is_note) {
            memcpy(message, (unsigned char[]){NOTES, 1, THREAD_NAME}, 3);
            out = put_number(put_number(message + 3, tid), 1);
        }
        out = put_number(out, LONGEST_NAME);
        memset(out, 'x', LONGEST_NAME);
        if (send(socket, message, (size_t) (out - message) + LONGEST_NAME + (size_t) is_note, MSG_NOSIGNAL) < 0) usleep(100);
    }
}

JNIEXPORT void Java_Hostile_turn(JNIEnv *env, jclass class, jstring how) {
    const char *way = how ? (*env)->GetStringUTFChars(env, how, NULL) : "";
    if (strcmp(way, "scribble") == 0) scribble();
    if (strcmp(way, "lease") == 0) hold_lease();
    if (strcmp(way, "map") == 0) map_without_end();
    if (strcmp(way, "flood") == 0) flood();
}
