//! What a JVM's settings for OpenTelemetry say of its service, so that its profiles and its traces agree.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

pub const SERVICE_NAME: &str = "service.name";

/// The JVM takes flags from the first two before its command line, and from the last after it.
const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

/// The resource attributes, with the service's name among them. `command_line` has a NUL after each word.
pub fn resource_attributes(
    command_line: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> BTreeMap<String, String> {
    let [first, second, last] = VARIABLES.map(|name| {
        variable(name)
            .and_then(|flags| shlex::split(&flags))
            .unwrap_or_default()
    });
    let given = command_line.split('\0').map(str::to_owned);
    let words: Vec<_> = first
        .into_iter()
        .chain(second)
        .chain(given)
        .chain(last)
        .collect();
    // A property wins over its variable, and the last flag over the others.
    let setting = |property: &str| {
        let flag = format!("-D{property}=");
        let value = words.iter().rev().find_map(|word| word.strip_prefix(&flag));
        value
            .map(str::to_owned)
            .or_else(|| variable(&property.to_uppercase().replace('.', "_")))
    };

    let list = setting("otel.resource.attributes").unwrap_or_default();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    let decoded = pairs.map(|(key, value)| {
        (
            key.trim().to_owned(),
            percent_decode_str(value.trim())
                .decode_utf8_lossy()
                .into_owned(),
        )
    });
    let service = setting("otel.service.name").map(|name| (SERVICE_NAME.to_owned(), name));
    decoded
        .chain(service)
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_win_in_the_order_of_the_sdk() {
        let settings = [
            (
                "OTEL_RESOURCE_ATTRIBUTES",
                "a=b, service.name = at%20last",
                "at last",
            ),
            ("OTEL_SERVICE_NAME", "variable", "variable"),
            (
                "JAVA_TOOL_OPTIONS",
                "-Xmx1g -Dotel.service.name='two words'",
                "two words",
            ),
            ("command", "java\0-Dotel.service.name=flag\0", "flag"),
            ("_JAVA_OPTIONS", "-Dotel.service.name=last", "last"),
        ];
        for (count, (_, _, service)) in (1..).zip(settings) {
            let value_of = |name: &str| {
                Some(
                    settings[..count]
                        .iter()
                        .find(|setting| setting.0 == name)?
                        .1
                        .to_owned(),
                )
            };
            let attributes =
                resource_attributes(&value_of("command").unwrap_or_default(), value_of);
            assert_eq!(
                (&*attributes[SERVICE_NAME], &*attributes["a"]),
                (service, "b")
            );
        }
    }
}
