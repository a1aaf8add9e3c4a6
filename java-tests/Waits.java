import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/**
 * For args[0] milliseconds, serves requests that compute for a quarter of their time, and prints how long each part took.
 * Other threads wait all that time, each in its own way. A pool of args[1] threads has nothing to do.
 */
public class Waits {
    static final Object HELD = new Object();
    static long computed;
    static long waited;

    public static void main(String[] args) throws Exception {
        int poolSize = Integer.parseInt(args[1]);
        ExecutorService pool = Executors.newFixedThreadPool(poolSize);
        for (int i = 0; i < poolSize; i++) {
            pool.execute(() -> {});
        }
        synchronized (HELD) {
            Script.start("asleep", Waits::asleep);
            Script.start("parked", Waits::parked);
            Script.start("waiting", Waits::waiting);
            Script.start("locked out", Waits::lockedOut);
            Script.start("accepting", Waits::accepting);
            Thread.sleep(300);
            Script.begin();

            long cpuAtStart = Script.cpuNanos();
            long start = System.nanoTime();
            for (long end = Script.deadline(args[0]); System.nanoTime() < end; ) {
                request();
            }
            long total = System.nanoTime() - start;
            long cpu = Script.cpuNanos() - cpuAtStart;
            Script.end("cpu " + cpu / 1000 + " computed " + computed / 1000 + " waited " + waited / 1000 + " total " + total / 1000);
            System.exit(0);
        }
    }

    static void request() throws InterruptedException {
        long start = System.nanoTime();
        compute();
        long middle = System.nanoTime();
        callDatabase();
        computed += middle - start;
        waited += System.nanoTime() - middle;
    }

    static void compute() {
        Script.spin(5_000_000);
    }

    static void callDatabase() throws InterruptedException {
        Thread.sleep(15);
    }

    static void asleep() throws InterruptedException {
        Thread.sleep(Long.MAX_VALUE);
    }

    static void parked() {
        while (true) {
            LockSupport.park();
        }
    }

    static void waiting() throws InterruptedException {
        Object never = new Object();
        synchronized (never) {
            never.wait();
        }
    }

    static void lockedOut() {
        synchronized (HELD) {
            Script.sink++;
        }
    }

    static void accepting() throws IOException {
        try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            server.accept().close();
        }
    }
}
