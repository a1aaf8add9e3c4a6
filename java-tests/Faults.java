import java.io.RandomAccessFile;
import java.nio.MappedByteBuffer;
import java.nio.channels.FileChannel;

/** Has 6,000 page faults in one method and 2,000 in another, in bursts. Each first write to a private page is one. */
public class Faults {
    static final int PAGE = 64 << 10;
    static int position;

    public static void main(String[] args) throws Exception {
        try (RandomAccessFile file = new RandomAccessFile("sparse", "rw")) {
            file.setLength(8000L * PAGE);
            MappedByteBuffer pages = file.getChannel().map(FileChannel.MapMode.PRIVATE, 0, file.length());
            for (int round = 0; round < 100; round++) {
                often(pages);
                Thread.sleep(2);
                seldom(pages);
                Thread.sleep(2);
            }
        }
    }

    static void often(MappedByteBuffer pages) {
        touch(pages, 60);
    }

    static void seldom(MappedByteBuffer pages) {
        touch(pages, 20);
    }

    static void touch(MappedByteBuffer pages, int count) {
        for (int i = 0; i < count; i++, position += PAGE) {
            pages.put(position, (byte) 1);
        }
    }
}
