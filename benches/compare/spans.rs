//! What spans cost, and whether a real service's samples get the right ones.

use std::time::Instant;

use crate::args;
use crate::measure::{Peer, medians, print_figure, short_runs};
use crate::programs::Program;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{classes_with_spans, telemetry_agent};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after, sleep_ms, tool};

/// Four clients call two handlers. Each computes, and has a pool and a virtual thread compute. A file has the count of requests.
const SHOP: &str = r#"package shop;
    import java.nio.file.*;
    import java.util.concurrent.*;
    import org.springframework.web.bind.annotation.*;
    @org.springframework.boot.autoconfigure.SpringBootApplication @RestController
    public class Main {
        static volatile long sink;
        static final ExecutorService POOL = Executors.newFixedThreadPool(2), VIRTUAL = Executors.newVirtualThreadPerTaskExecutor();
        static final java.util.concurrent.atomic.LongAdder SERVED = new java.util.concurrent.atomic.LongAdder();
        static void compute() { long sum = sink; for (int step = 0; step < 50_000; step++) sum = sum * 31 + (sum >>> 7); sink = sum; }
        static void priceTea() { compute(); }
        static void priceCake() { compute(); }
        static String serve(Runnable price) throws Exception {
            price.run();
            POOL.submit(price).get();
            VIRTUAL.submit(() -> { Thread.yield(); price.run(); }).get();
            SERVED.increment();
            return "ok";
        }
        @GetMapping("/tea") String tea() throws Exception { return serve(Main::priceTea); }
        @GetMapping("/cake") String cake() throws Exception { return serve(Main::priceCake); }
        public static void main(String[] args) throws Exception {
            var context = org.springframework.boot.SpringApplication.run(Main.class, "--server.port=0", "--server.address=127.0.0.1");
            for (String path : "tea cake tea cake".split(" ")) {
                var url = java.net.URI.create("http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port") + "/" + path).toURL();
                new Thread(() -> {
                    try { while (true) try (var reply = url.openStream()) { reply.readAllBytes(); } }
                    catch (java.io.IOException error) { throw new java.io.UncheckedIOException(error); }
                }).start();
            }
            System.out.println("ready");
            for (; ; Thread.sleep(10)) Files.move(Files.writeString(Path.of("next"), "served " + SERVED), Path.of("served"), StandardCopyOption.ATOMIC_MOVE);
        }
    }"#;

pub fn all() {
    costs();
    spring_boot();
}

fn costs() {
    let sandbox = Sandbox::new();
    let program = |kind| args!["-cp", classes_with_spans(), "SpanCost", kind];
    let ours = |flags, kind| {
        args![
            jitprof(),
            "record -o a.txt",
            flags,
            "--",
            java(Jdk::V21),
            program(kind)
        ]
    };
    let peer = format!(
        "-agentpath:{}=start,event=wall,trace=SpanCost.traced,jfr,file=a.jfr",
        tool("libasyncProfiler.so").display()
    );
    let contenders = [
        ours("--spans", "library"),
        ours("--trace SpanCost.traced", "call"),
        args![java(Jdk::V21), peer, program("call")],
    ];
    let [span, call, of_peer] = medians(short_runs(), contenders, |command| {
        number_after("nanoseconds ", &sandbox.run(command.clone()).stdout)
    });
    print_figure("a span of the library", "ns", span);
    Peer("async-profiler").compare("a traced call", "ns", call, of_peer);
}

fn spring_boot() {
    let sandbox = Sandbox::new();
    let flags = args![
        telemetry_agent(),
        "-Dotel.instrumentation.http-url-connection.enabled=false"
    ];
    let jvm = sandbox.start(Program::on_jars("Spring Boot", "spring-boot", SHOP).command(flags));
    let throughput = |flags: &&str| {
        sandbox.run(args![jitprof(), "start -e cpu", *flags, "-p", jvm.pid()]);
        // The JVM compiles anew what it has inlined the changed methods into.
        sleep_ms(8000);
        let served = || number_after("served ", &sandbox.read("served"));
        let (before, start) = (served(), Instant::now());
        sleep_ms(4000);
        let rate = (served() - before) / start.elapsed().as_secs_f64();
        sandbox.run(args![jitprof(), "stop -o a.txt -p", jvm.pid()]);
        rate
    };
    sleep_ms(30_000);
    let [without, with] = medians(3, ["", "--spans"], throughput);
    Peer("without --spans").compare("Spring Boot's requests", "/s", with, without);

    sandbox.run(args![
        jitprof(),
        "record -e cpu --spans -d 5s -o a.txt -p",
        jvm.pid()
    ]);
    let (all, of_tea) = (sandbox.stacks(""), sandbox.stacks("--span /tea"));
    print_figure(
        "a request's samples that have its span",
        "%",
        100.0 * of_tea.count_with("priceTea") as f64 / all.count_with("priceTea") as f64,
    );
    print_figure(
        "samples that have another's",
        "",
        of_tea.count_with("priceCake") as f64,
    );
}
