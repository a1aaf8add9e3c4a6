//! The JDKs that the scripts install.

use std::path::PathBuf;

use super::programs::classes;
use super::sandbox::Sandbox;
use super::{tool, tools_folder};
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

    /// For a test that any JDK would serve.
    pub fn usual() -> Self {
        Self::first_at_hand([Self::V17, Self::V21, Self::V25, Self::V11, Self::V8])
    }

    fn first_at_hand(choices: [Self; 5]) -> Self {
        let is_at_hand = |jdk: &Self| tools_folder().join(jdk.folder_name()).exists();
        choices.into_iter().find(is_at_hand).unwrap_or(choices[0])
    }

    fn folder_name(self) -> String {
        let prefix = match self {
            Self::Old8 | Self::Old17 => "old-jdk",
            _ => "jdk",
        };
        format!("{prefix}{}", self.release())
    }

    pub fn home(self) -> PathBuf {
        tool(&self.folder_name())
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
    let include = Jdk::usual().home().join("include");
    args!["-I", include, "-I", include.join("linux")]
}

/// A `javac` whose classes run on every JDK.
pub fn javac_for_all() -> Vec<String> {
    match Jdk::first_at_hand(Jdk::RECENT) {
        Jdk::V8 => args![Jdk::V8.tool("javac")],
        later => args![later.tool("javac"), "--release 8"],
    }
}
