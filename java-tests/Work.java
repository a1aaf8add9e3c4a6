/**
 * Does a fixed amount of work: args[0] rounds in `parse`, and args[1] in `render`, of about a millisecond each.
 * -Dballast=N has it allocate N bytes first.
 */
public class Work {
    static volatile long sink;
    static volatile byte[] ballast;

    public static void main(String[] args) {
        ballast = new byte[Integer.getInteger("ballast", 0)];
        parse(Integer.parseInt(args[0]));
        render(Integer.parseInt(args[1]));
    }

    static void parse(int rounds) {
        for (int i = 0; i < rounds; i++) {
            sink = mix(new int[] {i}); // parses
        }
    }

    static void render(int rounds) {
        for (int i = 0; i < rounds; i++) {
            sink = mix(new int[] {-i});
        }
    }

    static long mix(int[] seed) {
        long state = seed[0];
        for (int i = 0; i < 600_000; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        return state;
    }
}
