import java.util.Random;

/** Repeats the work of Example, and prints the milliseconds that its best round took. */
public class Steady {
    static volatile long sink;

    public static void main(String[] args) {
        long best = Long.MAX_VALUE;
        for (int round = 0; round < 300; round++) {
            long start = System.nanoTime();
            sink = Example.rank(Example.countWords(Example.makeText(new Random(1)))).size();
            best = Math.min(best, System.nanoTime() - start);
        }
        System.out.println("best " + best / 1e6);
    }
}
