import java.util.HashMap;
import java.util.Map;

/** Fills a map with args[0] megabytes. Each entry has five small objects, and a payload of args[1] bytes. */
public class FullHeap {
    /** The table's slot, the map's node, the key, the session, its name and that one's bytes, and the payload's header. */
    static final int OVERHEAD = 6 + 32 + 24 + 24 + 24 + 32 + 16;
    static final Map<Long, Session> SESSIONS = new HashMap<>();

    static class Session {
        String name;
        byte[] payload;
    }

    public static void main(String[] args) throws Exception {
        int payload = Integer.parseInt(args[1]);
        long count = (Long.parseLong(args[0]) << 20) / (OVERHEAD + payload);
        Script.begin();
        for (long id = 0; id < count; id++) {
            Session session = new Session();
            session.name = "user " + id;
            session.payload = new byte[payload];
            SESSIONS.put(id, session);
        }
        Script.end("entries " + count);
    }
}
