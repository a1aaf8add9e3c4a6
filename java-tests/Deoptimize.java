import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MutableCallSite;

/** Changes a call site args[0] times, and so throws away the compiled code that several threads are running. */
public class Deoptimize {
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(int.class, 0));
    static final MethodHandle CURRENT = SITE.dynamicInvoker();
    static volatile long sink;

    static long work() {
        long sum = 0;
        try {
            for (int i = 0; i < 50_000; i++) {
                sum += (int) CURRENT.invokeExact() ^ i;
            }
        } catch (Throwable impossible) {
            throw new AssertionError(impossible);
        }
        return sum;
    }

    public static void main(String[] args) throws InterruptedException {
        for (int n = 0; n < 2; n++) {
            Thread worker = new Thread(() -> {
                while (true) {
                    sink = work();
                    Thread.yield();
                }
            });
            worker.setDaemon(true);
            worker.start();
        }
        long checksum = 0;
        for (int round = 0; round < Integer.parseInt(args[0]); round++) {
            SITE.setTarget(MethodHandles.constant(int.class, round));
            Thread.sleep(4);
            checksum += work();
        }
        System.out.println("checksum " + checksum);
    }
}
