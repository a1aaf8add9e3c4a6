//! One executable for all of jitprof's parsers. `JITPROF_FUZZ` names the one to run.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("JITPROF_FUZZ").expect("run this through scripts/fuzz.sh");
    jitprof::__fuzz_target(&name).expect("no such target")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
