//! Spans in flight recordings and in stores, as other tools write and read them.

use crate::args;
use crate::support::jdks::Jdk;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::{ROOT, jitprof, tool};

const HANDLE: &str = "NestedCalls.handle";
const QUERY: &str = "NestedCalls.query";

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

    /// `flags` choose an input and an event. The methods of a stack tell which spans it is truly in.
    #[track_caller]
    fn assert_samples_are_in_their_calls(&self, flags: &str) {
        let [all, in_handle, in_query] =
            ["", "--span NestedCalls.handle", "--span NestedCalls.query"]
                .map(|choice| self.stacks(&format!("{flags} {choice}")));
        let counts = |stacks: &Stacks| {
            ["between(", "parse(", "planted("].map(|method| stacks.count_with(method))
        };
        let [between, parse, planted] = counts(&all);
        assert!(between > 0 && parse > 0 && planted > 0, "{all:?}");
        assert_eq!(counts(&in_handle), [0, parse, planted]);
        assert_eq!(counts(&in_query), [0, 0, planted]);

        let slow = self.stacks(&format!("{flags} --slower-than 150ms"));
        assert_eq!(slow.count_with("planted("), planted);
        assert!(2 * slow.count_with("parse(") < parse, "{slow:?}");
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
