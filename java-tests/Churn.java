import java.util.function.LongUnaryOperator;

/**
 * Makes args[0] classes one after another, runs each for args[1] microseconds, and has them unloaded every args[2].
 * With args[3], prints the time at which each class begins: until the next line, no other can be running. It prints
 * them all at the end, or each at once if args[3] is "live". -Dpause=N has it sleep for N milliseconds after each class.
 */
public class Churn {
    static volatile long sink;

    public static void main(String[] args) throws Exception {
        int classes = Integer.parseInt(args[0]);
        long nanos = Long.parseLong(args[1]) * 1000;
        int perCollection = Integer.parseInt(args[2]);
        byte[] template = ClassFiles.read("Gen0000000");
        StringBuilder log = new StringBuilder();
        long checksum = 0;
        long pause = Long.getLong("pause", 0);
        System.out.println("ready");
        for (int n = 1; n <= classes; n++) {
            String name = "Gen" + Integer.toString(10_000_000 + n % 10_000_000).substring(1);
            if (args.length > 3) {
                log.append(System.nanoTime()).append(' ').append(name).append('\n');
                if (args[3].equals("live")) {
                    System.out.print(log);
                    log.setLength(0);
                }
            }
            LongUnaryOperator code = ClassFiles.instantiate(ClassFiles.replace(template, "Gen0000000", name));
            checksum += run(code, nanos) * n;
            // A variable can keep its object alive until the end of its block.
            code = null;
            if (pause > 0) {
                Thread.sleep(pause);
            }
            if (n % perCollection == 0) {
                System.gc();
            }
        }
        System.out.print(log);
        System.out.println("checksum " + checksum);
    }

    static long run(LongUnaryOperator code, long nanos) {
        for (long end = System.nanoTime() + nanos; System.nanoTime() < end; ) {
            sink = code.applyAsLong(2000);
        }
        return code.applyAsLong(10);
    }
}
