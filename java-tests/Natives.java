import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/** Exercises the library at args[0], built from native/natives.c, in the way that args[1] names. */
public class Natives {
    static volatile long sink;

    static native void empty();

    static native long spin(int rounds);

    /** Has arguments on the stack. */
    static native long spinWide(int rounds, long a, long b, long c, long d, long e, long f, long g);

    /** Has no symbol: register binds it. */
    static native long registered(int rounds);

    /** Binds registered to one of two functions. */
    static native void register(int which);

    /** Has a signal handler spin. */
    static native void raise();

    static native void fail(String message);

    /** Calls calledBack, and returns its argument afterwards. */
    native Object callBack(Object kept, int depth);

    /** Gives 2 if the JVM calls the JavaCritical_ variant, else 1. */
    static native int critical(byte[] bytes);

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        register(0);
        long amount = args.length > 2 ? Long.parseLong(args[2]) : 0;
        switch (args[1]) {
            case "spin":
                for (int i = 0; i < 30_000; i++) {
                    caller(1);
                }
                for (long end = System.nanoTime() + amount * 1_000_000; System.nanoTime() < end; ) {
                    caller(100_000);
                }
                break;
            case "signal":
                for (long end = System.nanoTime() + amount * 1_000_000; System.nanoTime() < end; ) {
                    raise();
                }
                break;
            case "time":
                time(amount);
                break;
            case "rebind":
                rebind(amount);
                break;
            default:
                behave();
        }
    }

    static void caller(int rounds) {
        sink = spin(rounds) + spinWide(rounds, 1, 2, 3, 4, 5, 6, 7) + registered(rounds);
    }

    /** Prints the nanoseconds that an empty call takes, in the best of several rounds. */
    static void time(long calls) {
        long best = Long.MAX_VALUE;
        for (int round = 0; round < 30; round++) {
            long start = System.nanoTime();
            callEmpty((int) calls);
            best = Math.min(best, System.nanoTime() - start);
        }
        System.out.println((double) best / calls);
    }

    static void callEmpty(int calls) {
        for (int i = 0; i < calls; i++) {
            empty();
        }
    }

    /** Many threads bind and call one method at once. */
    static void rebind(long times) throws InterruptedException {
        AtomicLong right = new AtomicLong();
        ExecutorService threads = Executors.newCachedThreadPool();
        for (int thread = 0; thread < 8; thread++) {
            threads.execute(() -> {
                for (int i = 0; i < times; i++) {
                    register(i % 2);
                    right.addAndGet(Math.abs(registered(50)) == Math.abs(spin(50)) ? 1 : 0);
                }
            });
        }
        threads.shutdown();
        threads.awaitTermination(1, TimeUnit.HOURS);
        System.out.println(right + " right");
    }

    static void behave() throws Exception {
        Runnable work = () -> {
            try {
                fail("from C");
            } catch (IllegalStateException expected) {
                System.out.println(expected + " at " + expected.getStackTrace()[0]);
            }
            System.out.println(new Natives().callBack(new StringBuilder("kept"), 3));
        };
        work.run();
        Thread other;
        try {
            other = (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work);
        } catch (NoSuchMethodException beforeVirtualThreads) {
            other = new Thread(work);
            other.start();
        }
        other.join();
        int variant = 0;
        for (int i = 0; i < 50_000; i++) {
            variant = critical(new byte[1]);
        }
        System.out.println("variant " + variant);
        register(1);
        System.out.println(registered(10) + " " + spinWide(10, 1, 2, 3, 4, 5, 6, 7));
    }

    void calledBack(int depth) {
        System.gc();
        Thread.yield();
        if (depth > 0) {
            System.out.println(callBack(new int[depth].length, depth - 1));
        }
    }
}
