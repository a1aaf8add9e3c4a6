import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/**
 * Serves requests, of which one in ten waits for stock, and one in seven ends in an exception. Each
 * hands some work to a pool. All of a request's work is in methods that say whether it is odd or even.
 *
 * <p>Arguments: the class of a {@link Tracer}, platform or virtual, and the number of requests.
 */
public class Shop {
    /** Makes no spans. */
    public static class Tracer {
        public void inSpan(String name, Runnable work) {
            work.run();
        }

        public Runnable handOver(Runnable work) {
            return work;
        }
    }

    static final List<Long> LATENCIES = Collections.synchronizedList(new ArrayList<>());
    static final AtomicLong IN_SLOW = new AtomicLong();
    static final AtomicLong WAITED = new AtomicLong();
    static Tracer tracer;
    static ExecutorService pool;

    static void spin(long microseconds) {
        long end = System.nanoTime() + 1000 * microseconds;
        while (System.nanoTime() < end) {
            continue;
        }
    }

    static void awaitStock() {
        long start = System.nanoTime();
        while (System.nanoTime() - start < 60_000_000) {
            LockSupport.parkNanos(60_000_000 - (System.nanoTime() - start));
        }
        WAITED.addAndGet(System.nanoTime() - start);
    }

    static void priceOdd() {
        spin(1000);
    }

    static void priceEven() {
        spin(1000);
    }

    static void serve(int request, Runnable price) {
        spin(1000);
        // It is not waited for, so that a request's samples add up to its own time and the pool's.
        pool.execute(tracer.handOver(price));
        LockSupport.parkNanos(6_000_000);
        if (request % 20 == 0 || request % 20 == 9) {
            awaitStock();
        }
        if (request % 7 == 0) {
            throw new IllegalStateException("sold out");
        }
    }

    static void serveOdd(int request) {
        serve(request, Shop::priceOdd);
    }

    static void serveEven(int request) {
        serve(request, Shop::priceEven);
    }

    static void checkout(int request) {
        if (request % 2 == 0) {
            tracer.inSpan("even", () -> serveEven(request));
        } else {
            tracer.inSpan("odd", () -> serveOdd(request));
        }
    }

    static void betweenRequests() {
        spin(500);
        LockSupport.parkNanos(3_000_000);
    }

    static void work(AtomicInteger left) {
        for (int request = left.getAndDecrement(); request > 0; request = left.getAndDecrement()) {
            int number = request;
            long start = System.nanoTime();
            try {
                tracer.inSpan("Shop.checkout", () -> checkout(number));
            } catch (IllegalStateException expected) {
                // The request counts like any other.
            }
            long latency = System.nanoTime() - start;
            LATENCIES.add(latency);
            IN_SLOW.addAndGet(latency > 50_000_000 ? latency : 0);
            betweenRequests();
        }
    }

    static ExecutorService executor(String kind, int size) throws Exception {
        return kind.equals("virtual")
                ? (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null)
                : Executors.newFixedThreadPool(size);
    }

    public static void main(String[] arguments) throws Exception {
        tracer = (Tracer) Class.forName(arguments[0]).getConstructor().newInstance();
        pool = executor(arguments[1], 2);
        ExecutorService workers = executor(arguments[1], 3);
        // This loads the tracer's classes.
        tracer.inSpan("warm-up", () -> tracer.handOver(() -> {}).run());
        int requests = Integer.parseInt(arguments[2]);
        Script.begin();
        AtomicInteger left = new AtomicInteger(requests);
        workers.invokeAll(Collections.nCopies(3, Executors.callable(() -> work(left))));
        workers.shutdown();
        pool.shutdown();
        Collections.sort(LATENCIES);
        long p99 = LATENCIES.get(requests * 99 / 100);
        long share = 100 * WAITED.get() / Math.max(1, IN_SLOW.get());
        Script.end("p99 in ns: " + p99 + ", percent of the slow in the wait: " + share + " of " + LATENCIES.size());
    }
}
