import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.locks.LockSupport;

/**
 * For args[0] milliseconds, takes turns between computing and waits that last about as long as copying a stack.
 * Prints the microseconds that this took, and those in which the kernel had the thread running or ready to run.
 */
public class BriefWaits {
    static volatile long sink;

    static long microsecondsRunnable() throws IOException {
        String[] counts = Files.readAllLines(Paths.get("/proc/thread-self/schedstat")).get(0).split(" ");
        return (Long.parseLong(counts[0]) + Long.parseLong(counts[1])) / 1000;
    }

    static void takeTurns(long end) {
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(1000);
            for (int i = 0; i < 5000; i++) {
                sink += i;
            }
        }
    }

    public static void main(String[] args) throws IOException {
        long runnableBefore = microsecondsRunnable();
        long start = System.nanoTime();
        takeTurns(start + Long.parseLong(args[0]) * 1_000_000);
        long total = (System.nanoTime() - start) / 1000;
        long runnable = microsecondsRunnable() - runnableBefore;
        System.out.println("total " + total + " runnable " + runnable);
    }
}
