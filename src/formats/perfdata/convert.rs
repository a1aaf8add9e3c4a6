//! What perf's records say, as the model's changes and samples.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::{EventAttrs, SampleRecord};
use crate::base::Time;
use crate::base::text::single_line;
use crate::formats::perfdata::{FileId, MmapRecord, Sideband};
use crate::jitdump::file_name::pid_of_dump;
use crate::model::{
    Chain, ChainKind, Change, FileIdentity, MappedFile, Registers, Sample, StackCopy, Task,
    VirtualCopy,
};
use crate::sys::files::{path_from, without_deleted_suffix};

/// The build-id of each path that the recording's header lists.
pub type ListedIds<'a> = FxHashMap<&'a [u8], &'a [u8]>;

/// `None` for a record that is not about a process.
pub fn change_of(sideband: Sideband, time: Time, listed_ids: &ListedIds) -> Option<Change> {
    Some(match sideband {
        Sideband::Mmap(mapping) => change_of_mapping(&mapping, listed_ids),
        Sideband::Comm {
            pid,
            tid,
            name,
            is_exec,
        } => {
            let task = Task { pid, tid };
            let name = single_line(&String::from_utf8_lossy(name)).into_owned();
            if is_exec {
                Change::Exec { task, name }
            } else {
                Change::Rename { task, name }
            }
        }
        Sideband::Fork(fork) => Change::Fork {
            child: Task {
                pid: fork.pid,
                tid: fork.tid,
            },
            parent: Task {
                pid: fork.ppid,
                tid: fork.ptid,
            },
            // perf makes up a fork, without a time, for each process that was there before it.
            copies_memory: time != Time::ORIGIN,
        },
        Sideband::Exit(exit) => Change::Exit(Task {
            pid: exit.pid,
            tid: exit.tid,
        }),
        _ => return None,
    })
}

/// A process announces its dump by mapping it. One that has been deleted is still worth a warning.
pub fn announced_dump(mapping: &MmapRecord) -> Option<PathBuf> {
    let path = path_from(mapping.path);
    let path = without_deleted_suffix(&path);
    pid_of_dump(path)?;
    Some(path.to_owned())
}

fn change_of_mapping(mapping: &MmapRecord, listed_ids: &ListedIds) -> Change {
    let pid = mapping.pid;
    if let Some(path) = announced_dump(mapping) {
        return Change::Dump { pid, path };
    }
    Change::Map {
        pid,
        range: mapping.range(),
        file: (!mapping.is_anonymous()).then(|| mapped_file(mapping, listed_ids)),
    }
}

fn mapped_file(mapping: &MmapRecord, listed_ids: &ListedIds) -> MappedFile {
    let mut identity = FileIdentity {
        path: path_from(mapping.path),
        inode: None,
        build_id: listed_ids.get(mapping.path).map(|id| id.to_vec()),
    };
    match mapping.id {
        FileId::BuildId(id) => identity.build_id = Some(id.to_vec()),
        FileId::Inode(inode) => identity.inode = Some(inode),
        FileId::Unknown => {}
    }
    MappedFile {
        identity,
        offset: mapping.file_offset,
    }
}

/// What a record of one of these events says, in the form that every source shares.
pub fn sample_of<'a>(events: &EventAttrs, record: &SampleRecord<'a>) -> Sample<'a> {
    let event = &events.all()[record.event];
    let (kernel_chain, user_chain) = (Chain(record.kernel_chain()), Chain(record.user_chain()));
    let chain_kind = if event.has_unwound_chains() {
        ChainKind::Unwound
    } else if kernel_chain.len() + user_chain.len() == event.max_stack() {
        ChainKind::AtDepthLimit
    } else {
        ChainKind::FramePointers
    };
    let raw = Some(record.raw).filter(|raw| !raw.is_empty() && event.is_own());
    let (detail, spans) = raw.and_then(super::detail::parse).unwrap_or_default();
    Sample {
        metric: record.event.into(),
        task: Task {
            pid: record.pid,
            tid: record.tid,
        },
        time: record.time,
        weight: event.weight_of(record.period),
        user_ip: record.record.is_from_user().then_some(record.ip),
        kernel_ip: record.record.is_from_kernel().then_some(record.ip),
        kernel_chain,
        user_chain,
        chain_kind,
        is_sum: false,
        detail,
        spans,
        block: None,
        copy: StackCopy {
            registers: Registers {
                mask: record.register_mask,
                values: record.registers,
            },
            bytes: record.stack,
            is_full: record.is_stack_copy_full,
            mounted: VirtualCopy::default(),
        },
    }
}
