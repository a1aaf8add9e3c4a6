import java.util.concurrent.ThreadFactory;
import java.util.concurrent.locks.LockSupport;

/** Parks args[0] virtual threads for good. Needs JDK 21. */
public class Parked {
    public static void main(String[] args) throws Exception {
        ThreadFactory virtual = Script.virtualThreads();
        for (int left = Integer.parseInt(args[0]); left > 0; left--) {
            virtual.newThread(Parked::awaitRequest).start();
        }
        Script.start(virtual, "last", () -> {}).join();
        System.gc();
        Script.begin();
        Thread.sleep(Long.MAX_VALUE);
    }

    static void awaitRequest() {
        while (true) {
            LockSupport.park();
        }
    }
}
