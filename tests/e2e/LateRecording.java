import java.lang.reflect.Method;
import java.nio.file.Paths;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import jdk.jfr.Configuration;
import jdk.jfr.Recording;

/**
 * A worker allocates 2,000 MB, and then 100 MB more while the JDK records into late.jfr. Then a new thread allocates one
 * array of 50 MB. args[0] is {@code platform}, {@code virtual} for a worker that is virtual, or {@code bare} for a recording
 * that has no event but the samples.
 */
public class LateRecording {
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        ExecutorService worker = args[0].equals("virtual") ? virtualThreads() : Executors.newSingleThreadExecutor();
        worker.submit(() -> allocate(2000)).get();
        try (Recording recording = new Recording()) {
            if (!args[0].equals("bare")) {
                recording.setSettings(Configuration.getConfiguration("default").getSettings());
            }
            recording.enable("jdk.ObjectAllocationSample").with("throttle", "off").withStackTrace();
            recording.start();
            for (int task = 0; task < 100; task++) {
                worker.submit(LateRecording::during).get();
            }
            Thread newcomer = new Thread(LateRecording::once);
            newcomer.start();
            newcomer.join();
            recording.dump(Paths.get("late.jfr"));
        }
        worker.shutdown();
    }

    static ExecutorService virtualThreads() throws ReflectiveOperationException {
        Method factory = Executors.class.getMethod("newVirtualThreadPerTaskExecutor");
        return (ExecutorService) factory.invoke(null);
    }

    static void during() {
        allocate(1);
    }

    static void once() {
        sink = new byte[50 << 20];
    }

    static void allocate(int megabytes) {
        for (int i = 0; i < megabytes * 1024; i++) {
            sink = new byte[1008];
        }
    }
}
