package demo;

/** Small methods, in a file of their own, that the compilers inline into Hot. */
final class Mixer {
    private Mixer() {}

    static long relay(int rounds) {
        long result = Hot.spin(rounds); // relay calls spin
        Hot.sink = result;
        return result;
    }

    static long mix(long x) {
        return (x ^ (x >>> 29)) * 0x9E3779B97F4A7C15L + (x >>> 7); // mix works
    }
}
