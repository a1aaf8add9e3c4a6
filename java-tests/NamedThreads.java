/** Keeps threads with long names busy for args[0] milliseconds. One gets another name after it has started. */
public class NamedThreads {
    static volatile long sink;

    public static void main(String[] args) throws InterruptedException {
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        Thread[] threads = {
            new Thread(() -> spin(end), "http-nio-8080-exec-1"),
            new Thread(() -> spin(end), "http-nio-8080-exec-2"),
            new Thread(() -> spin(end), "fourteen-bytes\u00e9 and\nmore"),
            new Thread(() -> {
                Thread.currentThread().setName("renamed-while-it-was-running");
                spin(end);
            }),
        };
        for (Thread thread : threads) {
            thread.start();
        }
        System.out.println("ready");
        spin(end);
        for (Thread thread : threads) {
            thread.join();
        }
    }

    static void spin(long end) {
        while (System.nanoTime() < end) {
            sink++;
        }
    }
}
