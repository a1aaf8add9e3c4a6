//! Following references on the Java heap, while the collector may be moving what they lead to.

use crate::base::Address;
use crate::base::machine::Machine;
use crate::hotspot::flag_table::FlagTable;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::model::ReferenceForm;

/// The low bits of an object's first word, its *mark*, tell what the rest is.
const MARK_KIND: usize = 0b11;
const MARK_OF_MONITOR: usize = 0b10;
const MARK_OF_MOVED: usize = 0b11;
/// A compact header has the compressed class in its bits from this one up.
const COMPACT_CLASS_SHIFT: u32 = 42;

/// The monitor that an object's mark points to. Under compact headers, no mark does.
pub fn monitor_in_mark(mark: usize) -> Option<usize> {
    (mark & MARK_KIND == MARK_OF_MONITOR).then_some(mark & !MARK_KIND)
}

/// Where the JVM keeps its ways of storing references. It settles those as it starts.
pub struct HeapVariables {
    flags: FlagTable,
    /// The variables that have the base and the shift of compressed references, and of compressed classes.
    references: [usize; 2],
    classes: [usize; 2],
    /// For each form of ZGC: the variable that points to a structure, and its field that points to the bad mask.
    shifted_colors: Option<[usize; 2]>,
    plain_colors: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
pub struct ObjectLayout {
    pub references: ReferenceForm,
    /// The base and the shift, if classes are compressed.
    classes: Option<(Address, u8)>,
    pub has_compact_headers: bool,
}

impl HeapVariables {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let base_and_shift = |prefixes: [&str; 3]| {
            let find = |prefix, name| structs.static_address(&format!("{prefix}{name}")).ok();
            let found = prefixes
                .into_iter()
                .find_map(|prefix| Some([find(prefix, "_base")?, find(prefix, "_shift")?]));
            found.ok_or_else(|| Missing::new(prefixes[0]))
        };
        let colors = |letter, field| {
            let class = format!("{letter}GlobalsForVMStructs");
            Some([
                structs
                    .static_address(&format!("{class}::_instance_p"))
                    .ok()?,
                structs.offset(&format!("{class}::_{letter}{field}")).ok()?,
            ])
        };
        Ok(Self {
            flags: FlagTable::probe(structs)?,
            references: base_and_shift([
                "CompressedOops::",
                "CompressedOops::_narrow_oop.",
                "Universe::_narrow_oop.",
            ])?,
            classes: base_and_shift([
                "CompressedKlassPointers::",
                "CompressedKlassPointers::_narrow_klass.",
                "Universe::_narrow_klass.",
            ])?,
            shifted_colors: colors('Z', "PointerLoadBadMask"),
            plain_colors: colors('X', "AddressBadMask").or_else(|| colors('Z', "AddressBadMask")),
        })
    }

    /// The JVM must have started.
    pub fn read(&self, memory: &impl Memory) -> Option<ObjectLayout> {
        let flag = |name| self.flags.is_on(memory, name);
        let values_of = |[base, shift]: [usize; 2]| {
            Some((
                Address::from_usize(memory.word(base)?),
                u8::try_from(memory.int(shift, 0)?).ok()?,
            ))
        };
        let references = if flag("UseZGC") == Some(true) {
            let shifted = self
                .shifted_colors
                .filter(|_| self.plain_colors.is_none() || flag("ZGenerational") == Some(true));
            let [instance, field] = shifted.or(self.plain_colors)?;
            let bad_mask =
                Address::from_usize(memory.pointer(memory.pointer(instance, 0)?, field)?);
            ReferenceForm::Colored {
                bad_mask,
                is_shifted: shifted.is_some(),
            }
        } else if flag("UseCompressedOops")? {
            let (base, shift) = values_of(self.references)?;
            ReferenceForm::Compressed { base, shift }
        } else {
            ReferenceForm::Plain
        };
        Some(ObjectLayout {
            references,
            classes: values_of(self.classes)
                .filter(|_| flag("UseCompressedClassPointers") != Some(false)),
            has_compact_headers: flag("UseCompactObjectHeaders") == Some(true),
        })
    }
}

impl ObjectLayout {
    /// The `Klass` of an object that has this mark.
    pub fn class_of(&self, memory: &impl Memory, object: usize, mark: usize) -> Option<usize> {
        let Some((base, shift)) = self.classes else {
            return memory.pointer(object, size_of_val(&mark));
        };
        let compressed = if self.has_compact_headers {
            (mark >> COMPACT_CLASS_SHIFT) as u32
        } else {
            memory.int(object, size_of_val(&mark))? as u32
        };
        expand(compressed, base, shift)
    }
}

fn expand(compressed: u32, base: Address, shift: u8) -> Option<usize> {
    base.to_usize()
        .checked_add((compressed as usize).checked_shl(shift.into())?)
        .filter(|_| compressed != 0)
}

/// None of these allocates, so a signal handler may call them.
impl ReferenceForm {
    /// The object that a field refers to. `None` for null, and if the object may have moved.
    pub fn follow_field(self, memory: &impl Memory, object: usize, offset: u16) -> Option<usize> {
        match self {
            Self::Compressed { base, shift } => unless_moved(
                memory,
                expand(memory.int(object, offset.into())? as u32, base, shift)?,
            ),
            _ => self.follow(memory, memory.pointer(object, offset.into())?),
        }
    }

    /// The same for a handle in one of the JVM's own structures.
    pub fn follow_handle(
        self,
        memory: &impl Memory,
        structure: usize,
        offset: u16,
    ) -> Option<usize> {
        self.follow(
            memory,
            memory.pointer(memory.pointer(structure, offset.into())?, 0)?,
        )
    }

    fn follow(self, memory: &impl Memory, reference: usize) -> Option<usize> {
        if let Self::Colored { bad_mask, .. } = self
            && reference & memory.word(bad_mask.to_usize())? != 0
        {
            return None;
        }
        unless_moved(memory, self.last_address(reference))
    }

    /// Where the object of a whole reference lay when that was stored.
    pub fn last_address(self, reference: usize) -> usize {
        /// On x86-64, the address starts above whichever of four bits from this one on is set.
        const FIRST_COLOR_BIT: u32 = 12;
        const ALL_COLOR_BITS: u32 = 16;
        match self {
            Self::Colored {
                is_shifted: true, ..
            } if Machine::HOST == Machine::X86_64 => {
                reference
                    >> ALL_COLOR_BITS
                        .min(FIRST_COLOR_BIT + 1 + (reference >> FIRST_COLOR_BIT).trailing_zeros())
            }
            Self::Colored {
                is_shifted: true, ..
            } => reference >> ALL_COLOR_BITS,
            _ => reference,
        }
    }
}

fn unless_moved(memory: &impl Memory, object: usize) -> Option<usize> {
    (memory.word(object)? & MARK_KIND != MARK_OF_MOVED).then_some(object)
}
