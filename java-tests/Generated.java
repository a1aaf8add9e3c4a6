import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.function.LongSupplier;

/** Works for 400 ms below a proxy and a reflective call, after making args[0] other classes of both kinds. */
public class Generated {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < Integer.parseInt(args[0]); i++) {
            Proxy.newProxyInstance(new ClassFiles(), new Class<?>[] {Runnable.class}, (proxy, method, arguments) -> null);
            Method other = Generated.class.getMethod("nothing");
            for (int call = 0; call < 100; call++) {
                other.invoke(null);
            }
        }
        Method work = Generated.class.getMethod("work");
        LongSupplier supplier = (LongSupplier) Proxy.newProxyInstance(
                new ClassFiles(), new Class<?>[] {LongSupplier.class}, (proxy, method, arguments) -> work.invoke(null));
        for (long end = System.nanoTime() + 400_000_000; System.nanoTime() < end; ) {
            sink = supplier.getAsLong();
        }
    }

    public static void nothing() {}

    public static long work() {
        return Gen0000000.renamed_method__(5000);
    }
}
