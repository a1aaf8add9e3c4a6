/* A library that native_memory.c loads and unloads. It frees a block only in a later call than the one that made it. */
#include <cstdint>
#include <cstdlib>
#include <new>

static long calls;
static void *volatile held;
static volatile std::size_t too_much = SIZE_MAX / 4;
static char *volatile leaked;

/* Returns how often it has been called since it was loaded. */
extern "C" long use_plugin(std::size_t leak) {
    if (held) {
        std::free(held);
    }
    held = calls == 0 ? std::malloc(1000) : nullptr;
    if (leak > 0) {
        try {
            leaked = new char[too_much];
        } catch (const std::bad_alloc &) {
            leaked = new char[leak];
            delete[] leaked;
            leaked = new char[leak];
        }
    }
    return ++calls;
}
