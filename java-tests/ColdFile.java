import java.io.RandomAccessFile;
import java.nio.MappedByteBuffer;
import java.nio.channels.FileChannel;

/** Reads the mapped file args[0], which is not in memory. Prints for how many microseconds it was off the processors. */
public class ColdFile {
    public static void main(String[] args) throws Exception {
        try (RandomAccessFile file = new RandomAccessFile(args[0], "r")) {
            MappedByteBuffer bytes = file.getChannel().map(FileChannel.MapMode.READ_ONLY, 0, file.length());
            MappedByteBuffer first = file.getChannel().map(FileChannel.MapMode.READ_ONLY, 0, 1);
            for (int i = 0; i < 2_000_000; i++) {
                lookUp(first, 0);
            }
            Script.begin();
            long start = System.nanoTime() - Script.runnableNanos();
            for (int position = bytes.capacity() - 1; position > 0; position -= 64 << 10) {
                lookUp(bytes, position);
            }
            Script.end("waited " + (System.nanoTime() - Script.runnableNanos() - start) / 1000);
        }
    }

    static void lookUp(MappedByteBuffer bytes, int position) {
        Script.sink += bytes.get(position);
    }
}
