package jitprof;

import java.util.concurrent.Callable;

/**
 * A named piece of work, such as one request, whose samples jitprof can show apart from the rest.
 *
 * <pre>{@code
 * try (Span span = Span.open("checkout")) {
 *     Future<Price> price = pool.submit(span.wrap(() -> priceOf(cart)));
 *     charge(price.get());
 * }
 * }</pre>
 *
 * <p>A span is recorded if {@code jitprof record --spans} is running when it is opened. Otherwise
 * it does nothing, so it can stay in production code.
 *
 * <p>Close a span on the thread that opened it. Any thread may rename it or wrap a task.
 */
public final class Span implements AutoCloseable {
    private static final long NOT_RECORDED = 0;
    private static final String UNNAMED = "unnamed";

    private final long id;
    private volatile String name;
    private boolean isClosed;

    private Span(long id, String name) {
        this.id = id;
        // A volatile write costs a fence, which a span that nothing records should not pay.
        if (id != NOT_RECORDED) {
            this.name = name == null ? UNNAMED : name;
        }
    }

    /**
     * Opens a span. The calling thread is in it until it is closed.
     *
     * @param name the kind of work, such as a route; null gives {@code "unnamed"}. Reports group
     *     spans by name, so leave out ids and other values that differ for each request.
     * @return the span, never null
     */
    public static Span open(String name) {
        return new Span(SpanHooks.open(), name);
    }

    /**
     * Changes the name, as when the route is known only after the request has been parsed. All of
     * the span's samples get the name that it has when it is closed.
     *
     * @param newName the name; null keeps the present one
     */
    public void rename(String newName) {
        if (id != NOT_RECORDED && newName != null) {
            name = newName;
        }
    }

    /**
     * Makes a task count for this span, on whichever thread runs it.
     *
     * @param task the work to hand to another thread
     * @return a task that does the same work; {@code task} itself if it is null or this span is not
     *     recorded
     */
    public Runnable wrap(Runnable task) {
        if (id == NOT_RECORDED || task == null) {
            return task;
        }
        return () -> {
            SpanHooks.enter(id);
            try {
                task.run();
            } finally {
                SpanHooks.leave(id);
            }
        };
    }

    /**
     * Makes a task with a result count for this span, on whichever thread runs it.
     *
     * @param <T> the type of the result
     * @param task the work to hand to another thread
     * @return a task that does the same work; {@code task} itself if it is null or this span is not
     *     recorded
     */
    public <T> Callable<T> wrap(Callable<T> task) {
        if (id == NOT_RECORDED || task == null) {
            return task;
        }
        return () -> {
            SpanHooks.enter(id);
            try {
                return task.call();
            } finally {
                SpanHooks.leave(id);
            }
        };
    }

    /** Ends the span. Further calls do nothing. */
    @Override
    public void close() {
        if (id != NOT_RECORDED && !isClosed) {
            isClosed = true;
            SpanHooks.close(id, name);
        }
    }
}
