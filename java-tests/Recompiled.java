import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MutableCallSite;

/** Has `work` compiled and then deoptimised, args[0] times. It leaves the JVM time to report each compilation. */
public class Recompiled {
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(int.class, 0));
    static final MethodHandle CURRENT = SITE.dynamicInvoker();
    static volatile long sink;

    static long work() throws Throwable {
        long sum = 0;
        for (int i = 0; i < 50; i++) {
            sum += (int) CURRENT.invokeExact() ^ i;
        }
        return sum;
    }

    public static void main(String[] args) throws Throwable {
        for (int round = 1; round <= Integer.parseInt(args[0]); round++) {
            for (int call = 0; call < 40_000; call++) {
                sink = work();
            }
            Thread.sleep(50);
            SITE.setTarget(MethodHandles.constant(int.class, round));
        }
    }
}
