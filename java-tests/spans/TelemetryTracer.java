import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.Scope;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.SpanProcessor;
import io.opentelemetry.sdk.trace.export.SimpleSpanProcessor;
import io.opentelemetry.sdk.trace.export.SpanExporter;

/** Makes the spans of {@link Shop} with OpenTelemetry's Java agent, or else with its SDK. */
public class TelemetryTracer extends Shop.Tracer {
    private final boolean hasAgent = System.getProperty("otel.traces.exporter") != null;
    private final Tracer tracer =
            hasAgent ? GlobalOpenTelemetry.getTracer("shop") : ofSdk();

    /** An SDK without a processor makes no spans. */
    private static Tracer ofSdk() {
        SpanProcessor dropping = SimpleSpanProcessor.create(SpanExporter.composite());
        return SdkTracerProvider.builder().addSpanProcessor(dropping).build().get("shop");
    }

    @Override
    public void inSpan(String name, Runnable work) {
        // A router names a span only once it has started.
        Span span = tracer.spanBuilder("unnamed").startSpan().updateName(name);
        Scope scope = span.makeCurrent();
        try {
            work.run();
        } finally {
            scope.close();
            span.end();
        }
    }

    @Override
    public Runnable handOver(Runnable work) {
        return Context.current().wrap(work);
    }
}
