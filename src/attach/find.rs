//! From a pid or a main class to a process.

use anyhow::{Result, bail};

use super::target::is_jvm;
use crate::base::text::single_line;
use crate::sys::procfs;

/// The launcher's options that take the next argument as their value.
const WITH_VALUE: [&str; 14] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--limit-modules",
    "--add-reads",
    "--add-exports",
    "--add-opens",
    "--patch-module",
    "--enable-native-access",
    "--source",
];

/// The main class, jar, module or source file. For a tool such as `javac`, its own name.
fn main_of(command_line: &str) -> Option<&str> {
    let mut words = command_line.split('\0');
    let program = words.next()?.rsplit('/').next()?;
    while let Some(word) = words.next().filter(|_| program == "java") {
        match word {
            _ if WITH_VALUE.contains(&word) => _ = words.next(),
            _ if word.starts_with("--module=") => {
                return word.split_once('=').map(|(_, module)| module);
            }
            _ if word.starts_with(['-', '@']) => {}
            _ => return Some(word),
        }
    }
    Some(program)
}

fn is_called(main: &str, wanted: &str) -> bool {
    let name = main.rsplit('/').next().unwrap_or(main);
    let stem = name.strip_suffix(".jar").or(name.strip_suffix(".java"));
    [Some(main), Some(name), stem.or(name.rsplit('.').next())].contains(&Some(wanted))
}

pub fn find_jvm(wanted: &str) -> Result<u32> {
    if let Ok(pid) = wanted.parse() {
        return Ok(pid);
    }
    let mut jvms = Vec::new();
    for pid in std::fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok())
    {
        if procfs::mappings(pid).is_ok_and(|mappings| is_jvm(&mappings)) {
            jvms.extend(
                procfs::read(pid, "cmdline")
                    .ok()
                    .and_then(|line| Some((pid, main_of(&line)?.to_owned()))),
            );
        }
    }
    let list = |jvms: &[(u32, String)]| {
        jvms.iter()
            .map(|(pid, main)| format!("\n  {pid} {}", single_line(main)))
            .collect::<String>()
    };
    let (matching, others): (Vec<_>, Vec<_>) = jvms
        .into_iter()
        .partition(|(_, main)| is_called(main, wanted));
    match &matching[..] {
        [(pid, _)] => Ok(*pid),
        [] if others.is_empty() => {
            bail!(
                "no JVM is named '{wanted}', and this user can see none at all. Run as root to see other users' JVMs"
            )
        }
        [] => bail!(
            "no JVM is named '{wanted}'. Give a pid, or one of these:{}",
            list(&others)
        ),
        _ => bail!(
            "several JVMs are named '{wanted}'. Give one of these pids:{}",
            list(&matching)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names() {
        for (line, wanted, expected) in [
            ("/bin/java -cp Other -Xmx1g a.b.Main Arg", "Main", true),
            ("/bin/java -cp Other -Xmx1g a.b.Main Arg", "a.b.Main", true),
            ("/bin/java -cp Other -Xmx1g a.b.Main Arg", "Other", false),
            ("java -jar /opt/app-1.0.jar", "app-1.0", true),
            ("java -jar /opt/app.jar", "jar", false),
            ("java -p mods -m app/a.Main", "Main", true),
            ("/bin/javac Main.java", "javac", true),
        ] {
            assert_eq!(
                is_called(main_of(&line.replace(' ', "\0")).unwrap(), wanted),
                expected,
                "{line}"
            );
        }
    }
}
