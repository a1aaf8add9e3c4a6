//! Spans in flight recordings and in stores, as other tools write and read them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::Value;

use crate::args;
use crate::support::jdks::Jdk;
use crate::support::programs::classes_with_spans;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::store::push::pprof_in_push;
use crate::support::store::{Answer, TestStore};
use crate::support::{ROOT, jitprof, tool};

const HANDLE: &str = "NestedCalls.handle";
const QUERY: &str = "NestedCalls.query";

/// The command that runs `Shop` under OpenTelemetry's SDK. The kind of its threads and its requests are to follow.
fn shop_with_telemetry() -> Vec<String> {
    args![
        Jdk::V21.tool("java"),
        "-cp",
        classes_with_spans(),
        "Shop TelemetryTracer"
    ]
}

impl Sandbox {
    /// Compiles `NestedCalls.java`, and gives the arguments with which a JVM runs it.
    fn nested_calls(&self) -> Vec<String> {
        let jar = tool("jars/async-profiler-4.6.jar");
        let source = format!("{ROOT}/tests/e2e/NestedCalls.java");
        self.run(args![
            Jdk::V11.tool("javac"),
            "-d . -cp",
            jar.clone(),
            source
        ]);
        args!["-cp", format!(".:{}", jar.display()), "NestedCalls"]
    }

    /// `inputs` are pprofs of `Shop`'s wall-clock time, which Go's pprof reads.
    #[track_caller]
    fn assert_pprof_leads_from_a_trace_to_its_request(&self, inputs: &[String]) {
        let pprof = |flags: &str| {
            self.run(args![
                tool("pprof"),
                "-symbolize=none",
                flags,
                inputs.to_vec()
            ])
            .stdout
        };
        let in_requests = pprof("-traces -tagfocus span_name=Shop.checkout");
        assert!(
            in_requests.contains("Shop.serve") && !in_requests.contains("betweenRequests"),
            "{in_requests}"
        );
        let mut samples = in_requests.split("-----------+");
        let odd = samples
            .find(|sample| sample.contains("Shop.serveOdd"))
            .unwrap();
        let label = |key| {
            odd.split_once(key)
                .unwrap()
                .1
                .split_whitespace()
                .next()
                .unwrap()
        };
        let (span, trace) = (label("span_id:"), label("trace_id:"));
        assert_eq!([span.len(), trace.len()], [16, 32]);
        let in_trace = pprof(&format!("-traces -tagfocus trace_id={trace}"));
        assert!(
            in_trace.contains("serveOdd") && !in_trace.contains("Even"),
            "{in_trace}"
        );
        assert_eq!(
            in_trace.matches(span).count(),
            in_trace.matches("span_id:").count()
        );
    }

    /// `flags` choose an input and an event. The methods of a stack tell which spans it is truly in.
    #[track_caller]
    fn assert_samples_are_in_their_calls(&self, flags: &str) {
        let [all, in_handle, in_query] =
            ["", "--span NestedCalls.handle", "--span NestedCalls.query"]
                .map(|choice| self.stacks(&format!("{flags} {choice}")));
        let counts = |stacks: &Stacks| {
            ["between(", "parse(", "planted("]
                .map(|method| stacks.count_with(&format!("NestedCalls.{method}")))
        };
        let [between, parse, planted] = counts(&all);
        assert!(between > 0 && parse > 0 && planted > 0, "{all:?}");
        assert_eq!(counts(&in_handle), [0, parse, planted]);
        assert_eq!(counts(&in_query), [0, 0, planted]);

        let slow = self.stacks(&format!("{flags} --slower-than 150ms"));
        assert_eq!(slow.count_with("planted("), planted);
        assert!(
            2 * slow.count_with("NestedCalls.parse(") < parse,
            "{slow:?}"
        );
    }
}

#[test]
fn async_profilers_spans_and_traced_calls_are_read_and_written_back() {
    let sandbox = Sandbox::new();
    let agent = format!(
        "-agentpath:{}=start,event=cpu,interval=1ms,wall=2ms,trace={HANDLE},trace={QUERY},jfr,file=a.jfr",
        tool("libasyncProfiler.so").display()
    );
    sandbox.run(args![
        "unshare --net",
        Jdk::V21.tool("java"),
        agent,
        sandbox.nested_calls(),
        "30"
    ]);
    sandbox
        .run(args![jitprof(), "report -i a.jfr -o ours.jfr"])
        .assert_no_warnings();

    for input in ["a.jfr", "ours.jfr"] {
        sandbox.assert_samples_are_in_their_calls(&format!("-i {input} -e cpu"));
        let by_span = sandbox.stacks(&format!("-i {input} -e wall --by span"));
        let asleep = by_span.count_ending_in(&format!("GET /cart;{HANDLE};{QUERY};[sleeping]"));
        assert!(asleep > 100_000, "{by_span:?}");
    }
    assert_eq!(
        sandbox.count_in_summary(Jdk::V21, "ours.jfr", "profiler.Span"),
        90
    );
    let printed = sandbox.run(args![
        Jdk::V21.tool("jfr"),
        "print --events profiler.Span ours.jfr"
    ]);
    assert_eq!(printed.stdout.matches("tag = \"GET /cart\"").count(), 30);
    let in_query = sandbox.stacks(&format!("-i a.jfr -e cpu --span {QUERY}"));
    let converted = sandbox.converted("ours.jfr", &format!("--cpu --tag {QUERY}"));
    assert_eq!(
        converted.count_with("planted"),
        in_query.count_with("planted(")
    );
}

#[test]
fn the_traced_calls_of_jdk_25_are_read() {
    let sandbox = Sandbox::new();
    let settings = "-XX:StartFlightRecording=filename=a.jfr,jdk.ExecutionSample#period=2ms,\
                    method-trace=NestedCalls::handle;NestedCalls::query";
    sandbox.run(args![
        Jdk::V25.tool("java"),
        settings,
        sandbox.nested_calls(),
        "30"
    ]);
    sandbox.assert_samples_are_in_their_calls("-i a.jfr -e cpu");
}

#[test]
fn our_flight_recording_answers_as_the_recording_does() {
    let sandbox = Sandbox::new();
    let record = "record -e cpu,wall --virtual-threads --spans --trace Shop.serve -o a.jfr --";
    sandbox.run(args![
        jitprof(),
        record,
        shop_with_telemetry(),
        "virtual 80"
    ]);

    let ids = sandbox
        .run(args![
            Jdk::V21.tool("jfr"),
            "print --events jitprof.SpanIds a.jfr"
        ])
        .stdout;
    let traces = ids.lines().filter_map(|line| line.split('"').nth(1));
    let traces = Vec::from_iter(traces.filter(|trace| trace.len() == 32));
    let mut has_sample_of_trace = false;
    for trace in traces.iter().rev().step_by(8).take(5) {
        let [recorded, written] = ["perf.data", "a.jfr"].map(|input| {
            sandbox
                .try_run(args![
                    jitprof(),
                    "report -e wall --format collapsed --trace-id",
                    *trace,
                    "-i",
                    input
                ])
                .stdout
        });
        assert_eq!(written, recorded);
        has_sample_of_trace = !recorded.is_empty();
        if has_sample_of_trace {
            break;
        }
    }
    assert!(has_sample_of_trace, "{traces:?}");
    for question in [
        "spans --json",
        "report -e cpu --format collapsed -t --span odd",
        "report -e wall --format collapsed -t --slower-than p80",
        "report -e wall --format collapsed --by span",
    ] {
        let [recorded, written] = ["perf.data", "a.jfr"]
            .map(|input| sandbox.run(args![jitprof(), question, "-i", input]).stdout);
        assert_eq!(written, recorded, "{question}");
        assert!(recorded.contains("Shop.serve"), "{question}: {recorded}");
    }
    sandbox.run(args![jitprof(), "report -e wall -i a.jfr -o a.pb.gz"]);
    sandbox.assert_pprof_leads_from_a_trace_to_its_request(&args!["a.pb.gz"]);
    assert_eq!(
        sandbox.stacks("-i a.pb.gz").total(),
        sandbox.stacks("-e wall").total()
    );
    let converted = sandbox.converted("a.jfr", "--cpu");
    assert_eq!(converted.total(), sandbox.stacks("-e cpu").total());
}

#[test]
fn a_watchs_folder_has_the_labels_of_spans_and_is_read_back() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![shop_with_telemetry(), "platform 1000000"]);
    let watch = sandbox.watch(args![
        "-e wall --spans --every 1s -d 2s --to profiles -p",
        jvm.pid()
    ]);
    watch.wait().success();

    sandbox.assert_pprof_leads_from_a_trace_to_its_request(&args![sandbox.profiles("")]);
    let stacks = sandbox.stacks("-i profiles");
    assert!(stacks.count_with("Shop.serveOdd") > 0 && stacks.count_with("betweenRequests") > 0);
}

#[test]
fn pyroscope_gets_the_labels_of_spans() {
    // The store would judge that a sample with a label makes a series, so it only takes the request.
    let (sandbox, store) = (
        Sandbox::new(),
        TestStore::start(None, |_, _| Answer::Refuse(200, "", Vec::new())),
    );
    let jvm = sandbox.start(args![shop_with_telemetry(), "platform 1000000"]);
    let watch = sandbox.watch(args![
        "-e wall --spans -d 2s --to",
        store.url,
        "-p",
        jvm.pid()
    ]);
    watch.wait().says(0, &["stored 1 profile"]);

    sandbox.write("a.pb.gz", pprof_in_push(&store.requests()[0].body));
    sandbox.assert_pprof_leads_from_a_trace_to_its_request(&args!["a.pb.gz"]);
}

#[test]
fn the_collectors_own_receiver_gets_links() {
    let sandbox = Sandbox::new();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let mut collector = sandbox.start(args![tool("collector"), address]);
    let jvm = sandbox.start(args![shop_with_telemetry(), "platform 1000000"]);
    let watch = sandbox.watch(args![
        "-e wall --spans --protocol otlp -d 2s --to",
        format!("http://{address}"),
        "-p",
        jvm.pid()
    ]);

    let mut lines = BufReader::new(collector.child.stdout.as_mut().unwrap()).lines();
    let request: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
    watch.wait().says(0, &["stored 1 profile"]);
    let entry = |table: &str, index: &Value| {
        &request["dictionary"][table][index.as_u64().unwrap() as usize]
    };
    let samples = &request["resourceProfiles"][0]["scopeProfiles"][0]["profiles"][0]["samples"];
    let linked = Vec::from_iter(
        samples
            .as_array()
            .unwrap()
            .iter()
            .filter(|sample| sample["linkIndex"].is_u64()),
    );
    assert!(linked.len() > 10, "{samples}");
    for sample in linked {
        let link = entry("linkTable", &sample["linkIndex"]);
        let digits = ["traceId", "spanId"].map(|id| link[id].as_str().unwrap().len());
        assert_eq!(digits, [32, 16]);
        let attribute = entry("attributeTable", &sample["attributeIndices"][0]);
        assert_eq!(entry("stringTable", &attribute["keyStrindex"]), "span_name");
        assert_eq!(attribute["value"]["stringValue"], "Shop.checkout");
    }
}
