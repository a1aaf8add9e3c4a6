import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.Deflater;

/** Something to profile: makes up a text, then counts, sorts and compresses it, for a few seconds. */
public class Example {
    private static final Pattern WORD = Pattern.compile("[a-z]+");

    public static void main(String[] args) {
        long end = System.nanoTime() + 3_000_000_000L;
        Random random = new Random(1);
        long checksum = 0;
        while (System.nanoTime() < end) {
            String text = makeText(random);
            checksum += rank(countWords(text)).size() + compress(text);
        }
        System.out.println("checksum " + checksum);
    }

    static String makeText(Random random) {
        StringBuilder text = new StringBuilder();
        for (int i = 0; i < 100_000; i++) {
            text.append(random.nextInt(5) == 0 ? ' ' : (char) ('a' + random.nextInt(8)));
        }
        return text.toString();
    }

    static Map<String, Integer> countWords(String text) {
        Map<String, Integer> counts = new HashMap<>();
        for (Matcher words = WORD.matcher(text); words.find(); ) {
            counts.merge(words.group(), 1, Integer::sum);
        }
        return counts;
    }

    static List<String> rank(Map<String, Integer> counts) {
        List<String> words = new ArrayList<>(counts.keySet());
        Collections.sort(words, (a, b) -> counts.get(b) - counts.get(a));
        return words;
    }

    static int compress(String text) {
        Deflater deflater = new Deflater(Deflater.BEST_SPEED);
        deflater.setInput(text.getBytes());
        deflater.finish();
        int size = deflater.deflate(new byte[text.length()]);
        deflater.end();
        return size;
    }
}
