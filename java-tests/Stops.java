import java.util.ArrayList;
import java.util.List;

/**
 * Stops the world args[1] times, while the thread "worker" only computes. With args[0] "gc" it collects a full heap. With "slow"
 * it takes thread dumps, which the thread "culprit" holds up in a loop that does not check for safepoints.
 */
public class Stops {
    static final List<int[]> KEPT = new ArrayList<>();
    static volatile int turns = 1000;
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        boolean collects = args[0].equals("gc");
        for (int i = 0; collects && i < 1_500_000; i++) {
            KEPT.add(new int[4]);
        }
        for (int i = 0; i < 20_000; i++) {
            longLoop();
        }
        Thread.sleep(200);
        turns = 30_000_000;
        Script.begin();
        Script.start(collects ? "worker" : "culprit", () -> {
            while (collects || turns > 0) {
                if (collects) {
                    work();
                } else {
                    longLoop();
                }
            }
        });
        for (int left = Integer.parseInt(args[1]); left > 0; left--) {
            // A fixed pause could end just as the loop does, each time.
            Thread.sleep(collects ? 50 : 38 + left * 7 % 25);
            if (collects) {
                System.gc();
            } else {
                Thread.getAllStackTraces();
            }
        }
        // The exit is a safepoint too, which the JVM does not log.
        turns = 0;
        Thread.sleep(150);
        Script.end("done");
    }

    static void work() {
        Script.spin(100_000);
    }

    static void longLoop() {
        long state = sink;
        for (int i = 0, end = turns; i < end; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        sink = state;
    }
}
