import java.util.concurrent.locks.LockSupport;

/** For args[0] milliseconds, many virtual threads take short naps, and so contend for the queue of their alarms. Needs JDK 21. */
public class Sleepers {
    public static void main(String[] args) throws Exception {
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        Runnable task = () -> napUntil(end);
        for (int i = 0; i < 500; i++) {
            Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task);
        }
        Thread.sleep(Long.parseLong(args[0]));
    }

    static void napUntil(long end) {
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(1_000_000);
        }
    }
}
