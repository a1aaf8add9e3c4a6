import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.ThreadFactory;

/** What the programs that measure their own truth have in common. */
final class Script {
    static volatile long sink;

    private Script() {}

    interface Step {
        void run() throws Exception;
    }

    /** Prints "ready". With -Dgate=FILE, it then waits for that file, so that a recording can begin first. */
    static void begin() throws InterruptedException {
        System.out.println("ready");
        String gate = System.getProperty("gate");
        while (gate != null && !new File(gate).exists()) {
            Thread.sleep(5);
        }
    }

    /** Prints the truth. With -Dgate, the program then stays until the test ends it. */
    static void end(String truth) throws InterruptedException {
        System.out.println(truth);
        if (System.getProperty("gate") != null) {
            Thread.sleep(Long.MAX_VALUE);
        }
    }

    static Thread start(String name, Step body) {
        return start(Thread::new, name, body);
    }

    static Thread start(ThreadFactory factory, String name, Step body) {
        Thread thread = factory.newThread(() -> {
            try {
                body.run();
            } catch (Exception unexpected) {
                throw new IllegalStateException(unexpected);
            }
        });
        thread.setName(name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** This needs JDK 21, and must compile on JDK 8. */
    static ThreadFactory virtualThreads() throws ReflectiveOperationException {
        Object builder = Thread.class.getMethod("ofVirtual").invoke(null);
        return (ThreadFactory) Class.forName("java.lang.Thread$Builder").getMethod("factory").invoke(builder);
    }

    /** The value of System.nanoTime() at which this many milliseconds will have passed. */
    static long deadline(String milliseconds) {
        return System.nanoTime() + Long.parseLong(milliseconds) * 1_000_000;
    }

    /** The CPU time of this thread, which a busy machine does not add to. */
    static long cpuNanos() throws IOException {
        return Long.parseLong(scheduleCounts()[0]);
    }

    /** How long this thread has been on a processor, or has waited for one. */
    static long runnableNanos() throws IOException {
        String[] counts = scheduleCounts();
        return Long.parseLong(counts[0]) + Long.parseLong(counts[1]);
    }

    private static String[] scheduleCounts() throws IOException {
        return new String(Files.readAllBytes(Paths.get("/proc/thread-self/schedstat")), StandardCharsets.US_ASCII).split(" ");
    }

    static void spin(long nanoseconds) {
        long state = 1;
        for (long end = System.nanoTime() + nanoseconds; System.nanoTime() < end; ) {
            for (int i = 0; i < 1000; i++) {
                state = (state ^ (state >>> 29)) * 31 + i;
            }
        }
        sink = state;
    }
}
