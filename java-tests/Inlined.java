import java.util.concurrent.locks.LockSupport;

/** Spends nearly all its time in `hot`, which is inlined and has no safepoint. It prints "ready" once it is compiled. */
public class Inlined {
    static volatile long sink;

    public static void main(String[] args) {
        new Thread(() -> {
            LockSupport.parkNanos(1_000_000_000);
            System.out.println("ready");
        }).start();
        for (;;) {
            sink = outer(sink);
        }
    }

    static long outer(long state) {
        for (int i = 0; i < 1000; i++) {
            state = hot(state + i);
        }
        return state;
    }

    static long hot(long state) {
        state = state * state + 3;
        state = state * state + 5;
        return state * state ^ state >>> 7;
    }
}
