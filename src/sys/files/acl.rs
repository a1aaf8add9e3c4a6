//! Giving one more user a folder, without the capability to change its owner.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::unistd::Uid;

use crate::sys::syscalls::set_attribute;

// From the kernel's `posix_acl_xattr.h` and `posix_acl.h`.
const POSIX_ACL_XATTR_VERSION: u32 = 2;
const ACL_USER_OBJ: u16 = 0x01;
const ACL_USER: u16 = 0x02;
const ACL_GROUP_OBJ: u16 = 0x04;
const ACL_MASK: u16 = 0x10;
const ACL_OTHER: u16 = 0x20;
const ACL_UNDEFINED_ID: u32 = u32::MAX;
const ALL_RIGHTS: u16 = 0o7;

/// Gives `user` the owner's rights to a private folder. A file that is made in it later gives that
/// user the rights which its mode gives the group.
pub fn share_folder(folder: &OwnedFd, user: Uid) -> io::Result<()> {
    let mut list = POSIX_ACL_XATTR_VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in [
        (ACL_USER_OBJ, ALL_RIGHTS, ACL_UNDEFINED_ID),
        (ACL_USER, ALL_RIGHTS, user.as_raw()),
        (ACL_GROUP_OBJ, 0, ACL_UNDEFINED_ID),
        (ACL_MASK, ALL_RIGHTS, ACL_UNDEFINED_ID),
        (ACL_OTHER, 0, ACL_UNDEFINED_ID),
    ] {
        list.extend([tag, rights].map(u16::to_le_bytes).as_flattened());
        list.extend(id.to_le_bytes());
    }
    set_attribute(folder.as_fd(), c"system.posix_acl_access", &list)?;
    set_attribute(folder.as_fd(), c"system.posix_acl_default", &list)
}
