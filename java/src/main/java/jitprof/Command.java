package jitprof;

import java.io.File;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A run of the {@code jitprof} command that has succeeded. */
final class Command {
    private final String output;
    private final String messages;

    private Command(String output, String messages) {
        this.output = output;
        this.messages = messages;
    }

    /** Runs the command to its end. If it fails, the exception has what it has said. */
    static Command run(Path program, List<String> arguments) throws IOException {
        List<String> words = new ArrayList<>(arguments);
        words.add(0, program.toString());
        // Pipes would need threads to drain them, and those would be in the profile.
        Path output = Files.createTempFile("jitprof-jmh-", ".out");
        Path messages = Files.createTempFile("jitprof-jmh-", ".err");
        try {
            int status = new ProcessBuilder(words)
                    .redirectInput(new File("/dev/null"))
                    .redirectOutput(output.toFile())
                    .redirectError(messages.toFile())
                    .start()
                    .waitFor();
            if (status != 0) {
                throw new IOException("jitprof " + arguments.get(0) + " has failed with status "
                        + status + ":\n" + read(messages));
            }
            return new Command(read(output), read(messages));
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("jitprof " + arguments.get(0) + " was interrupted");
        } finally {
            Files.deleteIfExists(output);
            Files.deleteIfExists(messages);
        }
    }

    private static String read(Path file) throws IOException {
        return new String(Files.readAllBytes(file), StandardCharsets.UTF_8);
    }

    /** What it has written on standard output. */
    String output() {
        return output;
    }

    /** What it has written on standard error. */
    String messages() {
        return messages;
    }
}
