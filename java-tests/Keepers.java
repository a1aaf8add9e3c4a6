import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.lang.ref.SoftReference;
import java.lang.ref.WeakReference;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;

/**
 * Holds one large float[] in each of many ways, and as many that nothing strong holds. Each collection also has args[0]
 * small elements. With args[1], a virtual thread holds one too.
 */
public class Keepers {
    static final Map<Integer, Object> HASH = new HashMap<>();
    static final Map<Integer, Object> LINKED_HASH = Collections.synchronizedMap(new LinkedHashMap<>());
    static final Map<Integer, Object> TREE = new TreeMap<>();
    static final Map<Integer, Object> CONCURRENT = new ConcurrentHashMap<>();
    static final Collection<Object> ARRAY = new ArrayList<>();
    static final Collection<Object> LINKED = new LinkedList<>();
    static final Collection<Object> DEQUE = new ArrayDeque<>();
    static final Collection<Object> SET = new HashSet<>();
    static final List<Object> NOT_STRONG = new ArrayList<>();
    static final ThreadLocal<Object> OF_THREAD = new ThreadLocal<>();
    static final ClassValue<Object> OF_CLASS = new ClassValue<Object>() {
        @Override
        protected Object computeValue(Class<?> type) {
            return large();
        }
    };
    static Link chain;
    static Derived derived;
    static Object shared;
    static Derived far;
    static Object near;
    static volatile Object sink;

    /** JVMTI counts the fields of interfaces among those of a class. */
    interface Constants {
        int FIRST = 1;
        Object SECOND = new Object();
    }

    interface MoreConstants extends Constants {
        Object IN_INTERFACE = large();
    }

    static class Base implements Constants {
        static Object unused;
        long number;
        Object inherited;
    }

    static class Derived extends Base implements MoreConstants {
        int other;
        Object empty;
        Object own;
    }

    static class Link {
        Link next;
        Object value;
    }

    static Object large() {
        return new float[(256 << 10) / 4 - 4];
    }

    public static void main(String[] args) throws Exception {
        int small = Integer.parseInt(args[0]);
        Script.begin();
        // A thread that is older than the recording has drawn its first sample at the JVM's own interval.
        sink = new byte[16 << 20];
        fillCollections(small);
        fillFields();
        CountDownLatch holding = new CountDownLatch(args.length);
        Script.start("keeper", () -> holdInLocals(holding));
        if (args.length > 1) {
            Script.start(Script.virtualThreads(), "virtual", () -> holdInVirtualThread(holding));
        }
        holding.await();
        Script.end("done");
    }

    static void fillCollections(int small) {
        for (int i = 0; i <= small; i++) {
            boolean isLarge = i == small / 2;
            for (Map<Integer, Object> map : java.util.Arrays.asList(HASH, LINKED_HASH, TREE, CONCURRENT)) {
                map.put(i, isLarge ? large() : "value " + i);
            }
            for (Collection<Object> collection : java.util.Arrays.asList(ARRAY, LINKED, DEQUE, SET)) {
                collection.add(isLarge ? large() : "element " + i);
            }
            Link link = new Link();
            link.next = chain;
            link.value = isLarge ? large() : null;
            chain = link;
        }
    }

    static void fillFields() {
        derived = new Derived();
        derived.inherited = large();
        derived.own = large();
        far = new Derived();
        near = large();
        far.own = near;
        sink = MoreConstants.IN_INTERFACE;
        sink = OF_CLASS.get(Link.class);
        NOT_STRONG.add(new WeakReference<>(large()));
        NOT_STRONG.add(new SoftReference<>(large()));
        NOT_STRONG.add(new PhantomReference<>(large(), new ReferenceQueue<>()));
        sink = large();
        sink = null;
    }

    static void holdInLocals(CountDownLatch holding) throws InterruptedException {
        Object onlyHere = large();
        Object alsoStatic = large();
        shared = alsoStatic;
        OF_THREAD.set(large());
        holding.countDown();
        Thread.sleep(Long.MAX_VALUE);
        sink = new Object[] {onlyHere, alsoStatic};
    }

    static void holdInVirtualThread(CountDownLatch holding) throws InterruptedException {
        Object onlyHere = large();
        holding.countDown();
        Thread.sleep(Long.MAX_VALUE);
        sink = onlyHere;
    }
}
