import one.profiler.Span;

/**
 * Serves args[0] requests. One in ten is slow, because it runs {@code planted} and then sleeps.
 * Each is in a span of async-profiler, and {@code between} is in none.
 */
public class NestedCalls {
    private static volatile long sink;

    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[0]);
        for (int number = 0; number < count; number++) {
            long start = Span.start();
            handle(number % 10 == 9);
            Span.end(start, "GET /cart");
            between();
        }
    }

    static void handle(boolean isSlow) throws Exception {
        parse();
        query(isSlow);
    }

    static void query(boolean isSlow) throws Exception {
        if (isSlow) {
            planted();
            Thread.sleep(120);
        }
    }

    static void parse() {
        spin(3);
    }

    static void planted() {
        spin(40);
    }

    static void between() {
        spin(3);
    }

    private static void spin(int milliseconds) {
        long end = System.nanoTime() + milliseconds * 1_000_000L;
        while (System.nanoTime() < end) {
            for (int step = 0; step < 5000; step++) {
                sink += step;
            }
        }
    }
}
