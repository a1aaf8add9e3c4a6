package jitprof;

import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.UUID;

/** A benchmark with its mode and the values of its parameters, which may hold any text. */
final class BenchmarkName {
    /** A file's name has at most 255 bytes. */
    private static final int LONGEST_READABLE_PART = 200;
    private static final int DIGEST_LENGTH = 8;

    private final String benchmark;
    private final String mode;
    private final Map<String, String> parameters;

    BenchmarkName(String benchmark, String mode, Map<String, String> parameters) {
        this.benchmark = benchmark;
        this.mode = mode;
        this.parameters = parameters;
    }

    /** The page's title. It is an argument of a command, and so cannot hold a NUL. */
    String title() {
        return joinedBy(" ").replaceAll("\\p{Cntrl}", " ");
    }

    /**
     * A file name that needs no quotes in a shell. If anything had to be replaced or cut, a digest
     * keeps it apart from similar names.
     */
    String fileName() {
        String exact = joinedBy("-");
        String plain = exact.replaceAll("[^A-Za-z0-9._=-]", "_");
        // A value with an equals sign could pose as further parameters.
        boolean isAmbiguous = parameters.values().stream().anyMatch(value -> value.contains("="));
        if (plain.equals(exact) && plain.length() <= LONGEST_READABLE_PART && !isAmbiguous) {
            return plain;
        }
        UUID digest = UUID.nameUUIDFromBytes(joinedBy("\0").getBytes(StandardCharsets.UTF_8));
        return plain.substring(0, Math.min(plain.length(), LONGEST_READABLE_PART))
                + "-" + digest.toString().substring(0, DIGEST_LENGTH);
    }

    private String joinedBy(String separator) {
        StringBuilder text = new StringBuilder(benchmark).append(separator).append(mode);
        parameters.forEach((key, value) -> text.append(separator).append(key + "=" + value));
        return text.toString();
    }
}
