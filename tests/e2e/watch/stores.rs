//! What real stores, and the proxies before them, ask of a watch.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use super::start_worker;
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::Running;
use crate::support::sandbox::Sandbox;
use crate::support::store::{Answer, Request, StoredProfile, TestStore, assert_no_gap};
use crate::support::{jitprof, tool, wait_until};

/// Each is a service whose name ends in its number.
fn start_idle_jvms(sandbox: &Sandbox, count: usize) -> (Vec<Running>, Vec<String>) {
    let start = |number| {
        sandbox.start(args![
            java(Jdk::V21),
            format!("-Dotel.service.name=service{number}"),
            "-Xmx16m -XX:+UseSerialGC Watched idle"
        ])
    };
    let jvms: Vec<_> = (0..count).map(start).collect();
    let pids = jvms.iter().map(|jvm| jvm.pid().to_string()).collect();
    (jvms, pids)
}

fn by_service(store: &TestStore) -> BTreeMap<String, Vec<StoredProfile>> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for profile in store.profiles("cpu") {
        services
            .entry(profile.labels["service_name"].clone())
            .or_default()
            .push(profile);
    }
    services
}

fn keeps_up_with_a_store_that_answers_on_a_tick(jvm_count: usize, periods: usize) {
    let (sandbox, store) = (
        Sandbox::new(),
        TestStore::start(None, |_, _| Answer::OnTick(Duration::from_millis(500))),
    );
    let (_jvms, pids) = start_idle_jvms(&sandbox, jvm_count);
    let watch = sandbox.watch(args![
        "-e cpu,alloc,lock --every 1s --to",
        store.url,
        "-p",
        pids
    ]);
    wait_until(|| {
        by_service(&store)
            .values()
            .filter(|profiles| profiles.len() >= periods)
            .count()
            == jvm_count
    });
    let (now, services) = (
        SystemTime::UNIX_EPOCH.elapsed().unwrap(),
        by_service(&store),
    );
    watch.stop().success().assert_no_warnings();
    for profiles in services.values() {
        assert_no_gap(profiles);
        let last = profiles.last().unwrap();
        let delay = now.saturating_sub(Duration::from_nanos(last.start + last.duration));
        assert!(delay < Duration::from_secs(4), "{delay:?}");
    }
}

#[test]
fn a_store_that_answers_on_a_tick_is_kept_up_with() {
    keeps_up_with_a_store_that_answers_on_a_tick(3, 3);
}

#[test]
fn fifty_jvms_are_kept_up_with() {
    keeps_up_with_a_store_that_answers_on_a_tick(50, 20);
}

#[test]
fn a_service_over_its_quota_holds_back_no_other() {
    let quota = |_, request: &Request| {
        if request.body.windows(8).any(|word| word == b"service0") {
            Answer::Refuse(429, "", b"over quota".to_vec())
        } else {
            Answer::Judge
        }
    };
    let (sandbox, store) = (Sandbox::new(), TestStore::start(None, quota));
    let (_jvms, pids) = start_idle_jvms(&sandbox, 8);
    let watch = sandbox.watch(args!["--every 1s --to", store.url, "-p", pids.clone()]);
    wait_until(|| {
        by_service(&store)
            .values()
            .filter(|profiles| profiles.len() >= 3)
            .count()
            == 7
    });
    by_service(&store)
        .values()
        .for_each(|profiles| assert_no_gap(profiles));
    watch.wait_for(&format!(
        "takes no cpu profiles of JVM {}, so they wait",
        pids[0]
    ));
}

/// The tests' store takes a request for any host, and so serves as the proxy too.
#[test]
fn a_proxy_gets_only_what_its_variable_is_for() {
    let sandbox = Sandbox::new();
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    for (variables, is_used) in [
        ("http_proxy=PROXY", true),
        ("ALL_PROXY=PROXY", true),
        ("HTTPS_PROXY=PROXY HTTP_PROXY=PROXY", false),
        ("http_proxy=PROXY NO_PROXY=127.0.0.0/8", false),
        ("http_proxy=PROXY JITPROF_BASIC_AUTH=me:hush", false),
    ] {
        let (store, proxy) = (TestStore::healthy(), TestStore::healthy());
        let tool = args![
            "env -i",
            variables
                .replace("=PROXY", &format!("={}", proxy.url))
                .as_str(),
            jitprof()
        ];
        let watch = sandbox.watch_with(tool, args!["--to", store.url, "-p", jvm.pid()]);
        watch.wait_until_watching(jvm.pid());
        let log = watch.stop().success().stderr;
        let counts = [&proxy, &store].map(|server| server.profiles("cpu").len());
        assert_eq!(
            (counts, log.contains("through the proxy")),
            ([is_used, !is_used].map(usize::from), is_used),
            "{variables}: {log}"
        );
    }
}

#[test]
fn over_otlp_a_server_error_is_tried_again_a_few_times() {
    let store = TestStore::start(None, |number, _| {
        if number == 0 {
            Answer::Refuse(500, "", Vec::new())
        } else {
            Answer::Judge
        }
    });
    let sandbox = Sandbox::new();
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    let watch = sandbox.watch(args!["--protocol otlp --to", store.url, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    watch.stop().says(0, &["from 0.148 on", "stored 1 profile"]);
}

#[test]
fn the_collectors_own_receiver_takes_every_event() {
    let sandbox = Sandbox::new();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let mut collector = sandbox.start(args![tool("collector"), address]);
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched mixed"]);
    let flags = args![
        "-e cpu,wall,alloc,lock --protocol otlp -d 2s --to",
        format!("http://{address}")
    ];
    let watch = sandbox.watch(args![flags, "-p", jvm.pid()]);

    let mut types = Vec::new();
    for line in BufReader::new(collector.child.stdout.as_mut().unwrap())
        .lines()
        .take(4)
    {
        let request: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
        let dictionary = &request["dictionary"];
        let entry = |table: &str, index: &serde_json::Value| {
            dictionary[table][index.as_u64().unwrap_or(0) as usize].clone()
        };
        let profile = &request["resourceProfiles"][0]["scopeProfiles"][0]["profiles"][0];
        types.push(entry("stringTable", &profile["periodType"]["typeStrindex"]).to_string());
        assert!(
            profile["samples"][0]["timestampsUnixNano"][0].is_string(),
            "{profile}"
        );

        let is_ours = |location: &&serde_json::Value| {
            let function = entry("functionTable", &location["lines"][0]["functionIndex"]);
            entry("stringTable", &function["nameStrindex"]) == "Watched.contend()"
        };
        let ours = dictionary["locationTable"]
            .as_array()
            .unwrap()
            .iter()
            .find(is_ours)
            .unwrap();
        assert_eq!(
            entry("attributeTable", &ours["attributeIndices"][0])["value"]["stringValue"],
            "jvm"
        );
    }
    watch.wait().says(0, &["stored 4 profiles"]);
    types.sort();
    assert_eq!(types.concat(), r#""cpu""memory""mutex""wall""#);
}
