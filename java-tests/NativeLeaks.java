import java.io.RandomAccessFile;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.Deflater;

/**
 * Leaks args[1] blocks of native memory of the kind args[0], each beside ten that it frees. Prints the bytes that it has
 * leaked. With -Dlibrary=PATH, it loads native_memory.so once the recording has begun. -Dpause=MILLISECONDS slows it,
 * and -Dvirtual=true has a virtual thread do the work.
 */
public class NativeLeaks {
    static final int SIZE = 100_000;
    static final List<Object> KEPT = new ArrayList<>();

    interface Kind {
        /** Closing the result frees the block. */
        AutoCloseable allocate() throws Exception;
    }

    static native long allocate(String call, long size);

    static native void release(String call, long address, long size);

    /** The bytes that glibc's malloc has handed out. */
    static native long bytesInUse();

    public static void main(String[] args) throws Exception {
        Script.begin();
        if (System.getProperty("library") != null) {
            System.load(System.getProperty("library"));
        }
        Kind kind = kindNamed(args[0]);
        int count = Integer.parseInt(args[1]);
        Script.Step work = () -> {
            for (int i = 0; i < count; i++) {
                leak(kind);
                churn(kind);
                if (Boolean.getBoolean("virtual")) {
                    Thread.yield();
                }
                Thread.sleep(Long.getLong("pause", 0));
            }
        };
        Script.start(Boolean.getBoolean("virtual") ? Script.virtualThreads() : Thread::new, "worker", work).join();
        Script.end("leaked " + count * (args[0].equals("deflater") ? sizeOfDeflater() : SIZE));
    }

    static void leak(Kind kind) throws Exception {
        KEPT.add(kind.allocate());
    }

    static void churn(Kind kind) throws Exception {
        for (int i = 0; i < 10; i++) {
            kind.allocate().close();
        }
    }

    /** That depends on how zlib was built. Other threads may allocate meanwhile, so this takes the median. */
    static long sizeOfDeflater() {
        long[] sizes = new long[9];
        for (int i = 0; i < sizes.length; i++) {
            long before = bytesInUse();
            Deflater deflater = new Deflater();
            sizes[i] = bytesInUse() - before;
            deflater.end();
        }
        java.util.Arrays.sort(sizes);
        return sizes[sizes.length / 2];
    }

    static Kind kindNamed(String name) throws Exception {
        switch (name) {
            case "deflater":
                return () -> new Deflater()::end;
            case "direct":
                return () -> freeing(ByteBuffer.allocateDirect(SIZE));
            case "map":
                FileChannel file = new RandomAccessFile("mapped", "rw").getChannel();
                return () -> freeing(file.map(FileChannel.MapMode.READ_WRITE, 0, SIZE));
            case "arena":
                Class<?> arenas = Class.forName("java.lang.foreign.Arena");
                Method open = arenas.getMethod("ofConfined");
                Method allocate = arenas.getMethod("allocate", long.class);
                return () -> {
                    AutoCloseable arena = (AutoCloseable) open.invoke(null);
                    allocate.invoke(arena, (long) SIZE);
                    return arena;
                };
            case "rocksdb":
                Class.forName("org.rocksdb.RocksDB").getMethod("loadLibrary").invoke(null);
                java.lang.reflect.Constructor<?> batch = Class.forName("org.rocksdb.WriteBatch").getConstructor(int.class);
                return () -> (AutoCloseable) batch.newInstance(SIZE);
            default:
                return () -> {
                    long address = allocate(name, SIZE);
                    return () -> release(name, address, SIZE);
                };
        }
    }

    /** This needs JDK 9. */
    static AutoCloseable freeing(ByteBuffer buffer) {
        return () -> {
            Class<?> type = Class.forName("sun.misc.Unsafe");
            Field instance = type.getDeclaredField("theUnsafe");
            instance.setAccessible(true);
            type.getMethod("invokeCleaner", ByteBuffer.class).invoke(instance.get(null), buffer);
        };
    }
}
