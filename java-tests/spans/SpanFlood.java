import jitprof.Span;

/** Makes spans without a pause for two seconds, each with a name of its own. */
public class SpanFlood {
    static long next(long number) {
        return number + 1;
    }

    public static void main(String[] arguments) {
        long count = 0;
        for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end; count = next(count)) {
            Span.open("\u001b[31m<b>\n" + count).close();
        }
        System.out.println("spans: " + count);
    }
}
