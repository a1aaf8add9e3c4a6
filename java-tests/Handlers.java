import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicLong;

/**
 * For args[0] milliseconds, virtual threads run two handlers, and it prints how often each has worked, in equal slices.
 * They yield far below the handler, so that its frame stays on the heap. Each kind of thread ends in a method of its own,
 * which tells the true handler.
 */
public class Handlers {
    static final long SLICE = 200_000;
    static final AtomicLong orderSlices = new AtomicLong();
    static final AtomicLong searchSlices = new AtomicLong();
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        ThreadFactory factory = Script.virtualThreads();
        Script.begin();
        long end = Script.deadline(args[0]);
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            threads.add(Script.start(factory, "orders", () -> handleOrder(end)));
            threads.add(Script.start(factory, "searches", () -> handleSearch(end)));
        }
        for (Thread thread : threads) {
            thread.join();
        }
        Script.end("orders " + orderSlices + " searches " + searchSlices);
    }

    static void handleOrder(long end) {
        filter(20, end, true);
    }

    static void handleSearch(long end) {
        filter(20, end, false);
    }

    static void filter(int depth, long end, boolean isOrder) {
        if (depth > 0) {
            filter(depth - 1, end, isOrder);
        } else {
            serve(end, isOrder);
        }
    }

    static void serve(long end, boolean isOrder) {
        while (System.nanoTime() < end) {
            Thread.yield();
            if (isOrder) {
                workForOrder();
            } else {
                workForSearch();
            }
        }
    }

    static void workForOrder() {
        sink = new byte[30_000];
        Script.spin(3 * SLICE);
        orderSlices.addAndGet(3);
    }

    static void workForSearch() {
        sink = new byte[10_000];
        Script.spin(SLICE);
        searchSlices.addAndGet(1);
    }
}
