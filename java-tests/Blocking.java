/** Goes in and out of blocking system calls for args[1] milliseconds, and prints how many have ended early. */
public class Blocking {
    static volatile long sink;

    static native int waitsEndedEarly();

    public static void main(String[] args) {
        System.load(args[0]);
        long early = 0;
        for (long end = System.nanoTime() + Long.parseLong(args[1]) * 1_000_000; System.nanoTime() < end; ) {
            early += waitsEndedEarly();
            for (int i = 0; i < 5000; i++) {
                sink += i;
            }
        }
        System.out.println(early + " ended early");
    }
}
