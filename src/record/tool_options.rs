//! Giving the agent to every JVM that a command starts, through the environment.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};

/// Every JVM takes flags from this variable, however it is started.
pub const VARIABLE: &str = "JAVA_TOOL_OPTIONS";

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
    let mut flags = OsString::from(quoted(&format!("-agentpath:{path}={options}")));
    let users_flags = env::var_os(VARIABLE).unwrap_or_default();
    if !users_flags.is_empty() {
        flags.push(" ");
        flags.push(users_flags);
    }
    Ok(flags)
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
