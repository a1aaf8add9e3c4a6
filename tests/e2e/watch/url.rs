//! Watching into a store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{WORK, let_work, start_worker};
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, let_run_for_ms};
use crate::support::sandbox::Sandbox;
use crate::support::store::push::pprof_in_push;
use crate::support::store::{Answer, Request, TestStore, assert_no_gap, sum_with};
use crate::support::words::one_word;
use crate::support::{jitprof, number_after, tool, wait_until};

const ALL_EVENTS: &str = "-e cpu,wall,alloc,lock";
/// For each event, its name in Pyroscope, its kinds there and in OTLP, and a part of its stacks.
const KINDS: [(&str, &str, &str, &str); 4] = [
    (
        "process_cpu",
        "cpu:nanoseconds:cpu:nanoseconds",
        "samples:count:cpu:nanoseconds",
        "Script.spin(",
    ),
    (
        "wall",
        "wall:nanoseconds:wall:nanoseconds",
        "wall:nanoseconds:wall:nanoseconds",
        "[blocked]",
    ),
    (
        "memory",
        "alloc_in_new_tlab_bytes:bytes:space:bytes",
        "alloc_space:bytes:memory:bytes",
        "contend();byte[]",
    ),
    (
        "mutex",
        "delay:nanoseconds:mutex:count",
        "delay:nanoseconds:mutex:count",
        "contend();java.lang.Object",
    ),
];

/// Its service's name has a line break, an escape and a byte that is no UTF-8, and is too long.
fn start_hostile_jvm(sandbox: &Sandbox) -> Running {
    let script = r#"OTEL_SERVICE_NAME=$(printf 'a\r\nX-Evil: 1\033\377"/../%03000d' 0) exec "$@""#;
    sandbox.start(args![
        "sh -c",
        one_word(script),
        "-",
        java(Jdk::V21),
        "Watched mixed"
    ])
}

#[test]
fn pyroscope_gets_every_event_under_the_types_that_it_knows() {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let jvm = start_hostile_jvm(&sandbox);
    // This is how an editor on Windows saves it.
    sandbox.write("secret", "\u{feff}me:pass word\r\n");
    let label = one_word("k8s.pod=caf\u{e9}\n1");
    let flags = args![
        ALL_EVENTS,
        "--tenant team --basic-auth-file secret --label",
        label
    ];
    let watch = sandbox.watch(args![flags, "--every 1s --to", store.url, "-p", jvm.pid()]);
    wait_until(|| store.profiles("delay").len() >= 2);
    let output = watch.stop().success();
    assert!(!output.stderr.contains(['\r', '\u{1b}']), "{output:?}");

    for (name, kind, _, part) in KINDS {
        let profiles = store.profiles(kind);
        assert_no_gap(&profiles);
        assert!(sum_with(&profiles, part) > 0, "{kind}: {profiles:#?}");
        let labels = &profiles[0].labels;
        assert_eq!(labels["__name__"], name);
        assert!(labels["service_name"].starts_with("a  X-Evil: 1 \u{fffd}\"/../000"));
        assert_eq!(labels["k8s_pod"], "caf\u{e9} 1");
        assert_eq!(labels["pid"], jvm.pid().to_string());
        assert_eq!(labels["host"], sandbox.run(args!["uname -n"]).stdout.trim());
    }
    // The series go side by side, so any may come first.
    let is_of_cpu = |body: &[u8]| body.windows(11).any(|text| text == b"process_cpu");
    let mut requests = store.requests().into_iter();
    let request = requests.find(|request| is_of_cpu(&request.body)).unwrap();
    assert_eq!(request.header("authorization"), "Basic bWU6cGFzcyB3b3Jk");
    assert_eq!(request.header("x-scope-orgid"), "team");
    assert_eq!(request.header("x-evil"), "");

    sandbox.write("request", &request.body);
    let fields = sandbox
        .run(args!["sh -c", one_word("protoc --decode_raw <request")])
        .stdout;
    assert!(
        fields.starts_with("1 {\n  1 {\n    1: \"__name__\"\n    2: \"process_cpu\""),
        "{fields}"
    );
    sandbox.write("a.pb.gz", pprof_in_push(&request.body));
    let raw = sandbox.run(args![tool("pprof"), "-raw a.pb.gz"]).stdout;
    for part in [
        "PeriodType: cpu nanoseconds",
        "Period: 10101010",
        "Script.java:",
    ] {
        assert!(raw.contains(part), "no {part} in {raw}");
    }
}

#[test]
fn a_collector_gets_every_event_over_otlp() {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let jvm = start_hostile_jvm(&sandbox);
    let tool = args!["env JITPROF_BEARER_TOKEN=t0ken", jitprof()];
    let flags = args![
        ALL_EVENTS,
        "--protocol otlp --label k8s.pod.name=a --every 1s"
    ];
    let watch = sandbox.watch_with(tool, args![flags, "--to", store.url, "-p", jvm.pid()]);
    wait_until(|| store.profiles("delay").len() >= 2);
    watch.stop().success();

    for (_, _, kind, part) in KINDS {
        let profiles = store.profiles(kind);
        assert_no_gap(&profiles);
        assert!(sum_with(&profiles, part) > 0, "{kind}: {profiles:#?}");
        let keys: Vec<_> = profiles[0]
            .labels
            .keys()
            .filter(|&key| key != "container.id")
            .collect();
        assert_eq!(
            keys,
            ["host.name", "k8s.pod.name", "process.pid", "service.name"]
        );
    }
    assert_eq!(store.requests()[0].header("authorization"), "Bearer t0ken");
}

#[test]
fn a_large_profile_is_split_and_a_deep_stack_loses_its_root() {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched wide"]);
    let watch = sandbox.watch(args!["-F 999 --every 10m --to", store.url, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    let_run_for_ms(jvm.pid(), 3000);
    watch.stop().success();

    let parts = store.profiles("cpu");
    assert!(parts.len() > 1, "{} stacks", parts[0].stacks.len());
    let mut stacks = parts.iter().flat_map(|part| &part.stacks);
    let is_cut_at_root =
        |stack: &str| stack.starts_with("[truncated];") && stack.split(';').count() == 1000;
    assert!(stacks.any(|(stack, _)| is_cut_at_root(stack)));
}

#[test]
fn nothing_is_lost_while_a_store_fails_in_every_way() {
    let troubles = |number, _: &_| match number {
        1 => Answer::Refuse(
            429,
            "Retry-After: 1\r\n",
            br#"{"message":"slow down"}"#.to_vec(),
        ),
        2 => Answer::Refuse(503, "", Vec::new()),
        3 => Answer::Reset,
        5 => Answer::Hang,
        _ => Answer::Judge,
    };
    let (sandbox, store) = (Sandbox::new(), TestStore::start(None, troubles));
    let mut jvm = start_worker(&sandbox, Jdk::V21, 3000);
    let watch = sandbox.watch(args!["--every 1s --to", store.url, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    let truth = let_work(&sandbox, &mut jvm);
    wait_until(|| store.requests().len() > 10);
    let output = watch.stop().says(
        0,
        &["429 Too Many Requests: slow down", "takes profiles again"],
    );
    assert!(!output.stderr.contains("dropped"));

    let profiles = store.profiles("cpu");
    assert_no_gap(&profiles);
    assert!(sum_with(&profiles, WORK) as f64 > 0.95 * truth);
    let bodies: BTreeSet<_> = store
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert_eq!(
        bodies.len(),
        profiles.len(),
        "the very same request is sent again"
    );
}

#[test]
fn what_the_queue_cannot_hold_is_counted() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen_by_store = Arc::clone(&is_up);
    let store = TestStore::start(None, move |_, _| {
        if seen_by_store.load(Ordering::Relaxed) {
            Answer::Judge
        } else {
            Answer::Reset
        }
    });
    let sandbox = Sandbox::new();
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    let watch = sandbox.watch(args![
        "--queue-size 1K --every 1s --to",
        store.url,
        "-p",
        jvm.pid()
    ]);
    watch.wait_for("dropped so far");
    is_up.store(true, Ordering::Relaxed);
    let said = watch.stop().says(0, &["0 refused"]).stderr;

    let profiles = store.profiles("cpu");
    assert_eq!(number_after("stored ", &said), profiles.len() as f64);
    assert!(number_after("refused, ", &said) >= 1.0);
}

#[test]
fn a_refusal_is_told_in_the_stores_words_and_is_not_tried_again() {
    let quote = |_, request: &Request| {
        let message = format!("who is {}?\n\u{1b}", request.header("authorization"));
        Answer::Refuse(
            401,
            "",
            serde_json::json!({ "message": message }).to_string().into(),
        )
    };
    let (sandbox, store) = (Sandbox::new(), TestStore::start(None, quote));
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    let tool = args!["env JITPROF_BASIC_AUTH=me:hush", jitprof()];
    let watch = sandbox.watch_with(tool, args!["--every 1s --to", store.url, "-p", jvm.pid()]);
    wait_until(|| store.requests().len() >= 2);
    let said = watch
        .stop()
        .says(1, &["401 Unauthorized: who is Basic [hidden]?", "stored 0"])
        .stderr;
    assert!(!said.contains("bWU6aHVzaA") && !said.contains('\u{1b}'));
    let bodies: BTreeSet<_> = store
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert_eq!(bodies.len(), store.requests().len());
}

/// Makes a certificate for the loopback address in `NAME.pem`.
fn certify(sandbox: &Sandbox, name: &str) -> Arc<ServerConfig> {
    let (certificate, key) = (
        sandbox.path(&format!("{name}.pem")),
        sandbox.path("key.pem"),
    );
    sandbox.run(args![
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=store",
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
        "-keyout",
        key,
        "-out",
        certificate
    ]);
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    #[allow(deprecated, reason = "it is the provider that the product has")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(Arc::new(provider));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    Arc::new(
        config
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap())
            .unwrap(),
    )
}

#[test]
fn https_trusts_only_the_authorities_that_the_machine_does() {
    let sandbox = Sandbox::new();
    let store = TestStore::start(Some(certify(&sandbox, "store")), |_, _| Answer::Judge);
    certify(&sandbox, "other");
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    let watch_trusting = |file: &str| {
        let tool = args![
            "env -u SSL_CERT_DIR",
            format!("SSL_CERT_FILE={file}"),
            jitprof()
        ];
        sandbox.watch_with(tool, args!["--every 1s --to", store.url, "-p", jvm.pid()])
    };
    watch_trusting("other.pem").wait_for("certificate");
    assert!(store.requests().is_empty());

    let watch = watch_trusting("store.pem");
    wait_until(|| !store.profiles("cpu").is_empty());
    watch.stop().success().assert_no_warnings();
}
