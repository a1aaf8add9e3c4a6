import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;

/**
 * Spends args[1] milliseconds of CPU time in call chains that are known beforehand: a method named stepN is called only by the
 * one named stepN-1, or by main. Between the steps lie virtual calls, reflection, method handles, native code (the
 * library args[0]), exceptions, a long loop for on-stack replacement, and classes that make compiled code invalid.
 */
public class Chains extends Natives {
    interface Shape {
        long step3(int round) throws Throwable;
    }

    static final class Direct implements Shape {
        @Override
        public long step3(int round) {
            return step4(round, 1, 2, 3, 4, 5, 6, 7.0);
        }
    }

    static final class Reflective implements Shape {
        @Override
        public long step3(int round) throws Throwable {
            return (Long) METHOD.invoke(null, round, 1L, 2L, 3L, 4L, 5L, 6L, 7.0);
        }
    }

    static final class Handled implements Shape {
        @Override
        public long step3(int round) throws Throwable {
            return (long) handle.invokeExact(round, 1L, 2L, 3L, 4L, 5L, 6L, 7.0);
        }
    }

    static final class ThroughNative implements Shape {
        @Override
        public long step3(int round) {
            return new Chains().callBack(null, round) == null ? spin(200) : 0;
        }
    }

    static final Method METHOD;
    static MethodHandle handle;
    static final RuntimeException FAILURE = new RuntimeException();
    static int phase;

    static {
        try {
            Class<?>[] types = {int.class, long.class, long.class, long.class, long.class, long.class, long.class, double.class};
            METHOD = Chains.class.getDeclaredMethod("step4", types);
            handle = MethodHandles.lookup().findStatic(Chains.class, "step4", MethodType.methodType(long.class, types));
        } catch (ReflectiveOperationException impossible) {
            throw new AssertionError(impossible);
        }
    }

    public static void main(String[] args) throws Throwable {
        System.load(args[0]);
        long nanos = Long.parseLong(args[1]) * 1_000_000 / 4;
        // Each phase takes paths and loads classes that the code compiled so far has not seen.
        for (phase = 0; phase < 4; phase++) {
            long goal = Script.cpuNanos() + nanos;
            for (long left = nanos; left > 0; left = goal - Script.cpuNanos()) {
                step1(System.nanoTime() + left);
            }
        }
    }

    static void step1(long end) throws Throwable {
        for (int round = 0; round % 64 != 0 || System.nanoTime() < end; round++) {
            sink = step2(round); // step1 calls step2
        }
    }

    static long step2(int round) throws Throwable {
        int choice = round % (phase + 1);
        Shape shape = choice == 0 ? new Direct() : choice == 1 ? new Reflective() : choice == 2 ? new Handled() : new ThroughNative();
        return shape.step3(round);
    }

    @Override
    void calledBack(int round) {
        sink = step4(round, 1, 2, 3, 4, 5, 6, 7.0);
    }

    static long step4(int round, long a, long b, long c, long d, long e, long f, double g) {
        try {
            return step5(round) + a + b + c + d + e + f + (long) g;
        } catch (RuntimeException expected) {
            return 0;
        }
    }

    static long step5(int round) {
        long[] values = new long[24];
        for (int i = 0; i < values.length; i++) {
            values[i] = step6(round + i);
        }
        if (phase > 1 && round % 50 == 0) {
            throw FAILURE;
        }
        return values.clone()[round & 15];
    }

    static long step6(long x) {
        return phase == 3 ? (long) Math.log(x + 1) : x * x % 1009;
    }
}
