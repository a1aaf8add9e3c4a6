package jitprof;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;

class HotCodeTest {
    private static final String LINES = "a(), by line of A.java\n    self    total    line\n\n"
            + "a(), interpreted: 500 samples\n\n";

    private static String listing(String method, String samples) {
        return method + ", C2: " + samples + "\ntier 4, 8 bytes\n    self in calls  offset\n"
                + "                   0x0000  ret\n\n";
    }

    @Test
    void keepsTheListingsWithATenthOfTheSamples() {
        String hot = listing("a()", "80 samples") + listing("b()", "19 samples");
        String text = HotCode.of(LINES + hot + listing("c()", "1 sample") + "Caveats.\n");
        assertTrue(text.endsWith("\n\n" + hot), text);
        assertFalse(text.contains("interpreted"), text);
    }

    @Test
    void countsTheSamplesOfCompilationsThatAreLeftOut() {
        String hottest = listing("a()", "80 samples");
        String rest = "Left out: 40 compilations with 200 samples. --full shows all.\n\n";
        String text = HotCode.of(hottest + listing("b()", "19 samples") + rest);
        assertTrue(text.endsWith("\n\n" + hottest), text);
    }

    @Test
    void keepsTheHottestOfAFlatProfile() {
        StringBuilder flat = new StringBuilder();
        for (int method = 0; method < 20; method++) {
            flat.append(listing("m" + method + "()", "1 sample"));
        }
        String text = HotCode.of(flat.toString());
        assertTrue(text.endsWith("\n\n" + listing("m0()", "1 sample")), text);
    }

    @Test
    void saysSoIfNoCodeHasSamples() {
        assertTrue(HotCode.of(LINES + listing("a()", "0 samples")).startsWith("No sample is in"));
    }
}
