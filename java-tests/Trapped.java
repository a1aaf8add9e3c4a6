import java.io.File;
import java.util.concurrent.locks.LockSupport;

/**
 * Has C2 compile four methods, and then breaks one assumption in each of three. Run it with -Xbatch, and with
 * `Trapped::with*` not inlined. With an argument, it breaks the second and third only once that file exists,
 * and makes FILE.awaited before and FILE.done after.
 */
public class Trapped {
    static final int CALLS = 30_000;
    static volatile long sink;

    static class Box {
        int value = 1;

        int get() {
            return value;
        }
    }

    static class Crate extends Box {
        @Override
        int get() {
            return 2;
        }
    }

    static int withBranch(int number) {
        int sum = PLAIN.get() + number;
        if (number < 0) { // unstable_if
            return 7;
        }
        return sum;
    }

    static int withCall(Box box) {
        return 1 + inlined(box);
    }

    static int inlined(Box box) {
        int first = box.value;
        return first + box.get(); // class_check
    }

    static int withNull(Box box, Box other) {
        int first = other.get();
        return first + box.value; // null_check
    }

    static int withNothing(int number) {
        return number < 0 ? 7 : number;
    }

    static final Box PLAIN = new Box();

    public static void main(String[] args) throws Exception {
        Box crate = new Crate();
        for (int call = 0; call < CALLS; call++) {
            sink = withBranch(call) + withCall(PLAIN) + withNull(PLAIN, PLAIN) + withNothing(call);
        }
        sink = withBranch(-1);
        for (int call = 0; call < CALLS; call++) {
            sink = withBranch(call);
        }
        System.out.println("ready");
        if (args.length > 0) {
            new File(args[0] + ".awaited").createNewFile();
            while (!new File(args[0]).exists()) {
                LockSupport.parkNanos(100_000);
            }
        }
        for (int call = 0; call < 10; call++) {
            sink = withCall(crate);
            try {
                sink = withNull(null, PLAIN);
            } catch (NullPointerException expected) {
                sink = 0;
            }
        }
        if (args.length > 0) {
            new File(args[0] + ".done").createNewFile();
        }
        Thread.sleep(Long.getLong("linger", 0));
    }
}
