import java.util.ArrayList;
import java.util.List;

/** Loads the library args[0], and runs each further argument as a habit of native_memory.c. Prints what each returns. */
public class NativeHabits {
    static final List<byte[]> KEPT = new ArrayList<>();

    static native long run(String habit);

    public static void main(String[] args) throws Exception {
        Script.begin();
        System.load(args[0]);
        StringBuilder results = new StringBuilder();
        for (int i = 1; i < args.length; i++) {
            results.append(args[i]).append(' ').append(args[i].equals("heap") ? fillHeap() : run(args[i])).append(' ');
        }
        Script.end(results.toString());
    }

    static long fillHeap() {
        for (int i = 0; i < 1000; i++) {
            KEPT.add(new byte[100_000]);
        }
        return 100_000_000;
    }
}
