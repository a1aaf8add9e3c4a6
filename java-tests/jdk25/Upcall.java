import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;

/** For args[0] milliseconds, search has the C library's bsearch call order, through java.lang.foreign. */
@SuppressWarnings("restricted")
public class Upcall {
    static volatile long sink;

    public static void main(String[] args) throws Throwable {
        Linker linker = Linker.nativeLinker();
        MethodHandle bsearch = linker.downcallHandle(
                linker.defaultLookup().findOrThrow("bsearch"),
                FunctionDescriptor.of(ValueLayout.ADDRESS, ValueLayout.ADDRESS, ValueLayout.ADDRESS,
                        ValueLayout.JAVA_LONG, ValueLayout.JAVA_LONG, ValueLayout.ADDRESS));
        FunctionDescriptor signature = FunctionDescriptor.of(ValueLayout.JAVA_INT, ValueLayout.ADDRESS, ValueLayout.ADDRESS);
        MethodHandle order = MethodHandles.lookup().findStatic(Upcall.class, "order", signature.toMethodType());
        MemorySegment callback = linker.upcallStub(order, signature, Arena.global());
        MemorySegment items = Arena.global().allocate(1024);
        long end = System.nanoTime() + Long.parseLong(args[0]) * 1_000_000;
        while (System.nanoTime() < end) {
            sink = search(bsearch, items, callback).address();
        }
    }

    static MemorySegment search(MethodHandle bsearch, MemorySegment items, MemorySegment callback) throws Throwable {
        return (MemorySegment) bsearch.invokeExact(items, items, items.byteSize(), 1L, callback);
    }

    static int order(MemorySegment key, MemorySegment item) {
        long state = sink;
        for (int i = 0; i < 300; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        sink = state;
        return 1;
    }
}
