import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadFactory;

/** For args[0] milliseconds, forty virtual threads compute, and give their carrier to the next in turn. Needs JDK 21. */
public class Yielders {
    static final int THREADS = 40;

    public static void main(String[] args) throws Exception {
        ThreadFactory virtual = Script.virtualThreads();
        Script.begin();
        long end = Script.deadline(args[0]);
        CountDownLatch done = new CountDownLatch(THREADS);
        for (int i = 0; i < THREADS; i++) {
            Script.start(virtual, "", () -> {
                work(end);
                done.countDown();
            });
        }
        done.await();
        Script.end("");
    }

    static void work(long end) {
        while (System.nanoTime() < end) {
            Script.spin(2_000_000);
            Thread.yield();
        }
    }
}
