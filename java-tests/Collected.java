import java.util.TreeMap;

/** For args[0] milliseconds, collects and then calls many compiled methods, so that each first passes its entry barrier. */
public class Collected {
    static volatile int sink;

    public static void main(String[] args) {
        for (int round = 0; round < 1000; round++) {
            callMany(round);
        }
        for (long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000; System.nanoTime() < end; ) {
            System.gc();
            callMany(sink & 0xfff);
        }
    }

    static void callMany(int seed) {
        TreeMap<String, Double> sorted = new TreeMap<>();
        for (String word : String.format("%x,%e,%s", seed, seed / 7.0, seed).split("[,e]+")) {
            sorted.merge(word, 0.5, Double::sum);
        }
        sink += sorted.toString().length();
    }
}
