package jitprof;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Picks the listings of machine code that are worth printing among a benchmark's results. */
final class HotCode {
    /** The threshold of JMH's perfasm. */
    private static final double LEAST_SHARE = 0.1;
    /** A heading with the listing's samples, a line on the compilation, and the other lines. */
    private static final Pattern LISTING = Pattern.compile(
            "^.*: (\\d+) samples?\ntier (?s:.*?)\n\n", Pattern.MULTILINE | Pattern.UNIX_LINES);
    /** The line about the compilations that have no listing. */
    private static final Pattern LEFT_OUT = Pattern.compile(
            "^Left out: \\d+ compilations? with (\\d+) sample", Pattern.MULTILINE);

    private HotCode() {}

    /**
     * The hottest listing, and any other with a tenth of the samples in compiled code.
     *
     * @param annotation what {@code jitprof annotate} prints for all methods, the hottest first
     */
    static String of(String annotation) {
        Matcher listing = LISTING.matcher(annotation);
        Matcher leftOut = LEFT_OUT.matcher(annotation);
        long total = leftOut.find() ? samplesOf(leftOut) : 0;
        while (listing.find()) {
            total += samplesOf(listing);
        }
        if (total == 0) {
            return "No sample is in compiled Java code, so there is no machine code to show.\n";
        }
        StringBuilder text = new StringBuilder();
        listing.reset();
        while (listing.find()) {
            if (text.length() == 0 || samplesOf(listing) >= LEAST_SHARE * total) {
                text.append(listing.group());
            }
        }
        return "Hot machine code; jitprof annotate --full has the rest\n\n" + text;
    }

    private static long samplesOf(Matcher listing) {
        return Long.parseLong(listing.group(1));
    }
}
