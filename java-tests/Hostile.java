/** A JVM that turns against its profiler in the way that args[1] names, with the library args[0] of native/hostile.c. */
public class Hostile {
    /** Returns only while `how` is null. */
    static native void turn(String how);

    public static void main(String[] args) {
        System.load(args[0]);
        // The stack that turns has compiled, inlined and interpreted frames.
        for (int i = 0; i < 20_000; i++) {
            descend(20, null);
        }
        descend(20, args[1]);
    }

    static void descend(int depth, String how) {
        if (depth == 0) {
            turn(how);
        } else {
            descend(depth - 1, how);
        }
    }
}
