package jitprof.example;

import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.CompilerControl;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.infra.IterationParams;
import org.openjdk.jmh.runner.IterationType;

/** Benchmarks that do other work in their warm-up. The end-to-end tests run them. */
@State(Scope.Thread)
public class Phases {
    private static final int ROUNDS = 2000;

    @Param("shift")
    public String variant;

    private boolean isWarmUp;
    private boolean shifts;
    private long seed = 1;

    @Setup(Level.Iteration)
    public void notePhase(IterationParams iteration) {
        isWarmUp = iteration.getType() == IterationType.WARMUP;
        shifts = variant.equals("shift");
    }

    @Benchmark
    public long mix() {
        long result = shifts ? byShifting(seed) : byDividing(seed);
        return isWarmUp ? onlyInWarmUp(result) : result;
    }

    @Benchmark
    public long failing() {
        if (!isWarmUp) {
            throw new IllegalStateException("planted");
        }
        return seed;
    }

    private static long byShifting(long state) {
        for (int i = 0; i < ROUNDS; i++) {
            state = (state ^ (state >>> 29)) * 31 + i;
        }
        return state;
    }

    private static long byDividing(long state) {
        for (int i = 1; i < ROUNDS; i++) {
            state += Long.MAX_VALUE / (state | i);
        }
        return state;
    }

    // Inlined, it would lend its name to some instructions of the loop before it: C2's debug
    // information is not exact.
    @CompilerControl(CompilerControl.Mode.DONT_INLINE)
    private static long onlyInWarmUp(long state) {
        for (int i = 0; i < 10 * ROUNDS; i++) {
            state = (state ^ (state >>> 17)) * 37 + i;
        }
        return state;
    }
}
