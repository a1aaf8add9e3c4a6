//! What we ask a JVM before we load the agent into it.

use anyhow::Result;

use super::Target;
use crate::hotspot::known_bugs::JvmVersion;

impl Target {
    /// A warning, if this JVM has a bug that the agent could set off and cannot avoid.
    pub fn risk(&self) -> Result<Option<String>> {
        let properties = self.request("properties", &[])?.text;
        let version = properties
            .lines()
            .find_map(|line| line.strip_prefix("java.vm.version="))
            .and_then(JvmVersion::parse);
        Ok(version.and_then(JvmVersion::risk))
    }

    /// What `-XX:ErrorFile` says of where a crash is to be reported. Empty if it is not set.
    pub fn error_file(&self) -> Result<String> {
        let flag = self.request("printflag", &["ErrorFile"])?;
        let value = flag.text.trim().strip_prefix("-XX:ErrorFile=");
        Ok(value.unwrap_or_default().to_owned())
    }

    pub fn has_frame_pointers(&self) -> Result<bool> {
        let flag = self.request("printflag", &["PreserveFramePointer"])?;
        Ok(flag.text.contains("-XX:+"))
    }
}
