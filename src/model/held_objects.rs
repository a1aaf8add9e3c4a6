//! What holds the sampled objects that are still in use.

use serde::{Deserialize, Serialize};

use super::ObjectId;

/// A path has at most this many holders, each with a name of at most this many bytes. So it fits a sample's label.
pub const LONGEST_HOLDER_PATH: usize = 20;
pub const LONGEST_HOLDER_NAME: usize = 180;

/// Stands for a part of a path that is not known, or is left out.
pub const UNKNOWN_HOLDER: &str = "[unknown holder]";

/// Objects that have the same path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldObjects {
    /// The root comes first.
    pub path: Vec<String>,
    pub ids: Vec<ObjectId>,
}

impl HeldObjects {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let names = self.path.iter().map(|name| size_of_val(name) + name.len());
        size_of::<Self>() + names.sum::<usize>() + size_of_val(&self.ids[..])
    }
}
