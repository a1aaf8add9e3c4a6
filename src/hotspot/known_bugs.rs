//! The JVM's own bugs that jitprof could set off, by release and operation.
//!
//! The agent, `attach` and `doctor` all ask this table, and a test holds `docs/reliability.md` to
//! it.

use std::fmt;

use crate::base::text::split_after_number;

/// In these releases the agent can read compiled methods from the code heap itself, without JVMTI.
pub const RELEASES_WITH_READABLE_METHODS: [u32; 5] = [8, 9, 10, 11, 17];

/// What HotSpot does not state of itself, we assume of no later release than this.
pub const NEWEST_KNOWN_RELEASE: u32 = 27;

/// Before this release, the sweeper scans the stacks only at safepoints.
pub const FIRST_RELEASE_SCANNING_BY_HANDSHAKE: u32 = 12;
pub const FIRST_RELEASE_WITHOUT_SWEEPER: u32 = 20;

/// JDK 8 gives the version of its HotSpot as its own, and that starts with this number.
const HOTSPOT_OF_JDK_8: u32 = 25;

/// Something that jitprof would have a JVM do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Turning on the DynamicCodeGenerated event while Java code runs.
    StartStubEvents,
    /// Having the CompiledMethodLoad event on at all.
    FollowMethods,
    /// GenerateEvents for CompiledMethodLoad.
    ReplayMethods,
    /// Sending the attach signal to a JVM whose attach socket was deleted.
    ReopenAttachSocket,
    /// Having the SampledObjectAlloc event on. The harm comes only later, when all the events that
    /// the JVM keeps for each thread have been off, and one goes on again.
    SampleAllocations,
    /// Taking a stack in the event for a contended monitor.
    FollowMonitors,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bug {
    /// The bug's number in the JDK Bug System.
    pub number: u32,
    /// What sets the bug off.
    pub operation: Operation,
    /// The first feature release that has it.
    since: u32,
    /// The first feature release that never had it.
    fixed_in: u32,
    /// For older releases, the first update on which we rely. Where a backport's update is not
    /// certain, this is a later one or none, since avoiding the operation is always safe.
    backports: &'static [JvmVersion],
}

pub const BUGS: [Bug; 8] = [
    // A thread that began to make a vtable stub while the event was off fails a guarantee once it
    // is on.
    Bug {
        number: 8_212_155,
        operation: Operation::StartStubEvents,
        since: 8,
        fixed_in: 17,
        backports: &[],
    },
    // Only JDK 8 sweeps a compiled method while its event waits in the queue.
    Bug {
        number: 8_305_165,
        operation: Operation::FollowMethods,
        since: 8,
        fixed_in: 9,
        backports: &[JvmVersion::new(8, 382)],
    },
    // A compiled method can be unloaded while its event waits in the queue.
    Bug {
        number: 8_173_361,
        operation: Operation::FollowMethods,
        since: 8,
        fixed_in: 14,
        backports: &[JvmVersion::new(8, 352), JvmVersion::new(11, 15)],
    },
    // The replay races with the sweeper and with class unloading.
    Bug {
        number: 8_212_160,
        operation: Operation::ReplayMethods,
        since: 8,
        fixed_in: 15,
        backports: &[],
    },
    // The sweeper can still take a method that the replay has picked. JDK 17.0.3 lacks the fix, and
    // 17.0.8 has it.
    Bug {
        number: 8_245_877,
        operation: Operation::ReplayMethods,
        since: 8,
        fixed_in: 18,
        backports: &[JvmVersion::new(17, 8)],
    },
    // The JVM does not notice that its socket is gone, and answers the signal with a thread dump.
    Bug {
        number: 8_225_690,
        operation: Operation::ReopenAttachSocket,
        since: 8,
        fixed_in: 14,
        backports: &[JvmVersion::new(8, 332), JvmVersion::new(11, 15)],
    },
    // A native thread that attaches gets a second JVMTI state, and the first outlives the thread.
    Bug {
        number: 8_319_935,
        operation: Operation::SampleAllocations,
        since: 19,
        fixed_in: 22,
        backports: &[],
    },
    // Taking a stack waits for all switches of virtual threads, one of which may be waiting for the
    // monitor.
    Bug {
        number: 8_346_727,
        operation: Operation::FollowMonitors,
        since: 22,
        fixed_in: 25,
        backports: &[],
    },
];

impl Bug {
    pub fn affects(&self, version: JvmVersion) -> bool {
        let has_backport = self
            .backports
            .iter()
            .any(|fixed| fixed.release == version.release && fixed.update <= version.update);
        (self.since..self.fixed_in).contains(&version.release) && !has_backport
    }

    /// Whether jitprof has a way around the operation on this JVM.
    pub fn can_be_avoided(&self, version: JvmVersion) -> bool {
        match self.operation {
            Operation::StartStubEvents
            | Operation::ReopenAttachSocket
            | Operation::SampleAllocations
            | Operation::FollowMonitors => true,
            Operation::FollowMethods | Operation::ReplayMethods => {
                RELEASES_WITH_READABLE_METHODS.contains(&version.release)
            }
        }
    }

    /// What to tell the user when the operation goes ahead all the same.
    pub fn warning(&self, version: JvmVersion) -> String {
        format!(
            "{version} can crash under any agent that follows compiled code ({self}). \
             Upgrade to JDK 17 or later"
        )
    }
}

impl fmt::Display for Bug {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "JDK-{}", self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JvmVersion {
    /// The feature release, such as 8 or 25.
    pub release: u32,
    /// The 472 of 8u472, or the 30 of 11.0.30.
    pub update: u32,
}

impl JvmVersion {
    pub const fn new(release: u32, update: u32) -> Self {
        Self { release, update }
    }

    /// Reads the value of the property `java.vm.version`, such as `11.0.30+7`.
    pub fn parse(vm_version: &str) -> Option<Self> {
        let (numbers, suffix) = split_after_number(vm_version);
        let numbers: Vec<u32> = numbers
            .split('.')
            .map_while(|number| number.parse().ok())
            .collect();
        match numbers[..] {
            // 8u472 is 25.472-b08. JDK 25 cannot be taken for that, since it has one number or
            // three.
            [HOTSPOT_OF_JDK_8, update] if suffix.starts_with("-b") => Some(Self::new(8, update)),
            [release, _, update, ..] => Some(Self::new(release, update)),
            [release, ..] => Some(Self::new(release, 0)),
            [] => None,
        }
    }

    /// The bugs that this JVM has.
    pub fn bugs(self) -> impl Iterator<Item = &'static Bug> {
        BUGS.iter().filter(move |bug| bug.affects(self))
    }

    /// The bug that makes `operation` unsafe on this JVM, if any.
    pub fn bug_in(self, operation: Operation) -> Option<&'static Bug> {
        self.bugs().find(|bug| bug.operation == operation)
    }

    /// What the user should know before the agent is loaded into this JVM.
    pub fn risk(self) -> Option<String> {
        self.bugs()
            .find(|bug| !bug.can_be_avoided(self))
            .map(|bug| bug.warning(self))
    }
}

impl fmt::Display for JvmVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.release {
            8 => write!(formatter, "JDK 8u{}", self.update),
            release => write!(formatter, "JDK {release}.0.{}", self.update),
        }
    }
}

/// Tests have an older JVM treated as a later one. The other way round would not be safe.
pub fn assumed_release(version: JvmVersion) -> u32 {
    let stated = std::env::var("JITPROF_ASSUME_RELEASE").ok();
    let stated = stated.and_then(|text| text.parse().ok());
    version.release.max(stated.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_told_apart() {
        for (text, expected) in [
            ("25.472-b08", Some("JDK 8u472")),
            ("25.0-b70", Some("JDK 8u0")),
            ("25.0.3+9-LTS", Some("JDK 25.0.3")),
            ("25+36", Some("JDK 25.0.0")),
            ("11.0.9.1-internal+0", Some("JDK 11.0.9")),
            ("openj9-0.36", None),
        ] {
            let shown = JvmVersion::parse(text).map(|version| version.to_string());
            assert_eq!(shown.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn bugs_follow_the_release_and_the_update() {
        let numbers = |release, update| -> Vec<u32> {
            let bugs = JvmVersion::new(release, update).bugs();
            bugs.map(|bug| bug.number).collect()
        };
        assert_eq!(
            numbers(8, 372),
            [8_212_155, 8_305_165, 8_212_160, 8_245_877]
        );
        assert_eq!(numbers(8, 382), [8_212_155, 8_212_160, 8_245_877]);
        assert_eq!(
            numbers(11, 8),
            [8_212_155, 8_173_361, 8_212_160, 8_245_877, 8_225_690]
        );
        assert_eq!(numbers(17, 7), [8_245_877]);
        assert!(numbers(17, 8).is_empty());
        assert_eq!(numbers(21, 10), [8_319_935]);
        assert_eq!(numbers(24, 2), [8_346_727]);
        assert!(numbers(25, 0).is_empty());
    }

    #[test]
    fn only_a_bug_with_no_way_around_it_is_a_risk() {
        let risk = |release| JvmVersion::new(release, 2).risk();
        for release in [8, 11, 17] {
            assert_eq!(risk(release), None);
        }
        assert!(risk(13).unwrap().contains("JDK 13.0.2"));
        assert!(risk(15).is_some());
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reliability.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let rows: Vec<_> = manual
            .lines()
            .filter(|line| line.starts_with("| JDK-"))
            .collect();
        assert_eq!(rows.len(), BUGS.len());
        for (row, bug) in rows.iter().zip(&BUGS) {
            let mut safe_from: Vec<_> = bug.backports.iter().map(JvmVersion::to_string).collect();
            safe_from.push(format!("JDK {}", bug.fixed_in));
            let start = format!("| {bug} | {} |", safe_from.join(", "));
            assert!(row.starts_with(&start), "{row} should start with {start}");
        }
    }
}
