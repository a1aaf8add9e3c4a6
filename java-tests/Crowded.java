import java.io.File;

/**
 * Runs Unpacked, with the same arguments, in a JVM that has so many threads that it is costly to look at. That begins
 * half a second after the recording perf.data does, when all start-up is over.
 */
public class Crowded {
    private static final int THREAD_COUNT = 2000;

    public static void main(String[] args) throws InterruptedException {
        for (int i = 0; i < THREAD_COUNT; i++) {
            Script.start("resting", () -> Thread.sleep(Long.MAX_VALUE));
        }
        System.out.println("ready");
        while (!new File("perf.data").exists()) {
            Thread.sleep(5);
        }
        Thread.sleep(500);
        Unpacked.main(args);
    }
}
