import jitprof.Span;

/** Makes the spans of {@link Shop} with our library. */
public class LibraryTracer extends Shop.Tracer {
    private final ThreadLocal<Span> current = new ThreadLocal<>();

    @Override
    public void inSpan(String name, Runnable work) {
        try (Span span = Span.open(name)) {
            current.set(span);
            work.run();
        }
    }

    @Override
    public Runnable handOver(Runnable work) {
        return current.get().wrap(work);
    }
}
