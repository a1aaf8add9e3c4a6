import java.util.stream.IntStream;

/** Prints a result and ends with status 7, by args[0] (exit or halt), while the compilers are busy. */
public class Exit {
    public static void main(String[] args) throws InterruptedException {
        Thread busy = new Thread(() -> {
            for (int i = 0; ; i++) {
                String.format("%d %s", i, new java.math.BigDecimal(i).pow(3)).matches("\\d+ .*");
            }
        });
        busy.setDaemon(true);
        busy.start();
        Thread.sleep(args.length > 1 ? Long.parseLong(args[1]) : 50);
        System.out.println(IntStream.range(0, 100_000).asLongStream().sum());
        if (args[0].equals("halt")) {
            Runtime.getRuntime().halt(7);
        }
        System.exit(7);
    }
}
