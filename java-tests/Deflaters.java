import java.util.ArrayList;
import java.util.List;
import java.util.zip.Deflater;

/**
 * Leaks args[0] deflaters, each of which has zlib's 256 KB of buffers and 6 KB of state. It ends ten times as many at
 * once, and as many again after a pause of args[1] milliseconds. Each leak comes with 100 KB of Java heap.
 */
public class Deflaters {
    static final List<Deflater> LEAKED = new ArrayList<>();
    static final List<Deflater> HELD = new ArrayList<>();
    static volatile byte[] sink;

    public static void main(String[] args) throws Exception {
        new Deflater().end();
        Script.begin();
        for (int i = Integer.parseInt(args[0]); i > 0; i--) {
            leak();
            hold();
            sink = new byte[100_000];
            for (int j = 0; j < 10; j++) {
                churn();
            }
        }
        Thread.sleep(Long.parseLong(args[1]));
        for (Deflater held : HELD) {
            held.end();
        }
        Script.end("done");
    }

    static void leak() {
        LEAKED.add(new Deflater());
    }

    static void hold() {
        HELD.add(new Deflater());
    }

    static void churn() {
        new Deflater().end();
    }
}
