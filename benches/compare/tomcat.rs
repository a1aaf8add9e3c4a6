//! A web server under load, beside JFR.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::net::TcpListener;
use std::process::Stdio;

use flate2::read::GzDecoder;

use crate::args;
use crate::measure::{Peer, medians, print_figure, short_runs};
use crate::support::jdks::Jdk;
use crate::support::process::{Running, cpu_time, heap_kilobytes, signal};
use crate::support::sandbox::Sandbox;
use crate::support::store::TestStore;
use crate::support::store::push::pprof_in_push;
use crate::support::{jitprof, number_after, tool, wait_until};

const TOMCAT_HOME: &str = "/usr/share/tomcat10";
const WARM_UP_SECONDS: u32 = 20;
const TOP_METHODS: usize = 10;

/// It formats, sorts and searches text, as pages do.
const PAGE: &str = r#"<%@ page session="false" import="java.util.*,java.util.regex.*" %><%
    TreeMap<String, Integer> rows = new TreeMap<>();
    for (int i = 0; i < 100; i++) {
        rows.put(String.format("item-%05d", i * 7919 % 1000), i);
    }
    Matcher digits = Pattern.compile("[1-9]+").matcher(rows.toString());
    while (digits.find()) {
        out.println(digits.group());
    }
%>"#;

struct Tomcat<'a> {
    sandbox: &'a Sandbox,
    jvm: Running,
    url: String,
}

impl<'a> Tomcat<'a> {
    /// Starts a server of our own on the loopback interface, and warms it up.
    fn start(sandbox: &'a Sandbox, jvm_flags: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        sandbox.write(
            "conf/server.xml",
            format!(
                r#"<Server port="-1"><Service name="Catalina">
                <Connector address="127.0.0.1" port="{port}" maxKeepAliveRequests="-1"/>
                <Engine name="Catalina" defaultHost="localhost">
                    <Host name="localhost" appBase="webapps"/>
                </Engine>
            </Service></Server>"#
            ),
        );
        sandbox.write("webapps/ROOT/index.jsp", PAGE);
        for file in ["web.xml", "catalina.properties"] {
            sandbox.run(args!["cp", format!("{TOMCAT_HOME}/etc/{file}"), "conf"]);
        }
        let words = args![
            Jdk::V21.tool("java"),
            jvm_flags,
            format!("-Dcatalina.home={TOMCAT_HOME}"),
            "-Dcatalina.base=. -cp",
            format!("{TOMCAT_HOME}/bin/bootstrap.jar:{TOMCAT_HOME}/bin/tomcat-juli.jar"),
            "org.apache.catalina.startup.Bootstrap start"
        ];
        let log = std::fs::File::create(sandbox.path("tomcat.log")).unwrap();
        let jvm = Running::spawn(sandbox.command(&words).stderr(log));
        wait_until(|| sandbox.read("tomcat.log").contains("Server startup"));
        let tomcat = Self {
            sandbox,
            jvm,
            url: format!("http://127.0.0.1:{port}/"),
        };
        tomcat.load(WARM_UP_SECONDS);
        tomcat
    }

    /// Returns what `wrk` has printed.
    fn load(&self, seconds: u32) -> String {
        let printed = self
            .sandbox
            .run(args!["wrk -t1 -c16 -d", seconds, self.url])
            .stdout;
        assert!(!printed.contains("Non-2xx"), "{printed}");
        printed
    }

    /// Returns once the recording has begun.
    fn record(&self, flags: &str) -> Running {
        let log = std::fs::File::create(self.sandbox.path("record.log")).unwrap();
        let words = args![jitprof(), "record -o a.txt", flags, "-p", self.jvm.pid()];
        let recorder = Running::spawn(self.sandbox.command(&words).stderr(log));
        wait_until(|| self.sandbox.read("record.log").contains("until Ctrl-C"));
        recorder
    }

    fn jcmd(&self, command: &str) -> String {
        let words = args![Jdk::V21.tool("jcmd"), self.jvm.pid(), command];
        self.sandbox.run(words).stdout
    }

    fn tell_async_profiler(&self, command: &str) {
        let library = tool("libasyncProfiler.so");
        let answer = self.jcmd(&format!(
            "JVMTI.agent_load {} \"{command}\"",
            library.display()
        ));
        assert!(answer.contains("return code: 0"), "{command}: {answer}");
    }
}

/// Both profilers watch the same requests.
pub fn beside_jfr() {
    let sandbox = Sandbox::new();
    // Without these flags, both would blame the method at the nearest safepoint.
    let tomcat = Tomcat::start(
        &sandbox,
        "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
    );
    tomcat.jcmd("JFR.start name=peer settings=profile");
    std::thread::scope(|scope| {
        scope.spawn(|| tomcat.load(31));
        sandbox.run(args![
            jitprof(),
            "record -o a.txt -d 30s -p",
            tomcat.jvm.pid()
        ]);
    });
    tomcat.jcmd("JFR.stop name=peer filename=peer.jfr");

    let theirs = shares_by_jfr(&sandbox);
    let ours = our_shares(&sandbox);
    let our_top = top_methods(&ours);
    let their_top = top_methods(&theirs);
    for &method in &their_top {
        let our_share = ours.get(method).copied().unwrap_or(0.0);
        Peer("JFR").compare(method, "%", our_share, theirs[method]);
    }
    let common = their_top
        .iter()
        .filter(|method| our_top.contains(method))
        .count();
    print_figure("of JFR's top 10, among ours", "", common as f64);
}

#[derive(Clone, Copy)]
enum Profiler {
    None,
    /// With these flags.
    Ours(&'static str),
    /// With these options.
    Async(&'static str),
    Jfr,
}

/// Two servers can differ by more than a profiler costs, so all watch the same one in turn.
pub fn throughput() {
    const SETTLING_SECONDS: u32 = 2;
    const SECONDS: u32 = 4;

    let sandbox = Sandbox::new();
    let tomcat = Tomcat::start(&sandbox, "");
    // JFR changes some classes when it first starts, and their code is then compiled again.
    tomcat.jcmd("JFR.start settings=profile duration=1s filename=first.jfr");
    tomcat.load(3 * WARM_UP_SECONDS);

    let requests_per_second = || {
        tomcat.load(SETTLING_SECONDS);
        number_after("Requests/sec:", &tomcat.load(SECONDS).replace(' ', ""))
    };
    let profilers = [
        Profiler::None,
        Profiler::Ours("-e cpu"),
        Profiler::Async("interval=1ms"),
        Profiler::Ours("-F 99"),
        Profiler::Async("event=cpu"),
        Profiler::Ours("--all"),
        Profiler::Async("event=cpu,interval=1ms,wall,alloc,lock"),
        Profiler::Ours("--all --sampler timer"),
        Profiler::Ours("-e wall,alloc,lock"),
        Profiler::Jfr,
    ];
    let results = medians(short_runs(), profilers, |profiler| match profiler {
        Profiler::None => requests_per_second(),
        Profiler::Ours(flags) => {
            let mut recorder = tomcat.record(flags);
            let requests = requests_per_second();
            signal(recorder.pid(), "INT");
            assert!(recorder.wait().success());
            requests
        }
        Profiler::Async(options) => {
            tomcat.tell_async_profiler(&format!("start,{options},file=async.jfr"));
            let requests = requests_per_second();
            tomcat.tell_async_profiler("stop");
            requests
        }
        Profiler::Jfr => {
            tomcat.jcmd("JFR.start name=peer settings=profile");
            let requests = requests_per_second();
            tomcat.jcmd("JFR.stop name=peer");
            requests
        }
    });

    for (profiler, requests) in profilers.into_iter().zip(results) {
        let name = match profiler {
            Profiler::None => continue,
            Profiler::Ours(flags) => flags.to_owned(),
            Profiler::Async(options) => format!("async-profiler's {options}"),
            Profiler::Jfr => "JFR".to_owned(),
        };
        Peer("no profiler").compare(
            &format!("requests under {name}"),
            "/s",
            requests,
            results[0],
        );
    }
}

/// How many busy cores the one thread that unwinds could serve at the default rate.
pub fn capacity() {
    let sandbox = Sandbox::new();
    let tomcat = Tomcat::start(&sandbox, "");
    let recorder = tomcat.record("");
    let times = || {
        let schedstat =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/schedstat", recorder.pid()))
                .unwrap();
        (
            cpu_time(tomcat.jvm.pid()).as_secs_f64(),
            number_after("ran ", &format!("ran {schedstat}")) / 1e9,
        )
    };
    tomcat.load(3);
    let before = times();
    tomcat.load(10);
    let after = times();
    print_figure(
        "busy cores that one thread unwinds",
        "",
        (after.0 - before.0) / (after.1 - before.1),
    );
}

/// The throughput with and without a watch, and the size of what that sends.
pub fn under_watch() {
    let sandbox = Sandbox::new();
    let tomcat = Tomcat::start(&sandbox, "");
    tomcat.load(2 * WARM_UP_SECONDS);
    let store = TestStore::healthy();
    let pid = tomcat.jvm.pid();
    let watch = |events: &str| {
        let watch = sandbox.watch(args!["-e", events, "--to", store.url, "-p", pid]);
        watch.wait_until_watching(pid);
        watch
    };

    let all = watch("cpu,wall,alloc,lock");
    tomcat.load(12);
    all.stop().success();
    for (event, request) in ["cpu", "wall", "alloc", "lock"]
        .iter()
        .zip(store.requests())
    {
        let mut unpacked = GzDecoder::new(Cursor::new(pprof_in_push(&request.body)));
        let size = std::io::copy(&mut unpacked, &mut std::io::sink()).unwrap();
        print_figure(
            &format!("10 s of {event}: sent"),
            "KB",
            request.body.len() as f64 / 1024.0,
        );
        print_figure("unpacked", "KB", size as f64 / 1024.0);
    }

    let [alone, watched] = medians(3 * short_runs(), [false, true], |is_watched| {
        let running = is_watched.then(|| watch("cpu"));
        tomcat.load(1);
        let requests = number_after("Requests/sec:", &tomcat.load(3).replace(' ', ""));
        if let Some(running) = running {
            running.stop().success();
        }
        requests
    });
    Peer("no profiler").compare("requests under watch", "/s", watched, alone);
}

/// The share of each method, without its parameters, in the samples that were in Java code.
type MethodShares = BTreeMap<String, f64>;

fn to_shares<'a>(leaves: impl Iterator<Item = (&'a str, u64)>) -> MethodShares {
    let mut shares = MethodShares::new();
    for (leaf, count) in leaves {
        let (method, _parameters) = leaf.split_once('(').unwrap();
        *shares.entry(method.to_owned()).or_default() += count as f64;
    }
    let total: f64 = shares.values().sum();
    for share in shares.values_mut() {
        *share *= 100.0 / total;
    }
    shares
}

fn shares_by_jfr(sandbox: &Sandbox) -> MethodShares {
    let print = "print --events jdk.ExecutionSample --stack-depth 1 peer.jfr";
    let printed = sandbox.run(args![Jdk::V21.tool("jfr"), print]).stdout;
    let frames = printed.lines().filter(|line| line.contains(") line:"));
    to_shares(frames.map(|line| (line.trim(), 1)))
}

fn our_shares(sandbox: &Sandbox) -> MethodShares {
    let stacks = sandbox.stacks("");
    let leaves = stacks
        .iter()
        .map(|stack| (stack.frames.last().unwrap().as_str(), stack.count));
    to_shares(leaves.filter(|(leaf, _)| leaf.contains('.') && leaf.ends_with(')')))
}

fn top_methods(shares: &MethodShares) -> Vec<&str> {
    let mut methods: Vec<&str> = shares.keys().map(String::as_str).collect();
    methods.sort_by(|first, second| shares[*second].total_cmp(&shares[*first]));
    methods.truncate(TOP_METHODS);
    methods
}

/// What `top` takes of a core and of memory, for a busy server.
pub fn under_top() {
    const SECONDS: u32 = 15;
    let sandbox = Sandbox::new();
    let tomcat = Tomcat::start(&sandbox, "");
    for event in ["cpu", "wall", "alloc"] {
        let words = args![jitprof(), "top -p", tomcat.jvm.pid(), "-e", event];
        let mut top = Running::spawn(sandbox.command(&words).stdout(Stdio::null()));
        tomcat.load(3);
        let before = cpu_time(top.pid());
        tomcat.load(SECONDS);
        let used = (cpu_time(top.pid()) - before).as_secs_f64();
        let percent = 100.0 * used / f64::from(SECONDS);
        print_figure(&format!("top -e {event}, of a core"), "%", percent);
        let kilobytes = heap_kilobytes(top.pid()).unwrap();
        print_figure("  its heap", "MB", kilobytes as f64 / 1e3);
        signal(top.pid(), "INT");
        assert!(top.wait().success());
    }
}
