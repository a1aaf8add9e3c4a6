//! What a call of the agent in a running JVM is for.

use std::fmt;
use std::path::PathBuf;

use super::item::OptionItem;
use super::{path_option, unknown_option};

/// A request is one item of the option string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Request {
    /// Records until a detach. A call that names no request, such as `jcmd`'s, means this one.
    #[default]
    Attach,
    /// Records for as long as the command keeps the reply's file locked.
    Lease,
    /// Ends the lease whose reply had this path.
    Release(PathBuf),
    /// Serves the recording that listens on this socket, for as long as it stays connected.
    Connect(PathBuf),
    /// Ends the session, whoever holds it, and hangs up on every recording.
    Detach,
}

impl Request {
    pub(super) fn read(item: OptionItem) -> Result<Self, String> {
        match item.name {
            name @ ("attach" | "lease" | "detach") if item.value.is_some() => {
                Err(format!("option '{name}' takes no value"))
            }
            "attach" => Ok(Self::Attach),
            "lease" => Ok(Self::Lease),
            "release" => item.path("FILE").map(Self::Release),
            "connect" => item.path("SOCKET").map(Self::Connect),
            "detach" => Ok(Self::Detach),
            unknown => Err(unknown_option(unknown)),
        }
    }

    /// Only a detach works across versions, so that the user can stop the agent of any release.
    pub fn needs_same_version(&self) -> bool {
        *self != Self::Detach
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Attach => formatter.write_str("attach"),
            Self::Lease => formatter.write_str("lease"),
            Self::Release(lease) => formatter.write_str(&path_option("release", lease)),
            Self::Connect(socket) => formatter.write_str(&path_option("connect", socket)),
            Self::Detach => formatter.write_str("detach"),
        }
    }
}
