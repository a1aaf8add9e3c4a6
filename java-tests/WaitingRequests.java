import java.util.concurrent.CountDownLatch;

/** A request waits half a second for a lock that a background job holds. */
public class WaitingRequests {
    static final CountDownLatch IS_HELD = new CountDownLatch(1);

    public static void main(String[] args) throws InterruptedException {
        Script.begin();
        Script.start("job", WaitingRequests::recount);
        IS_HELD.await();
        request();
    }

    static synchronized void recount() throws InterruptedException {
        IS_HELD.countDown();
        Thread.sleep(500);
    }

    static void request() {
        synchronized (WaitingRequests.class) {
            Script.sink++;
        }
    }
}
