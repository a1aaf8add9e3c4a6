import java.lang.reflect.Field;
import java.util.Random;

/**
 * A service to be watched. What it does depends on args[0]:
 *
 * <ul>
 * <li>"work": uses args[1] milliseconds of CPU time, and prints how many it really was.
 * <li>"mixed": computes, allocates and contends for a lock until it is killed.
 * <li>"wide": allocates at the ends of very deep stacks, no two alike, until it is killed.
 * <li>"native": stays in native code of the library args[1] until it is killed.
 * <li>"idle": sleeps.
 * </ul>
 *
 * With -Dsleepers=N it has that many further threads, and with -Dvirtual=true it has used a virtual one.
 */
public class Watched {
    static final Object LOCK = new Object();
    static volatile byte[] kept;

    public static void main(String[] args) throws Exception {
        for (int left = Integer.getInteger("sleepers", 0); left > 0; left--) {
            Script.start("sleeper", () -> Thread.sleep(Long.MAX_VALUE));
        }
        if (Boolean.getBoolean("virtual")) {
            Script.start(Script.virtualThreads(), "virtual", () -> Thread.sleep(1)).join();
        }
        Script.begin();
        switch (args[0]) {
            case "work":
                long start = Script.cpuNanos();
                work(start + Long.parseLong(args[1]) * 1_000_000);
                Script.end("cpu " + (Script.cpuNanos() - start) / 1_000_000);
                break;
            case "mixed":
                Script.start("a\u0000b\n\ud800</script>", Watched::contend);
                contend();
                break;
            case "wide":
                for (Random random = new Random(1); ; ) {
                    left(1100, random);
                }
            case "native":
                System.load(args[1]);
                while (true) {
                    Natives.spin(100_000);
                }
            default:
                Thread.sleep(Long.MAX_VALUE);
        }
    }

    static void work(long cpuGoal) throws Exception {
        while (Script.cpuNanos() < cpuGoal) {
            Script.spin(20_000_000);
        }
    }

    static void contend() throws InterruptedException {
        while (true) {
            synchronized (LOCK) {
                Script.spin(2_000_000);
                kept = new byte[200_000];
                Thread.sleep(3);
            }
            Thread.sleep(1);
        }
    }

    static void left(int depth, Random random) {
        if (depth == 0) {
            kept = new byte[600_000];
        } else if (random.nextBoolean()) {
            left(depth - 1, random);
        } else {
            right(depth - 1, random);
        }
    }

    static void right(int depth, Random random) {
        left(Math.max(0, depth - 1), random);
    }

    /** Writes to address 0. */
    public static class Doomed {
        public static void main(String[] args) throws Exception {
            Script.begin();
            Class<?> type = Class.forName("sun.misc.Unsafe");
            Field instance = type.getDeclaredField("theUnsafe");
            instance.setAccessible(true);
            type.getMethod("putAddress", long.class, long.class).invoke(instance.get(null), 0L, 0L);
        }
    }
}
