package jitprof;

/**
 * The calls by which {@link Span} reaches jitprof's agent.
 *
 * <p>The agent replaces the bodies of these methods while a recording with {@code --spans} runs,
 * and finds them by name and signature. Neither may change.
 */
final class SpanHooks {
    private SpanHooks() {}

    /** Puts the calling thread in a new span. Returns its id, or 0 if nothing is recording. */
    static long open() {
        return 0;
    }

    /** Ends a span, on the thread that opened it. */
    static void close(long id, String name) {}

    /** The calling thread works for that span until it calls {@link #leave}. */
    static void enter(long id) {}

    /** The calling thread returns to the span that it was in before {@link #enter}, if any. */
    static void leave(long id) {}
}
