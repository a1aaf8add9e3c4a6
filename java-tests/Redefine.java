import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * A Java agent and its application. It runs Gen0000000, and args[1] times swaps that class with the class file
 * args[0] and runs it again, each time for args[2] milliseconds.
 */
public class Redefine {
    private static Instrumentation instrumentation;

    public static void premain(String options, Instrumentation given) {
        instrumentation = given;
    }

    public static void main(String[] args) throws Exception {
        byte[][] versions = {ClassFiles.read("Gen0000000"), Files.readAllBytes(Paths.get(args[0]))};
        long nanos = Long.parseLong(args[2]) * 1_000_000;
        long checksum = Churn.run(new Gen0000000(), nanos);
        for (int n = 1; n <= Integer.parseInt(args[1]); n++) {
            instrumentation.redefineClasses(new ClassDefinition(Gen0000000.class, versions[n % 2]));
            checksum += Churn.run(new Gen0000000(), nanos);
        }
        System.out.println("checksum " + checksum);
    }
}
