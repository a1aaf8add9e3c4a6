//! Steps as the call chain of a recording of ours.
//!
//! A frame that has an address of its own is stored as that, so stock perf can name it. Any other
//! is stored as a *pseudo-address*: a tagged word that no process can have as an address.
//! `docs/recording-format.md` has the layout.

use super::{Cut, MethodLine, Site, Step};
use crate::analysis::codemap::{CodeMap, Place, ProcessId, UnnamedReason};
use crate::base::{Address, Time};
use crate::formats::meta::MethodId;
use crate::model::Chain;

/// The top byte of every pseudo-address.
const TAG: u64 = 0x4b;
const TAG_SHIFT: u32 = 56;
const KIND_SHIFT: u32 = 48;
/// The line lies below the method. A class file has 16 bits for it too.
const METHOD_SHIFT: u32 = 16;

const INTERPRETED: u8 = 0;
const TOO_DEEP: u8 = 1;
const UNREADABLE: u8 = 2;
const BROKEN: u8 = 3;
const JAVA: u8 = 4;
const FROZEN: u8 = 5;
const UNSAMPLED: u8 = 6;

/// What a recording holds for each of `steps`.
pub fn stored_chain(map: &CodeMap, steps: &[Step]) -> impl Iterator<Item = Address> {
    steps
        .iter()
        .enumerate()
        .map(|(depth, step)| match step.site {
            Site::Interpreted(at) => pseudo_address(INTERPRETED, at.method, at.line),
            Site::Java(at) => pseudo_address(JAVA, at.method, at.line),
            Site::Cut(cut) => pseudo_address(kind_of(cut), MethodId::default(), 0),
            // A caller is looked up one byte before its address. So for one that has stopped at a
            // safepoint, rather than called, we store the byte after.
            Site::At(Place::Code { id, offset }) if depth > 0 => {
                map.code(id).range.start + u64::from(offset) + 1
            }
            Site::At(_) => step.address,
        })
}

fn kind_of(cut: Cut) -> u8 {
    match cut {
        Cut::TooDeep => TOO_DEEP,
        Cut::Unreadable => UNREADABLE,
        Cut::Broken | Cut::Deferred => BROKEN,
        Cut::Frozen => FROZEN,
        Cut::Unsampled => UNSAMPLED,
    }
}

fn pseudo_address(kind: u8, method: MethodId, line: u32) -> Address {
    let line = u16::try_from(line).unwrap_or(0);
    Address(
        TAG << TAG_SHIFT
            | u64::from(kind) << KIND_SHIFT
            | u64::from(method.0) << METHOD_SHIFT
            | u64::from(line),
    )
}

/// Whether an entry of a stored chain is a pseudo-address.
pub fn is_pseudo_address(entry: Address) -> bool {
    entry.0 >> TAG_SHIFT == TAG
}

/// What an entry of a stored chain stands for. `None` if it is a plain address.
pub fn site_of_pseudo_address(
    map: &CodeMap,
    process: ProcessId,
    time: Time,
    entry: Address,
) -> Option<Site> {
    if !is_pseudo_address(entry) {
        return None;
    }
    let site_of_method = |site_for: fn(MethodLine) -> Site| match map.agent_dump_at(process, time) {
        Some(dump) => site_for(MethodLine {
            dump,
            method: MethodId((entry.0 >> METHOD_SHIFT) as u32),
            line: (entry.0 as u16).into(),
        }),
        None => Site::At(Place::Anonymous(UnnamedReason::NoDump)),
    };
    Some(match (entry.0 >> KIND_SHIFT) as u8 {
        INTERPRETED => site_of_method(Site::Interpreted),
        JAVA => site_of_method(Site::Java),
        UNSAMPLED => Site::Cut(Cut::Unsampled),
        FROZEN => Site::Cut(Cut::Frozen),
        TOO_DEEP => Site::Cut(Cut::TooDeep),
        UNREADABLE => Site::Cut(Cut::Unreadable),
        // `BROKEN`, and any kind that a later release has added.
        _ => Site::Cut(Cut::Broken),
    })
}

/// The methods that the pseudo-addresses of a stored chain refer to.
pub fn methods_in_chain(chain: &Chain) -> impl Iterator<Item = MethodId> {
    let pseudo_addresses = chain.iter().filter(|&entry| is_pseudo_address(entry));
    pseudo_addresses.map(|entry| MethodId((entry.0 >> METHOD_SHIFT) as u32))
}
