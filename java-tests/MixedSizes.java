import java.util.concurrent.ThreadFactory;

/**
 * Allocates args[0] megabytes, in turns of args[1] arrays of args[2] kilobytes and then 64 arrays of one. Many of the large
 * ones do not fit the thread's buffer. With -Dthreads=platform or virtual, each turn has a new thread. It prints the bytes
 * of each size.
 */
public class MixedSizes {
    static final int SMALL_ONES = 64;
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int largeOnes = Integer.parseInt(args[1]);
        int largeSize = Integer.parseInt(args[2]) << 10;
        long turns = (Long.parseLong(args[0]) << 20) / (largeOnes * largeSize + SMALL_ONES * 1024);
        String threads = System.getProperty("threads", "");
        ThreadFactory factory = threads.equals("virtual") ? Script.virtualThreads() : Thread::new;
        Script.Step turn = () -> {
            large(largeOnes, largeSize);
            small();
        };
        Script.begin();
        for (long i = 0; i < turns; i++) {
            if (threads.isEmpty()) {
                turn.run();
            } else {
                Script.start(factory, "turn", turn).join();
            }
        }
        Script.end("large " + turns * largeOnes * largeSize + " small " + turns * SMALL_ONES * 1024);
    }

    static void large(int count, int size) {
        for (int i = 0; i < count; i++) {
            sink = new byte[size - Allocations.HEADER];
        }
    }

    static void small() {
        for (int i = 0; i < SMALL_ONES; i++) {
            sink = new byte[1024 - Allocations.HEADER];
        }
    }
}
