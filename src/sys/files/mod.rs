//! Files for the offline tools: mapped inputs, outputs that appear whole, and paths under another
//! process's root.

mod acl;
mod copy;
mod kept;
mod loaded_elf;
mod mapped;
mod of_process;
mod output;
mod paths;
mod root;
mod search;
mod truncation;

pub use acl::share_folder;
pub use copy::{extend_copy, start_alike};
pub use kept::{find_kept_file, kept_file, kept_folder};
#[cfg(feature = "_fuzzing")]
pub use loaded_elf::rebuild as rebuild_loaded_elf;
pub use mapped::map;
pub use of_process::open_mapped_elf;
pub use output::{Output, STAGING_PREFIX, without_path};
pub use paths::{path_from, shown, with_suffix, without_deleted_suffix};
pub use root::Root;
pub use search::find_in_file;
pub use truncation::handle_truncation;
