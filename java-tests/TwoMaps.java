import java.util.HashMap;
import java.util.Map;

/** One place allocates args[0] bodies. One in ten goes to a map that keeps it, and the others to one that soon drops it. */
public class TwoMaps {
    static final int BODY_BYTES = 4096;
    static final Map<Integer, Request> OPEN = new HashMap<>();
    static final Map<Integer, Request> FAILED = new HashMap<>();

    static class Request {
        final byte[] body = new byte[BODY_BYTES - 16];
    }

    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[0]);
        Script.begin();
        for (int id = 0; id < count; id++) {
            (id % 10 == 0 ? FAILED : OPEN).put(id, new Request());
            OPEN.remove(id - 100);
        }
        Script.end("leaked " + (long) FAILED.size() * BODY_BYTES);
    }
}
