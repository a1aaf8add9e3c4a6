import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import javax.management.NotificationEmitter;

/** Works for args[0] milliseconds while a listener holds the thread that delivers the JVM's events about code. */
public class HeldService {
    static volatile long sink;

    public static void main(String[] args) throws InterruptedException {
        CountDownLatch held = new CountDownLatch(1);
        for (GarbageCollectorMXBean collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            ((NotificationEmitter) collector).addNotificationListener((notification, unused) -> {
                held.countDown();
                LockSupport.parkNanos(60_000_000_000L);
            }, null, null);
        }
        System.gc();
        held.await();
        for (long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000; System.nanoTime() < end; ) {
            sink = Gen0000000.renamed_method__(10_000);
        }
    }
}
