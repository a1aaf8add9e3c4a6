import java.io.File;

/**
 * Loads the library args[0], built from native/unpacked.c, and deletes it: "at-once" as netty does, or "at-exit" as
 * sqlite-jdbc does (args[1]). Then it spends args[2] milliseconds in the native method args[3].
 */
public class Unpacked {
    static volatile long sink;

    /** Calls a function that uses the frame pointer for data. */
    static native long burn(int rounds);

    /** Has 256 KB on the stack that it never touches. */
    static native long sparse(int rounds);

    public static void main(String[] args) {
        System.load(args[0]);
        if (args[1].equals("at-exit")) {
            new File(args[0]).deleteOnExit();
        } else if (!new File(args[0]).delete()) {
            throw new IllegalStateException(args[0]);
        }
        sink = burn(1);
        System.out.println("ready");
        long end = System.nanoTime() + Long.parseLong(args[2]) * 1_000_000;
        while (System.nanoTime() < end) {
            work(args[3].equals("sparse"));
        }
    }

    static void work(boolean isSparse) {
        sink = isSparse ? sparse(100_000) : burn(100_000);
    }
}
