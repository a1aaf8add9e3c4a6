package jitprof;

import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.openjdk.jmh.infra.BenchmarkParams;
import org.openjdk.jmh.infra.IterationParams;
import org.openjdk.jmh.profile.ExternalProfiler;
import org.openjdk.jmh.profile.InternalProfiler;
import org.openjdk.jmh.profile.ProfilerException;
import org.openjdk.jmh.results.BenchmarkResult;
import org.openjdk.jmh.results.IterationResult;
import org.openjdk.jmh.results.TextResult;
import org.openjdk.jmh.runner.IterationType;

/**
 * A JMH profiler that records the measured iterations of each benchmark with the {@code jitprof}
 * command. It prints the hot methods and their machine code, and leaves a page and a recording for
 * each fork.
 *
 * <pre>
 * java -cp benchmarks.jar:jitprof.jar org.openjdk.jmh.Main -prof jitprof.Jmh
 * </pre>
 *
 * <p>{@code -prof jitprof.Jmh:help} lists the options.
 */
public final class Jmh implements InternalProfiler, ExternalProfiler {
    /** Tells a forked JVM its number, from 1 on. Warm-up forks get lower numbers. */
    private static final String FORK_PROPERTY = "jitprof.jmh.fork";
    private static final String LABEL = "jitprof";

    private final JmhOptions options;

    // JMH makes one instance in the harness for each benchmark, which only counts the forks.
    private int startedForks;

    // It makes another in each fork, which records.
    private int measuredIterations;
    private BenchmarkRecording recording;

    /**
     * Makes the profiler. JMH calls this.
     *
     * @param optionLine what follows the colon in {@code -prof jitprof.Jmh:dir=profiles}
     * @throws ProfilerException if an option is wrong, or the {@code jitprof} command is missing
     */
    public Jmh(String optionLine) throws ProfilerException {
        options = JmhOptions.parse(optionLine, System.getenv("PATH"));
    }

    @Override
    public String getDescription() {
        return "Hot methods, machine code and flame graphs, by jitprof";
    }

    @Override
    public Collection<String> addJVMOptions(BenchmarkParams benchmark) {
        List<String> flags = new ArrayList<>();
        startedForks++;
        flags.add("-D" + FORK_PROPERTY + "=" + (startedForks - benchmark.getWarmupForks()));
        // The hot code is compiled during the warm-up, before jitprof attaches. Without this, it
        // would have lines and inlining only at its safepoints.
        flags.add("-XX:+UnlockDiagnosticVMOptions");
        flags.add("-XX:+DebugNonSafepoints");
        // JDK 21 and later would print a warning among the results. JDK 8 lacks the flag.
        if (!benchmark.getJdkVersion().startsWith("1.")) {
            flags.add("-XX:+EnableDynamicAgentLoading");
        }
        return flags;
    }

    @Override
    public void beforeIteration(BenchmarkParams benchmark, IterationParams iteration) {
        int fork = Integer.getInteger(FORK_PROPERTY, 1);
        if (iteration.getType() != IterationType.MEASUREMENT || fork < 1 || recording != null) {
            return;
        }
        Map<String, String> parameters = new LinkedHashMap<>();
        for (String key : benchmark.getParamsKeys()) {
            parameters.put(key, benchmark.getParam(key));
        }
        BenchmarkName name = new BenchmarkName(
                benchmark.getBenchmark(), benchmark.getMode().shortLabel(), parameters);
        Path stem = options.folder().resolve(name.fileName()).resolve("fork-" + fork);
        try {
            recording = BenchmarkRecording.start(options, stem, name.title());
        } catch (IOException failure) {
            throw new IllegalStateException(failure.getMessage(), failure);
        }
    }

    @Override
    public Collection<TextResult> afterIteration(
            BenchmarkParams benchmark, IterationParams iteration, IterationResult result) {
        if (recording == null) {
            return Collections.emptyList();
        }
        measuredIterations++;
        // A thread that has thrown leaves no result, and JMH then runs no further iteration.
        boolean hasFailed = result.getRawPrimaryResults().size() < benchmark.getThreads();
        if (measuredIterations < iteration.getCount() && !hasFailed) {
            return Collections.emptyList();
        }
        String text;
        try {
            text = recording.stopAndDescribe();
        } catch (IOException failure) {
            // The benchmark's score holds without a profile.
            text = failure.getMessage();
        }
        recording = null;
        measuredIterations = 0;
        return Collections.singletonList(new TextResult(text, LABEL));
    }

    @Override
    public Collection<String> addJVMInvokeOptions(BenchmarkParams benchmark) {
        return Collections.emptyList();
    }

    @Override
    public void beforeTrial(BenchmarkParams benchmark) {}

    @Override
    public Collection<TextResult> afterTrial(
            BenchmarkResult result, long pid, File stdout, File stderr) {
        return Collections.emptyList();
    }

    @Override
    public boolean allowPrintOut() {
        return true;
    }

    @Override
    public boolean allowPrintErr() {
        return true;
    }
}
