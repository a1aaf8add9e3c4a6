/**
 * For args[0] milliseconds, step2 loads and stores references while a collector runs, so that it is often in the slow
 * path of a barrier. As in Chains, a method named stepN is called only by the one named stepN-1, or by main.
 */
public class Barriers {
    static final class Node {
        Node next;
        Node other;
        long value;
    }

    static volatile long sink;

    public static void main(String[] args) {
        Node[] nodes = new Node[200_000];
        for (int i = 0; i < nodes.length; i++) {
            nodes[i] = new Node();
            nodes[i].next = nodes[i / 2];
        }
        Thread collector = new Thread(() -> {
            while (true) {
                System.gc();
            }
        });
        collector.setDaemon(true);
        collector.start();
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        for (int round = 0; System.nanoTime() < end; round++) {
            sink = step1(nodes, round * 1000 % nodes.length);
        }
    }

    static long step1(Node[] nodes, int first) {
        long sum = 0;
        for (int i = first; i < first + 1000; i++) {
            sum += step2(nodes[i], sum, i, first) + litter(i);
        }
        return sum;
    }

    /** Its numbers are alive across the barriers, so their slow paths have registers to save. */
    static long step2(Node node, long a, long b, long c) {
        Node next = node.next;
        node.other = next.next;
        return next.value + a * b + c;
    }

    /** Leaves return addresses on the stack, where a wrong frame size for step2 would find them. */
    static long litter(int i) {
        return i % 64 == 0 ? Gen0000000.renamed_method__(1) : 0;
    }
}
