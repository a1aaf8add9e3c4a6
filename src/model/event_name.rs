//! perf's names for events, which may start with the unit that counts them: `cpu_core/cycles/P`.
//!
//! perf calls such a unit a PMU. A hybrid processor has one for each kind of core, and perf opens
//! an event on each.

/// The event that `perf record --off-cpu` adds.
pub const OFF_CPU_EVENT: &str = "offcpu-time";

/// The name of an event, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventName<'a> {
    /// The PMU, if the name starts with that of a processor's cores.
    pub pmu: Option<&'a str>,
    /// Such as `cycles`.
    pub event: &'a str,
    /// All that follows, with the character that sets it off.
    rest: &'a str,
}

impl<'a> EventName<'a> {
    pub fn parse(name: &'a str) -> Self {
        if let Some((pmu, inside)) = name.split_once('/')
            && is_core_pmu(pmu)
        {
            let (event, rest) = split_before(inside, &[',', ':', '/']);
            // The number in `cpu/event=0x3c/` can mean something else on each kind of core.
            if !event.is_empty() && !event.contains('=') {
                let pmu = Some(pmu);
                return Self { pmu, event, rest };
            }
        }
        let (event, rest) = split_before(name, &[':', '/']);
        Self {
            pmu: None,
            event,
            rest,
        }
    }

    /// The name that asks perf for this event on every kind of core, such as `cycles:P`.
    pub fn without_pmu(self) -> String {
        let Self { pmu, event, rest } = self;
        if pmu.is_none() {
            return format!("{event}{rest}");
        }
        if let Some(terms) = rest.strip_prefix(',') {
            return format!("{event}/{terms}");
        }
        // Some releases of perf put the modifiers before the closing slash, and some after it.
        match rest.replace([':', '/'], "").as_str() {
            "" => event.to_owned(),
            modifiers => format!("{event}:{modifiers}"),
        }
    }
}

fn is_core_pmu(name: &str) -> bool {
    let prefixes = ["cpu_", "armv", "apple_"];
    name == "cpu" || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn split_before<'a>(text: &'a str, separators: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(separators).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::EventName;

    #[test]
    fn only_a_pmu_of_cores_is_taken_off() {
        for (name, event, without_pmu) in [
            ("cycles:u", "cycles", "cycles:u"),
            ("cpu/cycles/P", "cycles", "cycles:P"),
            ("cpu_core/cycles:P/", "cycles", "cycles:P"),
            ("armv8_pmuv3_1/cycles/", "cycles", "cycles"),
            ("cpu_atom/cycles,period=9/u", "cycles", "cycles/period=9/u"),
            (
                "cpu-clock/no-inherit/",
                "cpu-clock",
                "cpu-clock/no-inherit/",
            ),
            ("cpu_atom/event=0xc0/", "cpu_atom", "cpu_atom/event=0xc0/"),
        ] {
            let parsed = EventName::parse(name);
            assert_eq!(parsed.event, event);
            assert_eq!(parsed.without_pmu(), without_pmu);
        }
    }
}
