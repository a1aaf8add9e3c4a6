import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Splits the same work between one steady thread and many small ones, for args[1] milliseconds. With "pool", those are
 * 1,000 threads that wake now and then. With "short", each piece of work gets a new thread. At the end it prints the CPU
 * time that each side has used for its work.
 */
public class Shares {
    static final int POOL_SIZE = 1000;
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final AtomicLong smallNanos = new AtomicLong();
    static long steadyNanos;
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        boolean hasPool = args[0].equals("pool");
        for (int i = 0; i < 200; i++) {
            work();
        }
        long end = System.nanoTime() + Long.parseLong(args[1]) * 1_000_000;
        Thread[] pool = new Thread[hasPool ? POOL_SIZE : 0];
        for (int i = 0; i < pool.length; i++) {
            pool[i] = new Thread(() -> serve(end), "a-pool-with-a-long-name-" + i);
            pool[i].setDaemon(true);
            pool[i].start();
        }
        System.out.println("ready");
        while (System.nanoTime() < end) {
            if (!hasPool) {
                new Thread(Shares::small).start();
            }
            steady();
            Thread.sleep(1);
        }
        System.out.println("small " + smallNanos + " steady " + steadyNanos);
    }

    static void serve(long end) {
        try {
            while (true) {
                Thread.sleep(ThreadLocalRandom.current().nextInt(2 * POOL_SIZE));
                if (System.nanoTime() < end) {
                    small();
                }
            }
        } catch (InterruptedException unexpected) {
            throw new IllegalStateException(unexpected);
        }
    }

    static void small() {
        smallNanos.addAndGet(work());
    }

    static void steady() {
        steadyNanos += work();
    }

    /** Takes some tenths of a millisecond, and returns how many nanoseconds. */
    static long work() {
        long start = THREADS.getCurrentThreadCpuTime();
        for (int i = 0; i < 100; i++) {
            sink = mix(i);
        }
        return THREADS.getCurrentThreadCpuTime() - start;
    }

    static long mix(long state) {
        for (int i = 0; i < 3000; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        return state;
    }
}
