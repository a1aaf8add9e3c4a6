import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;

/**
 * For args[0] milliseconds, threads take turns at one lock, of the kind args[1]: "monitor" or "lock". They hold it three times as
 * long in slowQuery as in quickSum. With args[2] "virtual", they are. Prints the microseconds of both.
 */
public class Holders {
    static final class Table {}

    static final Table TABLE = new Table();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final LongAdder SLOW = new LongAdder();
    static final LongAdder QUICK = new LongAdder();

    public static void main(String[] args) throws Exception {
        ThreadFactory threads = args[2].equals("virtual") ? Script.virtualThreads() : Thread::new;
        Script.begin();
        long end = Script.deadline(args[0]);
        Thread[] all = new Thread[4];
        for (int i = 0; i < all.length; i++) {
            all[i] = Script.start(threads, "user", () -> {
                while (System.nanoTime() < end) {
                    hold(args[1], SLOW, Holders::slowQuery);
                    hold(args[1], QUICK, Holders::quickSum);
                }
            });
        }
        for (Thread thread : all) {
            thread.join();
        }
        Script.end("slow " + SLOW + " quick " + QUICK);
    }

    static void hold(String kind, LongAdder sum, Script.Step step) throws Exception {
        if (kind.equals("monitor")) {
            synchronized (TABLE) {
                measure(sum, step);
            }
        } else {
            LOCK.lock();
            try {
                measure(sum, step);
            } finally {
                LOCK.unlock();
            }
        }
        outside();
    }

    static void measure(LongAdder sum, Script.Step step) throws Exception {
        long start = System.nanoTime();
        step.run();
        sum.add((System.nanoTime() - start) / 1000);
    }

    static void slowQuery() throws InterruptedException {
        Thread.sleep(27);
    }

    static void quickSum() {
        Script.spin(9_000_000);
    }

    static void outside() throws InterruptedException {
        Thread.sleep(1);
    }
}
