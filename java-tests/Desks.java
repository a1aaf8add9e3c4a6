/**
 * Runs until it is killed. The main thread computes in crunch, three quarters of it for heavy and the rest for light.
 * Two clerks allocate long[] in file, and wait there for each other's Drawer. A thread whose name would take over a
 * terminal sleeps in nap.
 */
public class Desks {
    static final class Drawer {}

    static final Drawer DRAWER = new Drawer();
    static volatile long sink;
    static volatile long[] kept;

    public static void main(String[] args) throws Exception {
        Script.start("clerk-1", Desks::file);
        Script.start("clerk-2", Desks::file);
        Script.start("\u001b]2;OWNED\u0007\u001b[?1049l\u009b2Jodd", Desks::nap);
        for (int i = 0; i < 50; i++) {
            heavy();
            light();
        }
        Script.begin();
        while (true) {
            heavy();
            light();
        }
    }

    static void heavy() {
        crunch(300_000);
    }

    static void light() {
        crunch(100_000);
    }

    static void crunch(int count) {
        long state = sink;
        for (int i = 0; i < count; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        sink = state;
    }

    static void file() throws InterruptedException {
        while (true) {
            synchronized (DRAWER) {
                kept = new long[40_000];
                Thread.sleep(20);
            }
            Thread.sleep(1);
        }
    }

    static void nap() throws InterruptedException {
        Thread.sleep(Long.MAX_VALUE);
    }
}
