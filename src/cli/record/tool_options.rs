//! Giving the agent to every JVM that a command starts, through the environment.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::cli::warn;

/// Every JVM takes flags from this variable, however it is started.
pub const VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// JDK 8 ignores all of the variable, without a word, if it has more bytes than this.
const LONGEST_FOR_JDK_8: usize = 1023;

/// The value of [`VARIABLE`] that loads the agent. Our flag comes first, so that the user's own
/// flags win.
pub fn with_agent(agent: &Path, options: &str) -> Result<OsString> {
    // The JVM takes the first `=` for the end of the path.
    let plain_path = agent.to_str().filter(|path| !path.contains('='));
    let path = plain_path.with_context(|| {
        format!(
            "a JVM cannot load an agent from {}. \
             Copy it to a plainer path, and set JITPROF_AGENT to that",
            agent.display()
        )
    })?;
    Ok(with_flags(&quoted(&format!("-agentpath:{path}={options}"))))
}

/// The value of [`VARIABLE`] with these flags before the user's own.
pub fn with_flags(ours: &str) -> OsString {
    let mut flags = OsString::from(ours);
    let users_flags = env::var_os(VARIABLE).unwrap_or_default();
    if !users_flags.is_empty() {
        flags.push(" ");
        flags.push(users_flags);
    }
    flags
}

/// Fails if a JVM of this release would ignore `value`, and with it the user's own flags. If the
/// release is unknown, only warns, and only where our flag is what makes the value too long.
pub fn check_length(value: &OsStr, release: Option<u32>) -> Result<()> {
    if value.len() <= LONGEST_FOR_JDK_8 {
        return Ok(());
    }
    let problem = format!(
        "with the agent, {VARIABLE} has {} bytes, and JDK 8 ignores it beyond {LONGEST_FOR_JDK_8}. \
         Move your flags from there to the command line",
        value.len()
    );
    ensure!(release != Some(8), problem);
    if env::var_os(VARIABLE).unwrap_or_default().len() <= LONGEST_FOR_JDK_8 {
        warn(&format!("{problem}, if the command starts that release"));
    }
    Ok(())
}

/// Makes the JVM read `flag` as one word.
fn quoted(flag: &str) -> String {
    if !flag.contains(char::is_whitespace) && !flag.contains(['"', '\'']) {
        return flag.to_owned();
    }
    // The JVM knows no escapes, but it joins the quoted and bare parts of a word. So for a double
    // quote we close our own, give it in single quotes, and open ours again.
    format!("\"{}\"", flag.replace('"', r#""'"'""#))
}
