//! Running a strain on each JDK and collector.

use crate::support::agent;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::{args, is_long};

pub struct Jvm {
    pub jdk: Jdk,
    /// This is `java`, with the flags of a collector.
    pub command: Vec<String>,
}

impl Jvm {
    pub fn with_agent(&self, options: &str) -> Vec<String> {
        // The JVM's notes on a full code cache come at no fixed place in the output, so they are
        // turned off.
        let mut flags = args!["-Xmx256m -XX:-PrintWarnings"];
        if self.jdk.release() > 8 {
            flags.extend(args!["-Xlog:disable"]);
        }
        let agent = agent(&format!("log=quiet,interpreted,{options}"));
        args![self.command, flags, agent]
    }

    /// Asserts that `program` prints under the agent what `reference` prints without it. The
    /// reference does the same work, in less time.
    #[track_caller]
    pub fn assert_same_output(
        &self,
        sandbox: &Sandbox,
        program: Vec<String>,
        reference: Vec<String>,
    ) {
        let output = sandbox.run(args![self.with_agent(""), program]);
        let expected = sandbox.run(args![java(self.jdk), reference]);
        assert!(
            output.warnings().is_empty(),
            "{:?}: {}",
            self.command,
            output.stderr
        );
        assert_eq!(output.stdout, expected.stdout, "{:?}", self.command);
    }
}

/// Runs `strain` on each JDK and collector, and checks what it leaves behind. The short form takes
/// only one collector of each JDK. `rotation` shifts that choice, so that the strains between them
/// cover all collectors.
pub fn on_each_jvm(rotation: usize, strain: impl Fn(&Sandbox, &Jvm)) {
    let jdks = Jdk::RECENT.into_iter().chain([Jdk::Old8, Jdk::Old17]);
    for (position, jdk) in jdks.enumerate() {
        let mut collectors = jdk.collectors();
        if !is_long() {
            let chosen = (rotation + position) % collectors.len();
            collectors = vec![collectors.swap_remove(chosen)];
        }
        for collector in collectors {
            let sandbox = Sandbox::new();
            let command = args![java(jdk), collector];
            strain(&sandbox, &Jvm { jdk, command });
            assert!(!has_crash_log(&sandbox), "{jdk:?} {collector:?} crashed");
            for dump in sandbox.find(".dump") {
                sandbox.check_dump(&dump);
            }
        }
    }
}

fn has_crash_log(sandbox: &Sandbox) -> bool {
    let logs = sandbox.find(".log");
    logs.iter()
        .any(|log| log.to_str().unwrap().contains("hs_err"))
}
