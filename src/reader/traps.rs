//! The JVM's counts of a method's deoptimisations, and of the traps that have caused them.
//!
//! A `Method` points to its `MethodData`, which starts with the counts. Its profile follows: for some
//! bytecodes an entry, whose header notes the reason for any trap there. Spare entries come last, and
//! serve the bytecodes that have none.

use std::ops::RangeInclusive;

use crate::hotspot::flag_table::FlagTable;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{Missing, VmStructs};

/// JDK 25 has 32 reasons.
const MOST_REASONS: usize = 48;
/// The profile of a method with 64 KB of bytecodes is smaller.
const LARGEST_PROFILE: usize = 4 << 20;
/// In the trap state of an entry, this bit says that the trap has led to a new compilation.
const RECOMPILED: u32 = 1 << 31;
/// How many cells the entry of a call or a cast has. That depends on flags, and on how the JVM was built.
const RECEIVER_CELLS: RangeInclusive<usize> = 1..=18;
/// An entry has room only for the first few reasons. Each of these is noted there as another.
const NOTED_AS: [(&str, &str); 6] = [
    ("div0_check", "null_check"),
    ("speculate_class_check", "class_check"),
    ("speculate_null_check", "null_check"),
    ("speculate_null_assert", "null_assert"),
    ("unstable_if", "intrinsic"),
    ("unstable_fused_if", "range_check"),
];
/// The reasons for which a branch traps.
const OF_BRANCHES: [&str; 2] = ["unstable_if", "unstable_fused_if"];

/// How many cells follow the header of an entry.
#[derive(Clone, Copy)]
enum Cells {
    Fixed(usize),
    Receivers,
    /// The first cell counts the others.
    Array,
    /// A counter or the receivers, and then an array.
    CounterAndArray,
    ReceiversAndArray,
}

/// The name of each kind of entry, its cells, and whether it is of a branch. The entry of `ret` is left
/// out, which compilers have not emitted since Java 6.
const ENTRIES: [(&str, Cells, bool); 11] = [
    ("bit_data", Cells::Fixed(0), false),
    ("counter_data", Cells::Fixed(1), false),
    ("jump_data", Cells::Fixed(2), false),
    ("branch_data", Cells::Fixed(3), true),
    ("multi_branch_data", Cells::Array, true),
    ("receiver_type_data", Cells::Receivers, false),
    ("virtual_call_data", Cells::Receivers, false),
    ("call_type_data", Cells::CounterAndArray, false),
    ("virtual_call_type_data", Cells::ReceiversAndArray, false),
    ("speculative_trap_data", Cells::Fixed(1), false),
    ("parameters_type_data", Cells::Array, false),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrapCounts {
    /// The address of the `MethodData`, or 0 if the method has none yet.
    pub address: usize,
    pub deoptimisations: u32,
    /// By the number of the reason.
    pub traps: [u8; MOST_REASONS],
}

/// A bytecode that has had a trap.
#[derive(Debug, PartialEq, Eq)]
pub struct TrapSite {
    pub bci: u32,
    /// `None` if it has had several, or the JVM's note stands for several.
    pub reason: Option<usize>,
}

/// Where HotSpot keeps the counts. A `usize` here is an offset.
pub struct TrapLayout {
    /// A field of a `Method`.
    method_data: usize,
    // Fields of a `MethodData`.
    method: usize,
    decompiles: usize,
    history: usize,
    /// By their numbers.
    reasons: Vec<String>,
    /// `None` on JDK 8, whose tables do not describe it, and under a compiler that plugs into JVMCI. That
    /// one notes the bytecode index of an inlined method in the profile of another.
    profile: Option<ProfileLayout>,
}

struct ProfileLayout {
    // Fields of a `MethodData`.
    size: usize,
    entries_size: usize,
    entries: usize,
    // Fields of an entry's header.
    tag: usize,
    bci: usize,
    trap_state: usize,
    /// The tag of each of [`ENTRIES`].
    tags: Vec<i32>,
}

struct Entry {
    bci: u32,
    trap_state: u32,
    is_branch: bool,
}

impl TrapCounts {
    pub const NONE: Self = Self {
        address: 0,
        deoptimisations: 0,
        traps: [0; MOST_REASONS],
    };

    pub fn has_traps(&self) -> bool {
        self.traps != Self::NONE.traps
    }

    pub fn is_zero(&self) -> bool {
        self.deoptimisations == 0 && !self.has_traps()
    }

    /// Whether these can be the counts of the same method at an earlier time.
    pub fn precede(&self, later: &Self) -> bool {
        let mut pairs = self.traps.iter().zip(&later.traps);
        [0, later.address].contains(&self.address)
            && self.deoptimisations <= later.deoptimisations
            && pairs.all(|(earlier, later)| earlier <= later)
    }
}

impl TrapLayout {
    pub fn probe(memory: &impl Memory, structs: &VmStructs) -> Result<Self, Missing> {
        let counter = |name: &str| {
            let grouped = structs.offset(&format!("MethodData::_compiler_counters.{name}"));
            grouped.or_else(|_| structs.offset(&format!("MethodData::{name}")))
        };
        let history = counter("_trap_hist._array[0]")?;
        // The history may lack the last reasons, and then ends at the next field.
        let next_field = structs.offset("MethodData::_eflags").ok();
        let room = next_field.and_then(|next| next.checked_sub(history));
        let count = (structs.constant("Deoptimization::Reason_LIMIT")? as usize)
            .min(room.unwrap_or(MOST_REASONS))
            .min(MOST_REASONS);
        let has_other_compiler = || {
            let flags = FlagTable::probe(structs).ok();
            flags.and_then(|flags| flags.is_on(memory, "UseJVMCICompiler")) == Some(true)
        };
        let profile = ProfileLayout::probe(structs).ok();
        Ok(Self {
            method_data: structs.offset("Method::_method_data")?,
            method: structs.offset("MethodData::_method")?,
            decompiles: counter("_nof_decompiles")?,
            history,
            reasons: (0..count)
                .map(|reason| name_of(reason, memory, structs))
                .collect(),
            profile: profile.filter(|_| !has_other_compiler()),
        })
    }

    pub fn reasons(&self) -> &[String] {
        &self.reasons
    }

    /// The `MethodData` of the `Method` at `method`.
    pub fn data_of(&self, memory: &impl Memory, method: usize) -> Option<usize> {
        memory.pointer(method, self.method_data)
    }

    /// `method` may be any address. Unless it is a `Method*`, the result is `None` or has no counts.
    pub fn counts_of(&self, memory: &impl Memory, method: usize) -> Option<TrapCounts> {
        let address = memory.word(method.checked_add(self.method_data)?)?;
        let mut counts = TrapCounts {
            address,
            ..TrapCounts::NONE
        };
        if address != 0 {
            (memory.pointer(address, self.method)? == method).then_some(())?;
            counts.deoptimisations = memory.int(address, self.decompiles)? as u32;
            let traps = &mut counts.traps[..self.reasons.len()];
            memory.copy(address.checked_add(self.history)?, traps)?;
        }
        Some(counts)
    }

    /// `None` if the profile cannot be read truly. Its size is taken from `allowance`, which it must not exceed.
    pub fn sites_of(
        &self,
        memory: &impl Memory,
        counts: &TrapCounts,
        allowance: &mut usize,
    ) -> Option<Vec<TrapSite>> {
        let layout = self.profile.as_ref()?;
        let size = usize::try_from(memory.int(counts.address, layout.size)?).ok()?;
        *allowance = allowance
            .checked_sub(size)
            .filter(|_| size <= LARGEST_PROFILE)?;
        let mut bytes = Vec::new();
        let end = counts.address.checked_add(size)?;
        memory.copy_range(counts.address..end, &mut bytes)?;

        let entries = layout.entries_in(&bytes)?.into_iter();
        let trapped = entries.filter(|entry| entry.trap_state & !RECOMPILED != 0);
        let site_of = |entry: Entry| TrapSite {
            bci: entry.bci,
            reason: self.reason_at(&entry, counts),
        };
        Some(trapped.map(site_of).collect())
    }

    /// The one reason that the method has a count for, and that the entry's note can stand for.
    fn reason_at(&self, entry: &Entry, counts: &TrapCounts) -> Option<usize> {
        let noted = self
            .reasons
            .get((entry.trap_state & !RECOMPILED) as usize)?;
        let fits = |&reason: &usize| {
            let name = self.reasons[reason].as_str();
            counts.traps[reason] > 0
                && (name == noted || NOTED_AS.contains(&(name, noted)))
                && (entry.is_branch || !OF_BRANCHES.contains(&name))
        };
        let mut fitting = (0..self.reasons.len()).filter(fits);
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

/// The JVM's array of names is the second choice, since some there read `intrinsic_or_type_checked_inlining`.
fn name_of(reason: usize, memory: &impl Memory, structs: &VmStructs) -> String {
    let constants = structs.constants_from("Deoptimization::Reason_");
    let of_constant = constants
        .filter(|&(name, value)| value as usize == reason && !name.contains(char::is_uppercase))
        .map(|(name, _)| name.to_owned());
    let of_array = || {
        let array = structs.static_address("Deoptimization::_trap_reason_name");
        memory.name_at(memory.pointer(array.ok()?, reason * WORD)?)
    };
    let name = of_constant.min().or_else(of_array);
    name.unwrap_or_else(|| format!("reason_{reason}"))
}

impl ProfileLayout {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let in_header = |name| structs.offset(&format!("DataLayout::_header._struct.{name}"));
        let tags = ENTRIES.map(|(name, ..)| structs.constant(&format!("DataLayout::{name}_tag")));
        Ok(Self {
            size: structs.offset("MethodData::_size")?,
            entries_size: structs.offset("MethodData::_data_size")?,
            entries: structs.offset("MethodData::_data[0]")?,
            tag: in_header("_tag")?,
            bci: in_header("_bci")?,
            trap_state: in_header("_traps")?,
            tags: tags.into_iter().collect::<Result<_, _>>()?,
        })
    }

    /// `data` is a whole `MethodData`.
    fn entries_in(&self, data: &[u8]) -> Option<Vec<Entry>> {
        let size = usize::try_from(data.int(0, self.entries_size)?).ok()?;
        let (regular, mut spare) = data.get(self.entries..)?.split_at_checked(size)?;
        // With too few cells, a walk takes a cell for a header and goes astray.
        let mut entries = RECEIVER_CELLS
            .into_iter()
            .find_map(|receiver_cells| self.walk(regular, receiver_cells))?;
        // The first spare entry that is unused has no tag, and the one after the last has another.
        while let Some(entry) = self.take_entry(&mut spare, 0) {
            entries.push(entry);
        }
        Some(entries)
    }

    /// `None` unless the entries fill `bytes` exactly, in the order of their bytecodes.
    fn walk(&self, mut bytes: &[u8], receiver_cells: usize) -> Option<Vec<Entry>> {
        let mut entries = Vec::<Entry>::new();
        while !bytes.is_empty() {
            let entry = self.take_entry(&mut bytes, receiver_cells)?;
            if entries.last().is_some_and(|last| last.bci >= entry.bci) {
                return None;
            }
            entries.push(entry);
        }
        Some(entries)
    }

    fn take_entry(&self, bytes: &mut &[u8], receiver_cells: usize) -> Option<Entry> {
        let tag = i32::from(*bytes.get(self.tag)?);
        let (_, cells, is_branch) = ENTRIES[self.tags.iter().position(|&known| known == tag)?];
        let with_array = |before: usize| {
            let length = bytes.word((1 + before) * WORD)?;
            (length < LARGEST_PROFILE).then(|| before + 1 + length)
        };
        let cells = match cells {
            Cells::Fixed(count) => count,
            Cells::Receivers => receiver_cells,
            Cells::Array => with_array(0)?,
            Cells::CounterAndArray => with_array(1)?,
            Cells::ReceiversAndArray => with_array(receiver_cells)?,
        };
        let entry = Entry {
            bci: u16::from_ne_bytes(bytes.array(self.bci)?).into(),
            trap_state: bytes.int(0, self.trap_state)? as u32,
            is_branch,
        };
        *bytes = bytes.get((1 + cells) * WORD..)?;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::fake_jvm::{FakeJvm, UNSTABLE_IF};

    #[test]
    fn a_profile_is_read_only_if_it_is_sound() {
        let jvm = FakeJvm::default();
        jvm.compile(0, 1, "outer", "inlined");
        let (outer, inlined) = jvm.trap(0, 3);
        let layout = TrapLayout::probe(&jvm, &FakeJvm::tables()).unwrap();
        assert_eq!(layout.counts_of(&jvm, outer).unwrap().deoptimisations, 3);
        let counts = layout.counts_of(&jvm, inlined).unwrap();
        assert_eq!(layout.reasons()[UNSTABLE_IF], "unstable_if");
        assert_eq!(counts.traps[UNSTABLE_IF], 3);

        let sites = |mut allowance| layout.sites_of(&jvm, &counts, &mut allowance);
        let site = TrapSite {
            bci: 2,
            reason: Some(UNSTABLE_IF),
        };
        assert_eq!(sites(1000), Some(vec![site]));
        assert_eq!(sites(8), None);
        let profile = layout.profile.as_ref().unwrap();
        jvm.put(counts.address + profile.entries + profile.tag, &[99]);
        assert_eq!(sites(1000), None);
        jvm.put(counts.address + layout.method, &outer.to_ne_bytes());
        assert_eq!(layout.counts_of(&jvm, inlined), None);
    }
}
