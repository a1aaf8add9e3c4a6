//! The syntax of an option string: items between commas, each a `name` or a `name=value`.

use std::path::PathBuf;

use crate::base::units::parse_size;

const SWITCH_VALUES: [(&str, bool); 8] = [
    ("on", true),
    ("off", false),
    ("true", true),
    ("false", false),
    ("yes", true),
    ("no", false),
    ("1", true),
    ("0", false),
];

/// An item of an option string. A method's `example` is a value for its error message to suggest.
#[derive(Clone, Copy)]
pub struct OptionItem<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

impl<'a> OptionItem<'a> {
    /// A switch that is given without a value is on.
    pub fn switch(self) -> Result<bool, String> {
        self.choose(self.value.unwrap_or("on"), &SWITCH_VALUES)
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)], example: &str) -> Result<T, String> {
        self.choose(self.required_value(example)?, choices)
    }

    pub fn path(self, example: &str) -> Result<PathBuf, String> {
        self.required_value(example).map(PathBuf::from)
    }

    pub fn size(self) -> Result<u64, String> {
        let name = self.name;
        let value = self.required_value("500M")?;
        parse_size(value)
            .map_err(|expected| format!("bad value '{value}' for option '{name}': {expected}"))
    }

    pub fn number(self) -> Result<u64, String> {
        let (name, value) = (self.name, self.required_value("1")?);
        let bad = |_| format!("bad value '{value}' for option '{name}': expected a number");
        value.parse().map_err(bad)
    }

    fn required_value(self, example: &str) -> Result<&'a str, String> {
        let name = self.name;
        match self.value {
            None | Some("") => Err(format!(
                "option '{name}' needs a value, as in {name}={example}"
            )),
            Some(value) => Ok(value),
        }
    }

    fn choose<T: Copy>(self, value: &str, choices: &[(&str, T)]) -> Result<T, String> {
        for &(name, choice) in choices {
            if name.eq_ignore_ascii_case(value) {
                return Ok(choice);
            }
        }
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        Err(format!(
            "bad value '{}' for option '{}'; did you mean '{}'? It takes {}",
            value.escape_debug(),
            self.name,
            nearest(&value.to_ascii_lowercase(), names.iter().copied()),
            names.join(", ")
        ))
    }
}

/// Makes `value` safe to put after `name=`.
pub fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,")
}

/// Splits at commas, and undoes `escape`. A backslash before any other character stands for itself.
pub fn split_items(text: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            ',' => items.push(std::mem::take(&mut item)),
            '\\' => {
                let escaped = characters.next_if(|next| matches!(next, ',' | '\\'));
                item.push(escaped.unwrap_or('\\'));
            }
            _ => item.push(character),
        }
    }
    items.push(item);
    items
}

/// The name that the user most likely meant. One that starts with `typed` beats all others.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    names
        .min_by_key(|name| (!name.starts_with(typed), strsim::osa_distance(typed, name)))
        .unwrap_or_default()
}
