import java.util.ArrayList;
import java.util.List;

/**
 * Allocates args[0] megabytes in arrays of each of three sizes, and prints that in bytes. A fourth place allocates a
 * hundredth as much, and keeps it all.
 */
public class Allocations {
    /** With compressed class pointers, which are the default. */
    static final int HEADER = 16;
    static final List<long[]> LEAKED = new ArrayList<>();
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        int megabytes = Integer.parseInt(args[0]);
        Script.begin();
        for (int i = 0; i < megabytes; i++) {
            small();
            leak();
        }
        for (int i = 0; i < megabytes; i++) {
            medium();
        }
        for (int i = 0; i < megabytes; i++) {
            large();
        }
        sink = null;
        Script.end("each " + ((long) megabytes << 20) + " leaked " + megabytes * 10240L);
    }

    static void small() {
        for (int i = 0; i < (1 << 20) / 64; i++) {
            sink = new byte[64 - HEADER]; // small
        }
    }

    static void medium() {
        for (int i = 0; i < (1 << 20) / (16 << 10); i++) {
            sink = new int[((16 << 10) - HEADER) / 4];
        }
    }

    static void large() {
        for (int i = 0; i < 2; i++) {
            sink = new char[((512 << 10) - HEADER) / 2];
        }
    }

    static void leak() {
        LEAKED.add(new long[(10240 - HEADER) / 8]);
    }
}
