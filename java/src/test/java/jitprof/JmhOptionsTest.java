package jitprof;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.openjdk.jmh.profile.ProfilerException;

class JmhOptionsTest {
    private static void assertRefused(String line, String searchPath, String part) {
        String message = assertThrows(
                ProfilerException.class, () -> JmhOptions.parse(line, searchPath)).getMessage();
        assertTrue(message.contains(part), message);
    }

    @Test
    void findsTheCommandOnThePath(@TempDir Path bin) throws IOException, ProfilerException {
        Path command = Files.createFile(bin.resolve("jitprof"));
        assertRefused("", bin.toString(), "not on PATH");
        assertTrue(command.toFile().setExecutable(true));

        JmhOptions options = JmhOptions.parse("", bin.resolve("missing") + ":" + bin);
        assertEquals(command, options.command());
        assertEquals(Paths.get("jitprof-results").toAbsolutePath(), options.folder());
        assertTrue(options.flags().isEmpty());
    }

    @Test
    void takesEachOption() throws ProfilerException {
        JmhOptions options =
                JmhOptions.parse("dir=/a b;command=/bin/sh; flags=-e  alloc --stacks=fp;", null);
        assertEquals(Paths.get("/a b"), options.folder());
        assertEquals(Paths.get("/bin/sh"), options.command());
        assertEquals(Arrays.asList("-e", "alloc", "--stacks=fp"), options.flags());
    }

    @Test
    void aMistakeGetsItsRemedy() {
        assertRefused("", null, "command=FILE");
        assertRefused("command=/", null, "/ is not an executable file");
        assertRefused("folder=x", null, "'folder=x' is unknown");
        assertRefused("dir=", null, "lacks its value");
        assertRefused("help", null, "flags=FLAGS");
    }
}
