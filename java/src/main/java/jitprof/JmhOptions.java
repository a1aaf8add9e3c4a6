package jitprof;

import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.openjdk.jmh.profile.ProfilerException;

/** What follows the colon in {@code -prof jitprof.Jmh:dir=profiles;flags=-F 4999}. */
final class JmhOptions {
    private static final String HELP = String.join("\n",
            "Usage: -prof 'jitprof.Jmh:OPTION=VALUE;OPTION=VALUE'",
            "  dir=FOLDER    where pages and recordings go [default: jitprof-results]",
            "  command=FILE  the jitprof command [default: jitprof, on PATH]",
            "  flags=FLAGS   flags for jitprof start, such as -e alloc -F 4999");

    private final Path folder;
    private final Path command;
    private final List<String> flags;

    private JmhOptions(Path folder, Path command, List<String> flags) {
        this.folder = folder;
        this.command = command;
        this.flags = flags;
    }

    /** Parses the options, and finds the command. {@code searchPath} is PATH, and may be null. */
    static JmhOptions parse(String line, String searchPath) throws ProfilerException {
        String folder = "jitprof-results";
        String command = null;
        List<String> flags = new ArrayList<>();
        for (String option : line.split(";")) {
            String[] parts = option.trim().split("=", 2);
            String key = parts[0];
            String value = parts.length == 2 ? parts[1].trim() : "";
            if (key.equals("help")) {
                throw new ProfilerException(HELP);
            } else if (key.equals("dir") && !value.isEmpty()) {
                folder = value;
            } else if (key.equals("command") && !value.isEmpty()) {
                command = value;
            } else if (key.equals("flags") && !value.isEmpty()) {
                flags.addAll(Arrays.asList(value.split("\\s+")));
            } else if (!option.trim().isEmpty()) {
                throw new ProfilerException(
                        "jitprof.Jmh: '" + option + "' is unknown or lacks its value.\n" + HELP);
            }
        }
        Path program = command == null ? findCommand(searchPath) : checkCommand(command);
        return new JmhOptions(Paths.get(folder).toAbsolutePath(), program.toAbsolutePath(), flags);
    }

    private static Path findCommand(String searchPath) throws ProfilerException {
        String[] folders =
                searchPath == null ? new String[0] : searchPath.split(File.pathSeparator);
        for (String folder : folders) {
            Path candidate = Paths.get(folder, "jitprof");
            if (isProgram(candidate)) {
                return candidate;
            }
        }
        throw new ProfilerException("jitprof.Jmh: the jitprof command is not on PATH. Install it,"
                + " or name it with -prof jitprof.Jmh:command=FILE");
    }

    private static Path checkCommand(String command) throws ProfilerException {
        Path path = Paths.get(command);
        if (!isProgram(path)) {
            throw new ProfilerException("jitprof.Jmh: " + command + " is not an executable file."
                    + " Give command= the path of the jitprof command");
        }
        return path;
    }

    private static boolean isProgram(Path path) {
        return Files.isRegularFile(path) && Files.isExecutable(path);
    }

    Path folder() {
        return folder;
    }

    Path command() {
        return command;
    }

    List<String> flags() {
        return flags;
    }
}
