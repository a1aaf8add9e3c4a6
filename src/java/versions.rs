//! JVMs that are known to be at risk.

/// The first update of JDK 8 that does not free compiled methods while their events are queued.
const FIRST_SAFE_JDK_8_UPDATE: u32 = 382;

/// What to tell the user of a JDK 8 with this `java.vm.version`, such as `25.372-b07`.
pub fn risk_of_jdk_8(vm_version: &str) -> Option<String> {
    let update: u32 = vm_version.strip_prefix("25.")?.split('-').next()?.parse().ok()?;
    (update < FIRST_SAFE_JDK_8_UPDATE).then(|| {
        format!("JDK 8u{update} can crash under any agent that follows compiled code (JDK-8305165). Upgrade to 8u{FIRST_SAFE_JDK_8_UPDATE} or later")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_old_updates_are_a_risk() {
        let risks = ["25.372-b07", "25.0-b70", "25.382-b05", "other"].map(super::risk_of_jdk_8);
        assert_eq!(risks.each_ref().map(Option::is_some), [true, true, false, false]);
        assert!(risks[0].as_ref().unwrap().contains("8u372"));
    }
}
