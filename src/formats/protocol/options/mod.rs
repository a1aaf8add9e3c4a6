//! The agent's option string. `docs/agent.md` is the reference.

mod item;
mod request;

use std::path::{Path, PathBuf};

pub use item::nearest;
use item::{OptionItem, escape, split_items};
pub use request::Request;
use wildmatch::WildMatch;

use super::VERSION;
use crate::hotspot::names::Style;

pub const ENVIRONMENT_VARIABLE: &str = "JITPROF_OPTIONS";

/// `jitprof record` gives a command's JVMs their hidden options in this variable. They would not
/// fit well in `JAVA_TOOL_OPTIONS`, which every JVM prints, and which JDK 8 limits to 1023 bytes.
pub const RECORDER_VARIABLE: &str = "JITPROF_RECORDER_OPTIONS";

/// Makes `Options`, its defaults, its parser and the help text from one list.
///
/// A field has the name of its option. `read` turns an item of the option string into the field's
/// value. An option without a `help` line is for the command to pass, and users never hear of it.
macro_rules! declare_options {
    ($(
        $(#[$doc:meta])*
        $name:ident: $type:ty {
            default: $default:expr,
            read: $read:expr,
            $(help: $help:literal,)?
        }
    )*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Options {
            pub request: Request,
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { request: Request::default(), $($name: $default,)* }
            }
        }

        impl Options {
            fn set(&mut self, item: OptionItem) -> Result<(), String> {
                match item.name {
                    $(stringify!($name) => {
                        let read: fn(OptionItem) -> Result<$type, String> = $read;
                        self.$name = read(item)?;
                    })*
                    _ => self.request = Request::read(item)?,
                }
                Ok(())
            }
        }

        pub const HELP: &str = concat!(
            "options, as in -agentpath:libjitprof.so=a,b=c or JITPROF_OPTIONS=a,b=c:",
            $($("\n  ", $help,)?)*
        );
    };
}

declare_options! {
    dir: Option<PathBuf> {
        default: None,
        read: |item| item.path("/var/tmp/jit").map(Some),
        help: "dir=PATH                 where the dump goes (default: a new folder in \
               ~/.debug/jit); write \\, for a comma",
    }
    jitdump: bool {
        default: true,
        read: |item| item.switch(),
        help: "jitdump=on|off           write the dump and its meta file (on)",
    }
    perfmap: bool {
        default: false,
        read: |item| item.switch(),
        help: "perfmap=on|off           also write /tmp/perf-PID.map (off)",
    }
    lines: bool {
        default: true,
        read: |item| item.switch(),
        help: "lines=on|off             record source lines (on)",
    }
    inlines: bool {
        default: true,
        read: |item| item.switch(),
        help: "inlines=on|off           record inlined methods (on)",
    }
    names: Style {
        default: Style::Java,
        read: |item| item.one_of(&Style::BY_NAME, "short"),
        help: "names=java|short|jvm     how methods are spelled (java)",
    }
    framepointers: bool {
        default: true,
        read: |item| item.switch(),
        help: "framepointers=on|off     turn on PreserveFramePointer at start-up, unless that \
               flag is set (on)",
    }
    trampolines: Trampolines {
        default: Trampolines::All,
        read: Trampolines::read,
        help: "trampolines=on|off|GLOB  give native methods their Java names: all, none, or those \
               that match (on)",
    }
    interpreted: bool {
        default: false,
        read: |item| item.switch(),
        help: "interpreted=on|off       record the table that names interpreted frames (off)",
    }
    limit: u64 {
        default: 4 << 30,
        read: |item| item.size(),
        help: "limit=SIZE               stop recording past this size (4G)",
    }
    log: LogLevel {
        default: LogLevel::Info,
        read: |item| item.one_of(&LogLevel::BY_NAME, "quiet"),
        help: "log=quiet|info|debug     what goes to stderr (info)",
    }
    help: bool {
        default: false,
        read: |item| item.switch(),
        help: "help                     print this",
    }

    /// The command's version of the protocol.
    protocol: Option<u64> {
        default: None,
        read: |item| item.number().map(Some),
    }
    /// An existing file for the agent's answer, which the attach protocol has no room for.
    reply: Option<PathBuf> {
        default: None,
        read: |item| item.path("FILE").map(Some),
    }


    /// With the request `connect`, has the JVM compile its code anew.
    recompile: bool {
        default: false,
        read: |item| item.switch(),
    }
    /// For `recompile`, the address of the JVM's `_all_dependencies_are_recorded`, which only its symbols tell.
dependency_flag: Option<u64> {
        default: None,
        read: |item| item.number().map(Some),
    }
    /// At start-up, the socket of a recording that reads the JVM's code itself.
    sampler: Option<PathBuf> {
        default: None,
        read: |item| item.path("SOCKET").map(Some),
    }
    /// The recording sends its config at once, so a JVM that is starting waits for it.
    prompt: bool {
        default: false,
        read: |item| item.switch(),
    }
    /// If anyone could have made the socket of `sampler`, the user who must be listening on it.
    listener: Option<u64> {
        default: None,
        read: |item| item.number().map(Some),
    }
    /// `jitprof record` passes this to a command's JVMs: the folder for their dumps, which it keeps
    /// locked for as long as they are to record.
    recording: Option<PathBuf> {
        default: None,
        read: |item| item.path("FOLDER").map(Some),
    }
    /// The inode of the folder that holds the recording. A JVM that sees another has other mounts.
    recording_inode: Option<u64> {
        default: None,
        read: |item| item.number().map(Some),
    }
}

impl Options {
    /// Whether anything that we write says which method and line a range of compiled code stands
    /// for.
    pub fn wants_scopes(&self) -> bool {
        self.jitdump && (self.lines || self.inlines)
    }

    /// Whether the command that has passed these options has our version of the protocol.
    pub fn has_our_version(&self) -> bool {
        self.protocol == Some(VERSION.into())
    }

    /// Applies the items of `text` in order, up to the first bad one.
    pub fn apply(&mut self, text: &str) -> Result<(), String> {
        for item in split_items(text) {
            let (name, value) = match item.split_once('=') {
                Some((name, value)) => (name, Some(value.trim())),
                None => (item.as_str(), None),
            };
            let name = name.trim().to_ascii_lowercase();
            let is_blank = name.is_empty() && value.is_none();
            if !is_blank {
                self.set(OptionItem { name: &name, value })?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    /// Only warnings and errors are written.
    Quiet,
    Info,
    Debug,
}

impl LogLevel {
    const BY_NAME: [(&str, Self); 3] = [
        ("quiet", Self::Quiet),
        ("info", Self::Info),
        ("debug", Self::Debug),
    ];
}

/// Which native methods get a trampoline.
#[derive(Clone, Debug, PartialEq)]
pub enum Trampolines {
    All,
    None,
    Matching(WildMatch),
}

impl Trampolines {
    fn read(item: OptionItem) -> Result<Self, String> {
        // A method's name has a dot, so a value with neither that nor a wildcard is meant as a
        // switch.
        if let Some(glob) = item.value
            && glob.contains(['.', '*', '?'])
        {
            return Ok(Self::Matching(WildMatch::new(glob)));
        }
        match item.switch() {
            Ok(true) => Ok(Self::All),
            Ok(false) => Ok(Self::None),
            Err(message) => Err(format!("{message}, or a pattern such as com.example.*")),
        }
    }
}

/// The option by which a command states its version. An agent stops reading at an option that it
/// does not know, so only `reply` may come before this one.
pub fn version_option() -> String {
    format!("protocol={VERSION}")
}

/// An option whose value is a path.
pub fn path_option(name: &str, path: &Path) -> String {
    format!("{name}={}", escape(&path.to_string_lossy()))
}

fn unknown_option(name: &str) -> String {
    format!(
        "unknown option '{}'; did you mean '{}'? The option 'help' lists them all",
        name.escape_debug(),
        nearest(name, names_in_help())
    )
}

/// The options that users know of.
fn names_in_help() -> impl Iterator<Item = &'static str> {
    let option_lines = HELP.lines().skip(1);
    option_lines.filter_map(|line| line.trim_start().split(['=', ' ']).next())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dev::testing::seeded;

    fn parse(text: &str) -> Result<Options, String> {
        let mut options = Options::default();
        options.apply(text)?;
        Ok(options)
    }

    #[test]
    fn spelling_is_lenient_and_the_last_item_wins() {
        let text = " PerfMap , lines = NO,,names=Short, dir=/Tmp/a b ,limit=1m,inlines=0,inlines,";
        let expected = Options {
            perfmap: true,
            lines: false,
            names: Style::Short,
            dir: Some("/Tmp/a b".into()),
            limit: 1 << 20,
            ..Options::default()
        };
        assert_eq!(parse(text), Ok(expected));
    }

    #[test]
    fn errors_name_the_option_and_the_nearest_choice() {
        for (text, parts) in [
            ("prefmap", ["'prefmap'", "'perfmap'"]),
            ("frame", ["'frame'", "'framepointers'"]),
            ("names=shrot", ["'names'", "'short'"]),
            ("trampolines=of", ["'trampolines'", "'off'"]),
            ("limit=lots", ["'limit'", "500M"]),
            ("dir", ["'dir'", "needs a value"]),
        ] {
            let message = parse(text).unwrap_err();
            assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        }
    }

    #[test]
    fn the_help_lists_every_option() {
        assert_eq!(names_in_help().count(), 12);
        for name in names_in_help() {
            if let Err(message) = parse(name) {
                assert!(message.contains("needs a value"), "{message}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn escaped_paths_survive(path in r"/[a,\\= ]{0,12}z") {
            let options = parse(&format!("dir={},perfmap", escape(&path))).unwrap();
            prop_assert_eq!(options.dir, Some(path.into()));
            prop_assert!(options.perfmap);
        }
    }
}
