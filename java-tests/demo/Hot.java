package demo;

/**
 * Spends args[0] milliseconds below one known chain: main, outer, Mixer.relay (inlined), spin, Mixer.mix (inlined).
 * Run it with -XX:CompileCommand=dontinline for outer and spin. Tests find lines by their trailing comments.
 */
public class Hot {
    static volatile long sink;

    public static void main(String[] args) {
        for (int i = 0; i < 30_000; i++) {
            sink = outer(3);
        }
        System.out.println("ready");
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        while (System.nanoTime() < end) {
            sink = outer(200_000); // main calls outer
        }
        System.out.println("done");
    }

    static long outer(int rounds) {
        long result = Mixer.relay(rounds); // outer calls relay
        sink = result;
        return result + 1;
    }

    static long spin(int rounds) {
        long state = rounds;
        for (int i = 0; i < rounds; i++) {
            state = Mixer.mix(state); // spin calls mix
        }
        return state;
    }
}
