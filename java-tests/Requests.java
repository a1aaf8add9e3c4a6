import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;

/**
 * For args[0] milliseconds, virtual threads serve requests that compute, sleep, read a socket and take a lock. Half of them
 * are an executor's. Prints the microseconds of each part. Needs JDK 21.
 */
public class Requests {
    static final int THREADS = 40;
    static final ReentrantLock LOCK = new ReentrantLock(true);
    static final LongAdder[] TIMES = {new LongAdder(), new LongAdder(), new LongAdder(), new LongAdder()};

    public static void main(String[] args) throws Exception {
        ServerSocket server = new ServerSocket(0, THREADS, InetAddress.getLoopbackAddress());
        Socket[] sockets = new Socket[THREADS];
        for (int i = 0; i < THREADS; i++) {
            sockets[i] = new Socket(server.getInetAddress(), server.getLocalPort());
            Socket accepted = server.accept();
            Script.start("database", () -> answer(accepted));
        }
        ThreadFactory virtual = Script.virtualThreads();
        ExecutorService executor =
                (ExecutorService) Executors.class.getMethod("newThreadPerTaskExecutor", ThreadFactory.class).invoke(null, virtual);
        Script.begin();
        long end = Script.deadline(args[0]);
        CountDownLatch done = new CountDownLatch(THREADS);
        for (int i = 0; i < THREADS; i++) {
            Socket socket = sockets[i];
            Script.Step serve = () -> {
                Thread.currentThread().setName("r\u00e9qu\u0113st");
                while (System.nanoTime() < end) {
                    handle(socket);
                }
                done.countDown();
            };
            if (i % 2 == 0) {
                Script.start(virtual, "", serve);
            } else {
                executor.submit(() -> {
                    serve.run();
                    return null;
                });
            }
        }
        done.await();
        Script.end("compute " + TIMES[0] + " nap " + TIMES[1] + " query " + TIMES[2] + " guarded " + TIMES[3]);
    }

    static void handle(Socket socket) throws Exception {
        long start = System.nanoTime();
        compute();
        start = add(0, start);
        nap();
        start = add(1, start);
        query(socket);
        start = add(2, start);
        guarded();
        add(3, start);
    }

    static long add(int part, long start) {
        long now = System.nanoTime();
        TIMES[part].add((now - start) / 1000);
        return now;
    }

    static void compute() {
        Script.spin(2_000_000);
    }

    static void nap() throws InterruptedException {
        Thread.sleep(60);
    }

    static void query(Socket socket) throws Exception {
        socket.getOutputStream().write(1);
        socket.getInputStream().read();
    }

    static void guarded() throws InterruptedException {
        LOCK.lock();
        try {
            Thread.sleep(3);
        } finally {
            LOCK.unlock();
        }
    }

    static void answer(Socket socket) throws Exception {
        for (InputStream in = socket.getInputStream(); in.read() > 0; ) {
            Thread.sleep(30);
            socket.getOutputStream().write(1);
        }
    }
}
