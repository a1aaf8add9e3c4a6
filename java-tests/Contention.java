import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/**
 * For args[0] milliseconds, threads contend for a monitor and for a ReentrantLock, while a worker waits for work. It prints
 * the microseconds that they have waited for each lock. With a second argument, the threads are virtual.
 * -Dslowness=N makes them hold the locks for N times as long, for a machine on which taking one is slow.
 */
public class Contention {
    static final class Ledger {}

    static final int SLOWNESS = Integer.getInteger("slowness", 1);
    static final Ledger LEDGER = new Ledger();
    static final ReentrantLock LOCK = new ReentrantLock();
    static final AtomicLong monitorWait = new AtomicLong();
    static final AtomicLong lockWait = new AtomicLong();

    public static void main(String[] args) throws Exception {
        ThreadFactory factory = args.length > 1 ? Script.virtualThreads() : Thread::new;
        BlockingQueue<String> work = new LinkedBlockingQueue<>();
        Script.start(factory, "worker", () -> awaitWork(work));
        Script.begin();

        long end = Script.deadline(args[0]);
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            threads.add(Script.start(factory, "enterer", () -> repeat(end, Contention::enterMonitor)));
            threads.add(Script.start(factory, "locker", () -> repeat(end, Contention::takeLock)));
        }
        while (System.nanoTime() < end) {
            Thread.sleep(100);
            work.add("");
        }
        for (Thread thread : threads) {
            thread.join();
        }
        Script.end("monitor " + monitorWait.get() / 1000 + " lock " + lockWait.get() / 1000);
    }

    static void awaitWork(BlockingQueue<String> work) throws InterruptedException {
        while (true) {
            work.take();
        }
    }

    static void repeat(long end, Script.Step step) throws Exception {
        while (System.nanoTime() < end) {
            step.run();
            Thread.sleep(1);
        }
    }

    static void enterMonitor() throws InterruptedException {
        long start = System.nanoTime();
        synchronized (LEDGER) {
            monitorWait.addAndGet(System.nanoTime() - start);
            Thread.sleep(7 * SLOWNESS);
        }
    }

    static void takeLock() throws InterruptedException {
        long start = System.nanoTime();
        LOCK.lock();
        try {
            lockWait.addAndGet(System.nanoTime() - start);
            Thread.sleep(3 * SLOWNESS);
        } finally {
            LOCK.unlock();
        }
    }
}
