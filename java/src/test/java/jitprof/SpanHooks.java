package jitprof;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Stands in for the hooks as the agent rewrites them. Test classes come first on the path. */
final class SpanHooks {
    /** Each call, after the name of its thread. */
    static final List<String> CALLS = Collections.synchronizedList(new ArrayList<>());
    static volatile long nextId;

    private SpanHooks() {}

    static long open() {
        return nextId;
    }

    static void close(long id, String name) {
        note("close " + id + " " + name);
    }

    static void enter(long id) {
        note("enter " + id);
    }

    static void leave(long id) {
        note("leave " + id);
    }

    static void note(String call) {
        CALLS.add(Thread.currentThread().getName() + ": " + call);
    }
}
