import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.function.LongUnaryOperator;

/** Makes classes at run time, each in a loader of its own so that it can be unloaded. */
final class ClassFiles extends ClassLoader {
    static byte[] read(String name) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (InputStream in = ClassFiles.class.getResourceAsStream(name + ".class")) {
            for (int next = in.read(); next >= 0; next = in.read()) {
                bytes.write(next);
            }
        }
        return bytes.toByteArray();
    }

    /** Replaces a name by another of the same length, given byte by byte. */
    static byte[] replace(byte[] classFile, String from, String to) {
        if (from.length() != to.length()) {
            throw new IllegalArgumentException(to);
        }
        return new String(classFile, StandardCharsets.ISO_8859_1).replace(from, to).getBytes(StandardCharsets.ISO_8859_1);
    }

    static Class<?> define(byte[] classFile) {
        return new ClassFiles().defineClass(null, classFile, 0, classFile.length);
    }

    static LongUnaryOperator instantiate(byte[] classFile) throws ReflectiveOperationException {
        return (LongUnaryOperator) define(classFile).getConstructor().newInstance();
    }
}
