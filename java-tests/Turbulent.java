import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;

/**
 * A Java agent and its application, which runs until it is killed. It makes classes without end, runs and redefines
 * each, and drops it at once, while another thread asks for collections.
 */
public class Turbulent {
    private static Instrumentation instrumentation;

    public static void premain(String options, Instrumentation given) {
        instrumentation = given;
    }

    public static void main(String[] args) throws Exception {
        Thread collector = new Thread(() -> {
            while (true) {
                java.util.concurrent.locks.LockSupport.parkNanos(30_000_000);
                System.gc();
            }
        });
        collector.setDaemon(true);
        collector.start();
        byte[] template = ClassFiles.read("Gen0000000");
        for (int n = 1; ; n++) {
            byte[] classFile = ClassFiles.replace(template, "Gen0000000", "Gen" + Integer.toString(10_000_000 + n).substring(1));
            java.util.function.LongUnaryOperator code = ClassFiles.instantiate(classFile);
            Churn.run(code, 1_000_000);
            if (n % 4 == 0) {
                instrumentation.redefineClasses(new ClassDefinition(code.getClass(), classFile));
            }
            if (n == 20) {
                System.out.println("ready");
            }
        }
    }
}
