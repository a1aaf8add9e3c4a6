import java.io.File;

/** Works before it is ready, and for 200 ms of CPU time once the gate opens. It then makes the file GATE.done. */
public class Stages {
    public static void main(String[] args) throws InterruptedException {
        Script.start("stages", () -> {
            early();
            Script.begin();
            gated();
            new File(System.getProperty("gate") + ".done").createNewFile();
        }).join();
        Script.end("done");
    }

    static void early() {
        Script.spin(50_000_000);
    }

    static void gated() throws Exception {
        for (long end = Script.cpuNanos() + 200_000_000; Script.cpuNanos() < end; ) {
            Script.spin(2_000_000);
        }
    }
}
