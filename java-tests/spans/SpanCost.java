import java.util.Arrays;
import jitprof.Span;

/** Prints what a span of the library takes, or a call of {@link #traced}. It pauses so as to stay below the limit of rate. */
public class SpanCost {
    static final int BURST = 5000;
    static int sum;

    static void traced(int number) {
        sum += number;
    }

    static void burst(boolean ofLibrary) {
        for (int number = 0; number < BURST; number++) {
            if (ofLibrary) {
                Span.open("checkout").close();
            } else {
                traced(number);
            }
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        long[] times = new long[80];
        for (int round = 0; round < times.length; round++) {
            Thread.sleep(30);
            long start = System.nanoTime();
            burst(arguments[0].equals("library"));
            times[round] = (System.nanoTime() - start) / BURST;
        }
        Arrays.sort(times);
        System.out.println("nanoseconds " + times[times.length / 2]);
    }
}
