//! What profiles of virtual threads cost, and whether a real service reads the same on them as on platform threads.

use std::process::Stdio;
use std::time::Instant;

use crate::args;
use crate::java_events::our_cpu_seconds;
use crate::measure::{Peer, medians, print_figure, short_runs};
use crate::programs::Program;
use crate::support::jdks::{Jdk, java};
use crate::support::process::Running;
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after, sleep_ms};

const PARKED: f64 = 1e6;

/// Sixteen clients call a handler that computes, uses one of four connections to a database, and calls another service.
const SHOP: &str = r#"package shop;
    import org.springframework.jdbc.core.JdbcTemplate;
    import org.springframework.web.bind.annotation.*;
    @org.springframework.boot.autoconfigure.SpringBootApplication @RestController
    public class Main {
        static volatile long sink;
        final JdbcTemplate database;
        Main(JdbcTemplate database) {
            this.database = database;
            database.execute("create alias if not exists pause for 'shop.Main.pause'");
        }
        public static int pause(int milliseconds) throws InterruptedException { Thread.sleep(milliseconds); return 1; }
        static void price() { for (long end = System.nanoTime() + 1_000_000; System.nanoTime() < end; ) sink++; }
        static void callPartner() throws InterruptedException { Thread.sleep(15); }
        @GetMapping("/order") int order() throws InterruptedException {
            price();
            callPartner();
            return database.queryForObject("select pause(10)", Integer.class);
        }
        public static void main(String[] args) throws Exception {
            var context = org.springframework.boot.SpringApplication.run(Main.class, "--server.port=0", "--server.address=127.0.0.1",
                "--spring.datasource.hikari.maximum-pool-size=4");
            var url = java.net.URI.create("http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port") + "/order").toURL();
            for (int client = 0; client < 16; client++) new Thread(() -> {
                try { while (true) try (var reply = url.openStream()) { reply.readAllBytes(); } }
                catch (java.io.IOException error) { throw new java.io.UncheckedIOException(error); }
            }).start();
            Thread.sleep(3000);
            System.out.println("ready");
        }
    }"#;

pub fn all() {
    for jdk in [Jdk::V21, Jdk::V25] {
        parked(jdk);
        switches(jdk);
    }
    spring_boot();
}

fn parked(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(jdk), "-Xmx4g Parked", PARKED.to_string()]);
    let record = args![
        jitprof(),
        "record -e cpu,wall -d 17s -o a.txt -p",
        jvm.pid()
    ];
    let mut recorder = Running::spawn(sandbox.command(&record).stderr(Stdio::null()));
    sleep_ms(7000);
    let (before, start) = (our_cpu_seconds(recorder.pid(), jvm.pid()), Instant::now());
    sleep_ms(9000);
    let share =
        (our_cpu_seconds(recorder.pid(), jvm.pid()) - before) / start.elapsed().as_secs_f64();
    print_figure(
        &format!("JDK {}: a million parked, of a core", jdk.release()),
        "%",
        100.0 * share,
    );
    assert!(recorder.wait().success());
    let time = sandbox.stacks("-e wall").count_with("Parked.awaitRequest") as f64 / 1e6;
    Peer("the truth").compare("their time", "s", time, 17.0 * PARKED);
}

fn switches(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let program = "-Djdk.virtualThreadScheduler.parallelism=1 Switches 500000";
    let idle_agent = format!("-agentpath:{}", sandbox.native("empty_agent").display());
    let contenders = [
        args![
            jitprof(),
            "record -o a.txt -e cpu,wall --",
            java(jdk),
            program
        ],
        args![java(jdk), idle_agent, program],
    ];
    let [ours, idle] = medians(short_runs(), contenders, |command| {
        number_after("nanoseconds ", &sandbox.run(command.clone()).stdout)
    });
    Peer("an idle agent").compare("a switch under -e cpu,wall", "ns", ours, idle);
}

fn spring_boot() {
    let program = Program::on_jars("Spring Boot", "spring-boot-jdbc", SHOP);
    let [platform, of_virtual] = [false, true].map(|is_virtual| {
        let sandbox = Sandbox::new();
        // On JDK 21, a thread that waits in H2's monitors keeps its carrier.
        let flags = args![
            format!("-Dspring.threads.virtual.enabled={is_virtual}"),
            "-Djdk.virtualThreadScheduler.parallelism=8"
        ];
        let jvm = sandbox.start(program.command(flags));
        sandbox.run(args![
            jitprof(),
            "record -e wall -d 6s -o a.txt -p",
            jvm.pid()
        ]);
        let stacks = sandbox.stacks("-I Main.order");
        [
            "Main.price",
            "Main.callPartner",
            "HikariPool.getConnection",
            "executeQuery",
        ]
        .map(|part| {
            (
                part,
                100.0 * stacks.count_with(part) as f64 / stacks.total() as f64,
            )
        })
    });
    for ((part, share), (_, on_platform)) in of_virtual.into_iter().zip(platform) {
        Peer("on platform threads").compare(
            &format!("a request's time in {part}"),
            "%",
            share,
            on_platform,
        );
    }
}
