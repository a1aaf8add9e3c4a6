package jitprof;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.openjdk.jmh.util.Utils;

/** A recording of this JVM, from {@code jitprof start} to {@code jitprof stop}. */
final class BenchmarkRecording {
    private static final String ANY_METHOD = ".";

    private final Path program;
    private final String pid;
    private final String data;
    private final String startMessages;

    private BenchmarkRecording(Path program, String pid, String data, String startMessages) {
        this.program = program;
        this.pid = pid;
        this.data = data;
        this.startMessages = startMessages;
    }

    /** Returns once samples are being taken. The files are {@code stem} with an extension. */
    static BenchmarkRecording start(JmhOptions options, Path stem, String title)
            throws IOException {
        try {
            Files.createDirectories(stem.getParent());
        } catch (IOException failure) {
            throw new IOException("cannot make the folder " + stem.getParent()
                    + ". Name a writable one with -prof jitprof.Jmh:dir=FOLDER", failure);
        }
        String pid = Long.toString(Utils.getPid());
        String data = stem + ".data";
        List<String> arguments = new ArrayList<>(Arrays.asList(
                "start", "-p", pid, "--data", data, "-o", stem + ".html", "--title=" + title));
        arguments.addAll(options.flags());
        String messages = Command.run(options.command(), arguments).messages();
        return new BenchmarkRecording(options.command(), pid, data, messages);
    }

    /** Ends the recording and writes its page. Returns the text for JMH's output. */
    String stopAndDescribe() throws IOException {
        StringBuilder text = new StringBuilder(startMessages);
        text.append(jitprof("stop", "-p", pid).messages()).append('\n');
        text.append(jitprof("report", "-i", data, "--top", "10").output()).append('\n');
        try {
            text.append(HotCode.of(jitprof("annotate", "-i", data, ANY_METHOD).output()));
        } catch (IOException failure) {
            // A recording without a dump has no code, but its report stands.
            text.append(failure.getMessage());
        }
        return text.toString();
    }

    private Command jitprof(String... arguments) throws IOException {
        return Command.run(program, Arrays.asList(arguments));
    }
}
