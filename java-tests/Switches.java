/** Has two virtual threads yield args[0] times each, ten frames deep, and prints the nanoseconds that a switch takes. */
public class Switches {
    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[0]);
        run(count);
        long start = System.nanoTime();
        run(count);
        System.out.println("nanoseconds " + (System.nanoTime() - start) / (2L * count));
    }

    static void run(int count) throws Exception {
        Thread first = Script.start(Script.virtualThreads(), "first", () -> descend(10, count));
        Thread second = Script.start(Script.virtualThreads(), "second", () -> descend(10, count));
        first.join();
        second.join();
    }

    static void descend(int depth, int count) {
        if (depth > 0) {
            descend(depth - 1, count);
            return;
        }
        for (int i = 0; i < count; i++) {
            Thread.yield();
        }
    }
}
