package jitprof;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.lang.reflect.Method;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.Arrays;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class SpanTest {
    private static final Runnable WORK = () -> SpanHooks.note("work");

    @BeforeEach
    void record() {
        SpanHooks.CALLS.clear();
        SpanHooks.nextId = 7;
    }

    private static void assertCalls(String... calls) {
        assertEquals(Arrays.asList(calls), SpanHooks.CALLS);
    }

    @Test
    void closesOnceWithItsLastName() {
        Span span = Span.open("GET");
        span.rename("GET /cart");
        span.close();
        span.close();
        assertCalls("main: close 7 GET /cart");
    }

    @Test
    void nullNamesReachNeitherTheProgramNorTheAgent() {
        Span.open(null).close();
        try (Span span = Span.open("kept")) {
            span.rename(null);
        }
        assertCalls("main: close 7 unnamed", "main: close 7 kept");
    }

    @Test
    void aWrappedTaskEntersTheSpanOnItsOwnThread() throws InterruptedException {
        try (Span span = Span.open("job")) {
            Thread worker = new Thread(span.wrap(WORK), "pool");
            worker.start();
            worker.join();
        }
        assertCalls("pool: enter 7", "pool: work", "pool: leave 7", "main: close 7 job");
    }

    @Test
    void aWrappedTaskKeepsItsResult() throws Exception {
        assertEquals("price", Span.open("job").wrap(() -> "price").call());
        assertCalls("main: enter 7", "main: leave 7");
    }

    @Test
    void aTaskThatThrowsLeavesTheSpan() {
        Span span = Span.open("job");
        Runnable unchecked = () -> {
            throw new IllegalStateException();
        };
        Callable<String> checked = () -> {
            throw new IOException();
        };
        assertThrows(IllegalStateException.class, span.wrap(unchecked)::run);
        assertThrows(IOException.class, span.wrap(checked)::call);
        assertCalls("main: enter 7", "main: leave 7", "main: enter 7", "main: leave 7");
    }

    @Test
    void aNullTaskIsLeftForTheExecutorToRefuse() {
        Span span = Span.open("job");
        assertNull(span.wrap((Runnable) null));
        assertNull(span.wrap((Callable<String>) null));
    }

    @Test
    void aSpanThatIsNotRecordedCallsNoOtherHook() {
        SpanHooks.nextId = 0;
        Callable<String> task = () -> "price";
        try (Span span = Span.open("job")) {
            span.rename("other");
            assertSame(WORK, span.wrap(WORK));
            assertSame(task, span.wrap(task));
        }
        assertCalls();
    }

    @Test
    void theRealHooksRecordNothingAndNeedNoOtherLibrary() throws Exception {
        URL[] library = {Span.class.getProtectionDomain().getCodeSource().getLocation()};
        try (URLClassLoader alone = new URLClassLoader(library, null)) {
            Class<?> real = alone.loadClass("jitprof.Span");
            Method wrap = real.getMethod("wrap", Runnable.class);
            Object span = real.getMethod("open", String.class).invoke(null, "job");
            assertSame(WORK, wrap.invoke(span, WORK));
        }
    }
}
