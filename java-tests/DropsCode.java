import java.util.function.LongUnaryOperator;

/**
 * For args[0] milliseconds: makes a class, calls it until its compilation has been asked for, drops it, and collects about
 * when that compilation ends.
 */
public class DropsCode {
    /** The first tier takes a method after 200 calls. */
    static final int CALLS = 400;
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        byte[] template = ClassFiles.read("Gen0000000");
        int rounds = 0;
        for (long end = Script.deadline(args[0]); System.nanoTime() < end; rounds++) {
            call(ClassFiles.instantiate(template));
            Script.spin(rounds % 8 * 150_000L);
            System.gc();
        }
        System.out.println("rounds " + rounds);
    }

    static void call(LongUnaryOperator code) {
        for (int i = 0; i < CALLS; i++) {
            sink = code.applyAsLong(1);
        }
    }
}
