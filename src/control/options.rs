//! The agent's option string. `docs/agent.md` is the reference.

use std::path::PathBuf;

use wildmatch::WildMatch;

use crate::base::units::parse_size;
use crate::java::names::Style;

pub const ENVIRONMENT_VARIABLE: &str = "JITPROF_OPTIONS";

pub const HELP: &str = r"options, as in -agentpath:libjitprof.so=a,b=c or JITPROF_OPTIONS=a,b=c:
  dir=PATH                 where the dump goes (default: a new folder in ~/.debug/jit); write \, for a comma
  jitdump=on|off           write the dump and its meta file (on)
  perfmap=on|off           also write /tmp/perf-PID.map (off)
  lines=on|off             record source lines (on)
  inlines=on|off           record inlined methods (on)
  names=java|short|jvm     how methods are spelled (java)
  framepointers=on|off     turn on PreserveFramePointer at start-up, unless that flag is set (on)
  trampolines=on|off|GLOB  give native methods their Java names: all, none, or those that match (on)
  interpreted=on|off       record the table that names interpreted frames (off)
  limit=SIZE               stop recording past this size (4G)
  log=quiet|info|debug     what goes to stderr (info)
  help                     print this";

const NAMES: [&str; 12] = [
    "dir",
    "jitdump",
    "perfmap",
    "lines",
    "inlines",
    "names",
    "framepointers",
    "trampolines",
    "interpreted",
    "limit",
    "log",
    "help",
];

const SWITCH: [(&str, bool); 8] = [
    ("on", true),
    ("off", false),
    ("true", true),
    ("false", false),
    ("yes", true),
    ("no", false),
    ("1", true),
    ("0", false),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Warnings only.
    Quiet,
    Info,
    Debug,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trampolines {
    All,
    None,
    Matching(WildMatch),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub dir: Option<PathBuf>,
    pub jitdump: bool,
    pub perfmap: bool,
    pub lines: bool,
    pub inlines: bool,
    pub names: Style,
    pub framepointers: bool,
    pub trampolines: Trampolines,
    pub interpreted: bool,
    pub limit: u64,
    pub log: Level,
    pub help: bool,
    /// From `jitprof detach`.
    pub detach: bool,
    /// From `jitprof attach`: an existing file for the answer, which the attach protocol has no
    /// room for.
    pub reply: Option<PathBuf>,
    /// From `jitprof record -p`: record only for as long as the reply's file is locked.
    pub lease: bool,
    /// From the same as it ends: the path that its reply had then.
    pub release: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dir: None,
            jitdump: true,
            perfmap: false,
            lines: true,
            inlines: true,
            names: Style::Java,
            framepointers: true,
            trampolines: Trampolines::All,
            interpreted: false,
            limit: 4 << 30,
            log: Level::Info,
            help: false,
            detach: false,
            reply: None,
            lease: false,
            release: None,
        }
    }
}

impl Options {
    /// Whether anything that we write says which method and line a range of compiled code stands
    /// for.
    pub fn wants_scopes(&self) -> bool {
        self.jitdump && (self.lines || self.inlines)
    }

    /// Applies the items of `text` in order, up to the first bad one.
    pub fn apply(&mut self, text: &str) -> Result<(), String> {
        for item in split_items(text) {
            let (name, value) = item
                .split_once('=')
                .map_or((&*item, None), |(name, value)| (name, Some(value.trim())));
            let name = name.trim().to_ascii_lowercase();
            if !name.is_empty() || value.is_some() {
                self.set(&name, value)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        let switch = || choose(name, value.unwrap_or("on"), &SWITCH);
        let text = |example| {
            value.filter(|v| !v.is_empty()).ok_or(format!(
                "option '{name}' needs a value, as in {name}={example}"
            ))
        };
        match name {
            "dir" => self.dir = Some(text("/var/tmp/jit")?.into()),
            "jitdump" => self.jitdump = switch()?,
            "perfmap" => self.perfmap = switch()?,
            "lines" => self.lines = switch()?,
            "inlines" => self.inlines = switch()?,
            "names" => self.names = choose(name, text("short")?, &Style::BY_NAME)?,
            "framepointers" => self.framepointers = switch()?,
            "trampolines" => {
                self.trampolines = match (switch(), value) {
                    (Ok(true), _) => Trampolines::All,
                    (Ok(false), _) => Trampolines::None,
                    // A method's name has a dot, so anything else is a mistyped switch.
                    (Err(_), Some(glob)) if glob.contains(['.', '*', '?']) => {
                        Trampolines::Matching(WildMatch::new(glob))
                    }
                    (Err(message), _) => {
                        return Err(format!("{message}, or a pattern such as com.example.*"));
                    }
                }
            }
            "interpreted" => self.interpreted = switch()?,
            "limit" => {
                let size = text("500M")?;
                self.limit = parse_size(size).map_err(|expected| {
                    format!("bad value '{size}' for option 'limit': {expected}")
                })?;
            }
            "log" => {
                let levels = [
                    ("quiet", Level::Quiet),
                    ("info", Level::Info),
                    ("debug", Level::Debug),
                ];
                self.log = choose(name, text("quiet")?, &levels)?;
            }
            "help" => self.help = switch()?,
            "detach" => self.detach = switch()?,
            "reply" => self.reply = Some(text("FILE")?.into()),
            "lease" => self.lease = switch()?,
            "release" => self.release = Some(text("FILE")?.into()),
            _ => {
                let (name, nearest) = (name.escape_debug(), nearest(name, NAMES.into_iter()));
                return Err(format!(
                    "unknown option '{name}'; did you mean '{nearest}'? The option 'help' lists them all"
                ));
            }
        }
        Ok(())
    }
}

/// Makes `value` safe to put after `name=`.
pub fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,")
}

fn split_items(text: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            ',' => items.push(std::mem::take(&mut item)),
            '\\' => item.push(
                characters
                    .next_if(|&next| next == ',' || next == '\\')
                    .unwrap_or('\\'),
            ),
            _ => item.push(character),
        }
    }
    items.push(item);
    items
}

fn choose<T: Copy>(option: &str, value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value))
        .map(|&(_, choice)| choice)
        .ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            let nearest = nearest(&value.to_ascii_lowercase(), names.iter().copied());
            format!(
                "bad value '{}' for option '{option}'; did you mean '{nearest}'? It takes {}",
                value.escape_debug(),
                names.join(", ")
            )
        })
}

fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    names
        .min_by_key(|name| (!name.starts_with(typed), strsim::osa_distance(typed, name)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dev::testing::seeded;

    fn parse(text: &str) -> Result<Options, String> {
        let mut options = Options::default();
        options.apply(text).map(|()| options)
    }

    #[test]
    fn spelling_is_lenient_and_the_last_item_wins() {
        let options =
            parse(" PerfMap , lines = NO,,names=Short, dir=/Tmp/a b ,limit=1m,inlines=0,inlines,")
                .unwrap();
        let dir = Some("/Tmp/a b".into());
        assert_eq!(
            options,
            Options {
                perfmap: true,
                lines: false,
                names: Style::Short,
                dir,
                limit: 1 << 20,
                ..Options::default()
            }
        );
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
        assert_eq!(
            HELP.lines()
                .skip(1)
                .map(|line| line.trim().split(['=', ' ']).next().unwrap())
                .collect::<Vec<_>>(),
            NAMES
        );
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn escaped_paths_survive(path in r"/[a,\\= ]{0,12}z") {
            let options = parse(&format!("dir={},perfmap", escape(&path))).unwrap();
            prop_assert_eq!((options.dir, options.perfmap), (Some(path.into()), true));
        }
    }
}
