import java.io.FileOutputStream;
import java.io.OutputStream;
import java.util.Arrays;
import java.util.concurrent.locks.LockSupport;
import javax.tools.ToolProvider;

/** Runs javac on args[1...], then ticks and appends to the file args[0] the nanoseconds between ticks. */
public class Warm {
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        ToolProvider.getSystemJavaCompiler().run(null, null, null, Arrays.copyOfRange(args, 1, args.length));
        System.out.println("ready");
        try (OutputStream pauses = new FileOutputStream(args[0], true)) {
            for (long last = System.nanoTime(); ; ) {
                LockSupport.parkNanos(100_000);
                sink = new byte[1024];
                long now = System.nanoTime();
                pauses.write((now - last + "\n").getBytes());
                last = now;
            }
        }
    }
}
