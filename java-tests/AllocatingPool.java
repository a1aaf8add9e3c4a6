import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;

/** Has args[0] threads, started before the recording, allocate args[1] kilobytes each. It prints their sum in bytes. */
public class AllocatingPool {
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int threadCount = Integer.parseInt(args[0]);
        int kilobytes = Integer.parseInt(args[1]);
        CountDownLatch begun = new CountDownLatch(1);
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < threadCount; i++) {
            threads.add(Script.start("worker", () -> {
                begun.await();
                allocate(kilobytes);
            }));
        }
        Script.begin();
        begun.countDown();
        for (Thread thread : threads) {
            thread.join();
        }
        Script.end("total " + 1024L * threadCount * kilobytes);
    }

    static void allocate(int kilobytes) {
        for (int i = 0; i < kilobytes; i++) {
            sink = new byte[1024 - Allocations.HEADER];
        }
    }
}
