/** For args[0] milliseconds, a virtual thread yields and then works, 40 calls below outermost. Needs JDK 21. */
public class Resumed {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        Runnable task = () -> outermost(end);
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
    }

    static void outermost(long end) {
        sink = nested(40, end);
    }

    static long nested(int depth, long end) {
        if (depth > 0) {
            return nested(depth - 1, end) + 1;
        }
        while (System.nanoTime() < end) {
            Thread.yield();
            sink = Gen0000000.renamed_method__(100_000);
        }
        return 0;
    }
}
