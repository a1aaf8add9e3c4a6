/**
 * For args[1] milliseconds, works at the end of args[0] nested calls. Two callers take turns, and nothing in the nested
 * calls tells them apart. Only the method at the very end does.
 */
public class Deep {
    static volatile long sink;
    static boolean isLeft;

    public static void main(String[] args) {
        int depth = Integer.parseInt(args[0]);
        System.out.println("ready");
        for (long end = System.nanoTime() + Long.parseLong(args[1]) * 1_000_000; System.nanoTime() < end; ) {
            fromLeft(depth);
            fromRight(depth);
        }
    }

    static void fromLeft(int depth) {
        isLeft = true;
        descend(depth);
    }

    static void fromRight(int depth) {
        isLeft = false;
        descend(depth);
    }

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
        } else if (isLeft) {
            workForLeft();
        } else {
            workForRight();
        }
    }

    static void workForLeft() {
        for (int i = 0; i < 50_000; i++) {
            sink += i;
        }
    }

    static void workForRight() {
        for (int i = 0; i < 50_000; i++) {
            sink += i;
        }
    }
}
