//! The JDKs that the scripts install.

use std::path::PathBuf;

use super::programs::classes;
use super::sandbox::Sandbox;
use super::tool;
use crate::args;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Jdk {
    V8,
    V11,
    V17,
    V21,
    V25,
    /// JDK 8u121, which has every known bug that the agent avoids, and names none of its threads.
    Old8,
    /// JDK 17.0.3, whose replay of compiled methods can crash (JDK-8245877).
    Old17,
}

impl Jdk {
    /// A recent update of each release with long-term support.
    pub const RECENT: [Self; 5] = [Self::V8, Self::V11, Self::V17, Self::V21, Self::V25];

    pub fn release(self) -> u32 {
        match self {
            Self::V8 | Self::Old8 => 8,
            Self::V11 => 11,
            Self::V17 | Self::Old17 => 17,
            Self::V21 => 21,
            Self::V25 => 25,
        }
    }

    pub fn home(self) -> PathBuf {
        let prefix = match self {
            Self::Old8 | Self::Old17 => "old-jdk",
            _ => "jdk",
        };
        tool(&format!("{prefix}{}", self.release()))
    }

    /// One of its programs, such as `javac`.
    pub fn tool(self, name: &str) -> PathBuf {
        self.home().join("bin").join(name)
    }

    /// The flags that choose each collector that it has.
    pub fn collectors(self) -> Vec<Vec<String>> {
        let sandbox = Sandbox::new();
        let mut present = Vec::new();
        for name in ["Serial", "Parallel", "G1", "Z", "Shenandoah"] {
            let flags = args![
                "-XX:+UnlockExperimentalVMOptions",
                format!("-XX:+Use{name}GC")
            ];
            if sandbox.try_run(args![java(self), flags, "Empty"]).code == Some(0) {
                present.push(flags);
            }
        }
        present
    }
}

/// `java`, with our programs on its class path.
pub fn java(jdk: Jdk) -> Vec<String> {
    let mut command = args![jdk.tool("java")];
    if jdk.release() >= 25 {
        // Otherwise the JVM prints a warning when a program loads a library.
        command.extend(args!["--enable-native-access=ALL-UNNAMED"]);
    }
    args![command, "-cp", classes()]
}

/// The C compiler's flags for finding `jni.h` and `jvmti.h`.
pub fn jni_includes() -> Vec<String> {
    args![
        "-I",
        tool("jdk17/include"),
        "-I",
        tool("jdk17/include/linux")
    ]
}
