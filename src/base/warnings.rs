//! What the user should know about work that went on all the same.

/// Messages in the order in which they arose. Each names a cause and, if there is one, a remedy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warnings(Vec<String>);

impl Warnings {
    pub fn add(&mut self, message: impl Into<String>) {
        self.0.push(message.into());
    }

    pub fn append(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl From<Vec<String>> for Warnings {
    fn from(messages: Vec<String>) -> Self {
        Self(messages)
    }
}
