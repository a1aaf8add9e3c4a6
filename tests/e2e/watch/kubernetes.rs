//! JVMs that see what they would in a pod.

use std::collections::BTreeSet;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::store::TestStore;
use crate::support::wait_until;
use crate::support::words::one_word;

/// The files of a service account are links, as those of any projected volume are.
const WITH_ACCOUNT: &str = r#"account=/var/run/secrets/kubernetes.io/serviceaccount
    mount -t tmpfs none /var/run && mkdir -p $account/..data && printf shop >$account/..data/namespace &&
    ln -s ..data/namespace $account && exec "$@""#;
const WITHOUT_ACCOUNT: &str = r#"echo 'search bank.svc.cluster.local svc.cluster.local' >resolv.conf &&
    mount -t tmpfs none /var/run && mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;

#[test]
fn services_that_run_the_same_program_have_names_of_their_own() {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let attributes = "OTEL_RESOURCE_ATTRIBUTES=service.name=till,k8s.pod.name=p,service.version=1%2C2,host.name=lie,process.pid=1";
    let jvms = [
        (WITH_ACCOUNT, "HOSTNAME=cart-7d9c5b6f4d-x2k8q"),
        (WITHOUT_ACCOUNT, "HOSTNAME=ledger-0"),
        (WITH_ACCOUNT, attributes),
    ]
    .map(|(script, variables)| {
        let pod = args![
            "unshare --mount sh -c",
            one_word(script),
            "- env KUBERNETES_SERVICE_HOST=a",
            variables
        ];
        sandbox.start(args![pod, java(Jdk::V21), "Watched idle"])
    });
    let pids = Vec::from_iter(jvms.iter().map(|jvm| jvm.pid().to_string()));
    let watch = sandbox.watch(args![
        "--label host=node --to",
        store.url,
        "-p",
        pids.clone()
    ]);
    wait_until(|| watch.log().matches("watching").count() == jvms.len());
    watch.stop().success();

    let describe = |profile: &crate::support::store::StoredProfile| {
        assert!(profile.labels["host"] == "node" && pids.contains(&profile.labels["pid"]));
        ["service_name", "namespace", "pod", "service_version"]
            .map(|key| profile.labels.get(key).map_or("-", String::as_str))
            .join(" ")
    };
    let described: BTreeSet<_> = store.profiles("cpu").iter().map(describe).collect();
    assert_eq!(
        Vec::from_iter(described),
        [
            "bank/ledger bank ledger-0 -",
            "shop/cart shop cart-7d9c5b6f4d-x2k8q -",
            "till shop p 1,2"
        ]
    );
}
