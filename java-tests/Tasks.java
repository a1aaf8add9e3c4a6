import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Starts a thread for each task, beside one steady thread, for args[1] milliseconds. A task computes for args[0]
 * microseconds, half of them in each of two methods. With -Dlinger=N its thread then sleeps for N milliseconds, as one
 * that waits for a database does. It prints the microseconds of CPU time that each method has used.
 */
public class Tasks {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final long LINGER = Long.getLong("linger", 0);
    static final AtomicLong firstNanos = new AtomicLong();
    static final AtomicLong secondNanos = new AtomicLong();
    static final AtomicLong steadyNanos = new AtomicLong();
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        long half = Long.parseLong(args[0]) * 500;
        burn(100_000_000);
        Script.begin();
        long end = Script.deadline(args[1]);
        Thread steady = Script.start("steady", () -> {
            while (System.nanoTime() < end) {
                steady();
            }
        });
        Semaphore done = new Semaphore(0);
        while (System.nanoTime() < end) {
            Script.start("task", () -> {
                firstHalf(half);
                secondHalf(half);
                done.release();
                Thread.sleep(LINGER);
            });
            done.acquire();
        }
        steady.join();
        Script.end("first " + firstNanos.get() / 1000 + " second " + secondNanos.get() / 1000
                + " steady " + steadyNanos.get() / 1000);
    }

    static void firstHalf(long nanoseconds) {
        firstNanos.addAndGet(burn(nanoseconds));
    }

    static void secondHalf(long nanoseconds) {
        secondNanos.addAndGet(burn(nanoseconds));
    }

    static void steady() {
        steadyNanos.addAndGet(burn(10_000_000));
    }

    /** Uses at least this much CPU time, and returns how much. */
    static long burn(long nanoseconds) {
        long start = THREADS.getCurrentThreadCpuTime();
        long used;
        do {
            long state = sink;
            for (int i = 0; i < 5000; i++) {
                state = (state ^ (state >>> 29)) * 31 + i;
            }
            sink = state;
            used = THREADS.getCurrentThreadCpuTime() - start;
        } while (used < nanoseconds);
        return used;
    }
}
