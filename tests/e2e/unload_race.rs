//! A collection that begins while the JVM's Service Thread is taking the event of a method whose
//! class has just been dropped.

use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, number_after};
use crate::{args, on_every_jdk};

on_every_jdk!(the_jvm_survives_under_every_collector);

/// Without the agent's wait, JDK 17 to 25 crash within a few hundred of these collections.
fn the_jvm_survives_under_every_collector(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let starved = sandbox.preloading("preempt_service_thread");
    for (position, collector) in jdk.collectors().into_iter().enumerate() {
        let flags = args![
            collector,
            "-Xmx128m -XX:-CreateCoredumpOnCrash -XX:+IgnoreUnrecognizedVMOptions"
        ];
        let options = format!("log=quiet,dir={position}");
        let output = sandbox.run(args![
            starved,
            java(jdk),
            flags,
            agent(&options),
            "DropsCode 1500"
        ]);
        assert!(number_after("rounds ", &output.stdout) > 20.0, "{output:?}");
    }
    for dump in sandbox.find(".dump") {
        sandbox.check_dump(&dump);
    }
}
