import java.io.IOException;
import java.util.concurrent.locks.LockSupport;

/**
 * For args[0] milliseconds, takes turns between computing and waits that last about as long as copying a stack.
 * Prints the microseconds that this took, and those in which the kernel had the thread running or ready to run.
 */
public class BriefWaits {
    static volatile long sink;

    static void takeTurns(long end) {
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(1000);
            for (int i = 0; i < 5000; i++) {
                sink += i;
            }
        }
    }

    public static void main(String[] args) throws IOException {
        long runnableBefore = Script.runnableNanos();
        long start = System.nanoTime();
        takeTurns(Script.deadline(args[0]));
        long total = (System.nanoTime() - start) / 1000;
        long runnable = (Script.runnableNanos() - runnableBefore) / 1000;
        System.out.println("total " + total + " runnable " + runnable);
    }
}
