import java.lang.reflect.Proxy;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.locks.ReentrantLock;

/** Two threads lock two accounts in opposite orders, and two more a monitor and a lock. With args[0] "virtual", they are. */
public class Deadlocks {
    static final class Account {}

    static final class Ledger {}

    static final CyclicBarrier ALL_HOLD_ONE = new CyclicBarrier(5);

    public static void main(String[] args) throws Exception {
        ThreadFactory threads = args[0].equals("virtual") ? Script.virtualThreads() : Thread::new;
        Account first = new Account();
        Account second = new Account();
        Ledger ledger = new Ledger();
        ReentrantLock lock = new ReentrantLock();
        Script.start(threads, "forth", () -> transfer(first, second));
        Script.start(threads, "back", () -> transfer(second, first));
        Script.start(threads, "booker", () -> book(ledger, lock));
        Script.start(threads, "auditor", () -> audit(lock, ledger));
        ALL_HOLD_ONE.await();
        Thread.sleep(100);
        if (Boolean.getBoolean("unloads")) {
            // A JVM that has run for a while has unloaded a class, which puts the methods of earlier events in doubt.
            Proxy.newProxyInstance(new ClassLoader() {}, new Class<?>[] {Runnable.class}, (proxy, method, all) -> null);
            System.gc();
        }
        Script.begin();
        Thread.sleep(Long.parseLong(args[1]));
    }

    static void transfer(Account from, Account to) throws Exception {
        synchronized (from) {
            ALL_HOLD_ONE.await();
            synchronized (to) {
                Script.sink++;
            }
        }
    }

    static void book(Ledger ledger, ReentrantLock lock) throws Exception {
        synchronized (ledger) {
            ALL_HOLD_ONE.await();
            lock.lock();
        }
    }

    static void audit(ReentrantLock lock, Ledger ledger) throws Exception {
        lock.lock();
        ALL_HOLD_ONE.await();
        synchronized (ledger) {
            Script.sink++;
        }
    }
}
