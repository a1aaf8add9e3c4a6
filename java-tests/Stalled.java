import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Does what Churn does, and prints the same times, in three phases of args[0] classes. During the second, the file
 * "stalled" exists, and first args[1] classes are made that each have a method with a name of 60 KB.
 */
public class Stalled {
    static final StringBuilder LOG = new StringBuilder();
    static int made;

    public static void main(String[] args) throws Exception {
        int classes = Integer.parseInt(args[0]);
        byte[] template = ClassFiles.read("Gen0000000");
        File flag = new File("stalled");
        churn(template, classes);

        if (!flag.createNewFile()) {
            throw new IllegalStateException("the file exists");
        }
        // The first use of these binds their native methods.
        new java.util.zip.GZIPOutputStream(new java.io.ByteArrayOutputStream()).close();
        byte[] large = withLongName(template);
        LOG.append(System.nanoTime()).append(" Gen0000000\n");
        for (int n = 0; n < Integer.parseInt(args[1]); n++) {
            ClassFiles.instantiate(large);
        }
        churn(template, classes);
        if (!flag.delete()) {
            throw new IllegalStateException("the file is gone");
        }

        Thread.sleep(1000);
        churn(template, classes);
        System.out.print(LOG);
    }

    static void churn(byte[] template, int classes) throws Exception {
        for (int n = 0; n < classes; n++) {
            String name = "Gen" + Integer.toString(10_000_000 + ++made).substring(1);
            LOG.append(System.nanoTime()).append(' ').append(name).append('\n');
            Churn.run(ClassFiles.instantiate(ClassFiles.replace(template, "Gen0000000", name)), 3_000_000);
            if (made % 20 == 0) {
                System.gc();
            }
        }
    }

    /** A class file holds a name as its length in two bytes, and then its text. */
    static byte[] withLongName(byte[] classFile) {
        char[] name = new char[60_000];
        Arrays.fill(name, 'm');
        String stored = "" + (char) (name.length >> 8) + (char) (name.length & 0xff) + new String(name);
        String text = new String(classFile, StandardCharsets.ISO_8859_1);
        return text.replace("\0\u0010renamed_method__", stored).getBytes(StandardCharsets.ISO_8859_1);
    }
}
