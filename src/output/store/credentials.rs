//! The credentials for a store. No type here has `Debug` or `Display`, so none can be logged.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const LARGEST_FILE: u64 = 64 << 10;
const HIDDEN: &str = "[hidden]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// The secret is `USER:PASSWORD`.
    Basic,
    Bearer,
}

#[derive(Clone)]
pub enum CredentialSource {
    /// The name of an environment variable.
    Variable(&'static str),
    /// The file is read for each request, so it can be replaced while we run.
    File(PathBuf),
}

#[derive(Clone)]
pub struct Authorization {
    pub scheme: Scheme,
    pub source: CredentialSource,
}

pub struct Secret {
    scheme: Scheme,
    text: String,
}

impl Authorization {
    pub(super) fn read(&self) -> Result<Secret> {
        let (place, text) = match &self.source {
            CredentialSource::Variable(name) => {
                let text = std::env::var_os(name).unwrap_or_default();
                (name.to_string(), text.to_string_lossy().into_owned())
            }
            CredentialSource::File(path) => (path.display().to_string(), read_text(path)?),
        };
        let text = text.trim_ascii();
        let is_one_line = !text.is_empty() && !text.contains(char::is_control);
        match self.scheme {
            Scheme::Basic => ensure!(
                is_one_line && text.contains(':'),
                "{place} must hold USER:PASSWORD, on one line"
            ),
            Scheme::Bearer => ensure!(
                is_one_line && text.bytes().all(|byte| byte.is_ascii_graphic()),
                "{place} must hold only the token, without the word Bearer"
            ),
        }
        Ok(Secret {
            scheme: self.scheme,
            text: text.to_owned(),
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read the credentials in {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl Secret {
    pub fn header_value(&self) -> String {
        match self.scheme {
            Scheme::Basic => format!("Basic {}", BASE64_STANDARD.encode(&self.text)),
            Scheme::Bearer => format!("Bearer {}", self.text),
        }
    }

    /// Redacts the secret, since a store's error may quote the credentials that it has refused.
    pub fn hide_in(&self, text: &str) -> String {
        let mut hidden = text.replace(&BASE64_STANDARD.encode(&self.text), HIDDEN);
        hidden = hidden.replace(&self.text, HIDDEN);
        if let Some((_user, password)) = self.text.split_once(':')
            && !password.is_empty()
        {
            hidden = hidden.replace(password, HIDDEN);
        }
        hidden
    }
}
