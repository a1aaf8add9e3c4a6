import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/** Runs args[0] virtual threads, or with "switch" prints the nanoseconds that a switch takes. Needs JDK 21. */
public class VirtualThreads {
    public static void main(String[] args) throws Exception {
        Executor threads = (Executor) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        boolean timed = args[0].equals("switch");
        int atOnce = timed ? 1 : 10_000;
        Semaphore room = new Semaphore(atOnce);
        AtomicLong result = new AtomicLong(timed ? Long.MAX_VALUE : 0);
        for (int n = 0; n < (timed ? 20 : Integer.parseInt(args[0])); n++) {
            room.acquire();
            long number = n;
            threads.execute(() -> {
                long start = System.nanoTime();
                for (int i = 0; i < (timed ? 50_000 : 1); i++) {
                    Thread.yield();
                }
                long each = (System.nanoTime() - start) / 50_000;
                result.updateAndGet(old -> timed ? Math.min(old, each) : old + Gen0000000.renamed_method__(number % 2000));
                room.release();
            });
        }
        room.acquire(atOnce);
        System.out.println(result);
    }
}
