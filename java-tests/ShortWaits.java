import java.util.concurrent.locks.LockSupport;

/**
 * For args[0] milliseconds, two threads take turns at a monitor that each holds for about 0.1 ms, so that most waits are
 * shorter than those which the agent always records. Then the main thread reads the clock, which is in the vDSO.
 */
public class ShortWaits {
    static final Object MONITOR = new Object();

    public static void main(String[] args) throws Exception {
        long end = Script.deadline(args[0]);
        Thread first = Script.start(Thread::new, "first", () -> takeTurns(end));
        Thread second = Script.start(Thread::new, "second", () -> takeTurns(end));
        first.join();
        second.join();
        long endOfClock = Script.deadline("200");
        while (System.nanoTime() < endOfClock) {} // reads the clock
    }

    static void takeTurns(long end) {
        while (System.nanoTime() < end) {
            synchronized (MONITOR) {
                LockSupport.parkNanos(50_000);
            }
            LockSupport.parkNanos(1);
        }
    }
}
