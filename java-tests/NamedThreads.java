/** Keeps threads with long names busy for args[0] milliseconds. One gets another name after it has started. */
public class NamedThreads {
    static volatile long sink;

    public static void main(String[] args) throws InterruptedException {
        long nanos = Long.parseLong(args[0]) * 1_000_000;
        Thread[] threads = {
            new Thread(() -> spin(nanos), "http-nio-8080-exec-1"),
            new Thread(() -> spin(nanos), "http-nio-8080-exec-2"),
            new Thread(() -> spin(nanos), "fourteen-bytes\u00e9 and\nmore"),
            new Thread(() -> {
                Thread.currentThread().setName("renamed-while-it-was-running");
                spin(nanos);
            }),
        };
        for (Thread thread : threads) {
            thread.start();
        }
        System.out.println("ready");
        spin(nanos);
        for (Thread thread : threads) {
            thread.join();
        }
    }

    static void spin(long nanos) {
        long end = System.nanoTime() + nanos;
        while (System.nanoTime() < end) {
            sink++;
        }
    }
}
