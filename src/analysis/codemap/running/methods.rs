//! The Java methods that have been read from one JVM, by their `Method*`s.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frees::Frees;
use super::records::Records;
use crate::analysis::codemap::InterpretedMethod;
use crate::base::{Address, Time};
use crate::formats::meta::{LineStart, LineTable, MethodId};
use crate::hotspot::memory::{Memory, WORD};
use crate::reader::{MetadataLayout, MethodInfo, MethodLocation, RawMethod, ScopeMethods, line_at};

/// Linux maps nothing below this address.
const LOWEST_ADDRESS: Address = Address(1 << 16);
/// A class file has 16 bits for the length of a table of lines.
const MOST_LINES: usize = 1 << 16;

#[derive(Default)]
pub struct Methods {
    known: FxHashMap<Address, Known<Arc<Method>>>,
    /// By the address of the class's `InstanceKlass`. Only `class` and `file` are set.
    classes: FxHashMap<usize, Known<MethodInfo>>,
    raw: RawMethod,
}

struct Known<T> {
    value: T,
    read_at: Time,
    used_at: Time,
}

impl<T: Clone> Known<T> {
    fn new(value: T, round: Time) -> Self {
        Self {
            value,
            read_at: round,
            used_at: round,
        }
    }

    /// `None` if the JVM may have freed it since it was read.
    fn use_in(&mut self, round: Time, frees: &Frees) -> Option<T> {
        if self.read_at < round && !frees.has_kept_metadata(self.read_at) {
            return None;
        }
        self.used_at = round;
        Some(self.value.clone())
    }
}

pub struct Method {
    pub id: MethodId,
    pub info: MethodInfo,
    location: MethodLocation,
    /// Sorted by bytecode index.
    lines: Vec<LineStart>,
    pub has_locals: bool,
}

/// Reads methods during one round.
pub struct MethodReader<'a, M> {
    pub methods: &'a mut Methods,
    pub layout: &'a MetadataLayout,
    pub memory: &'a M,
    pub frees: &'a Frees,
    pub records: &'a mut Records,
    /// When the round began. What has been read since then holds for all its samples.
    pub round: Time,
}

/// The methods of one compiled method's scopes.
pub struct ScopeSlots<'a, 'b, M> {
    pub reader: &'a mut MethodReader<'b, M>,
    pub slots: Vec<Arc<Method>>,
    pub by_address: FxHashMap<Address, usize>,
}

impl Methods {
    pub fn iter(&self) -> impl Iterator<Item = (Address, MethodId, Time)> {
        self.known
            .iter()
            .map(|(&address, known)| (address, known.value.id, known.read_at))
    }

    /// About how many bytes it holds.
    pub fn memory(&self) -> usize {
        let classes = self
            .classes
            .values()
            .map(|known| memory_of_names(&known.value));
        self.known
            .values()
            .map(|known| known.value.memory())
            .chain(classes)
            .sum()
    }

    pub fn forget_unused_since(&mut self, time: Time) {
        self.known.retain(|_, known| known.used_at >= time);
        self.classes.retain(|_, known| known.used_at >= time);
    }

    /// For when the JVM has freed metadata while we were reading.
    pub fn distrust_all_since(&mut self, time: Time) {
        self.known.retain(|_, known| known.read_at < time);
        self.classes.retain(|_, known| known.read_at < time);
    }
}

fn memory_of_names(info: &MethodInfo) -> usize {
    size_of::<MethodInfo>()
        + info.class.len()
        + info.name.len()
        + info.descriptor.len()
        + info.file.len()
}

impl Method {
    fn memory(&self) -> usize {
        memory_of_names(&self.info) + size_of_val(&self.lines[..])
    }

    /// 0 if unknown.
    pub fn line_at(&self, bci: u32) -> u32 {
        line_at(&self.lines, bci)
    }

    pub fn as_interpreted(&self) -> InterpretedMethod {
        let mut packed = Vec::new();
        LineTable::pack(&self.lines, &mut packed);
        InterpretedMethod::new(
            self.id,
            self.location.bytecodes,
            self.location.code_size,
            packed.into(),
        )
    }
}

impl<M: Memory> MethodReader<'_, M> {
    /// The method at `address` now. One that is read again and is the same keeps its id.
    pub fn get(&mut self, address: Address) -> Option<Arc<Method>> {
        let round = self.round;
        if let Some(known) = self.methods.known.get_mut(&address)
            && let Some(method) = known.use_in(round, self.frees)
        {
            return Some(method);
        }
        let Some(mut method) = self.read(address) else {
            self.methods.known.remove(&address);
            return None;
        };
        let is_same = |known: &&Known<Arc<Method>>| {
            let known = &known.value;
            (&known.info, known.location, &known.lines)
                == (&method.info, method.location, &method.lines)
        };
        let value = if let Some(known) = self.methods.known.get(&address).filter(is_same) {
            Arc::clone(&known.value)
        } else {
            // Its names and lines are held again by its class, and by the map.
            self.records.charge(3 * method.memory());
            method.id = self.records.define(&method.info)?;
            Arc::new(method)
        };
        self.methods
            .known
            .insert(address, Known::new(Arc::clone(&value), round));
        Some(value)
    }

    /// The result has no id yet.
    fn read(&mut self, address: Address) -> Option<Method> {
        if address < LOWEST_ADDRESS
            || !address.is_aligned_to(WORD as u64)
            || !self.records.has_room()
        {
            return None;
        }
        self.layout
            .read_method(self.memory, address.to_usize(), &mut self.methods.raw)?;
        if !self.methods.raw.is_credible() {
            return None;
        }
        let mut info = self.class_at(self.layout.holder_of(self.memory, address.to_usize())?)?;
        let raw = &self.methods.raw;
        raw.copy_name_and_descriptor(&mut info);
        let mut lines: Vec<_> = raw
            .lines()
            .take(if self.records.options.lines {
                MOST_LINES
            } else {
                0
            })
            .collect();
        lines.sort_by_key(|start| start.bci);
        Some(Method {
            id: MethodId::default(),
            info,
            location: raw.location,
            lines,
            has_locals: raw.has_locals,
        })
    }

    fn class_at(&mut self, address: usize) -> Option<MethodInfo> {
        let round = self.round;
        if let Some(known) = self.methods.classes.get_mut(&address)
            && let Some(info) = known.use_in(round, self.frees)
        {
            return Some(info);
        }
        let class = self.layout.read_class(self.memory, address)?;
        if class.name.is_empty() || class.name.contains(&0) {
            return None;
        }
        let mut info = MethodInfo::default();
        class.copy_name_and_file(&mut info);
        self.methods
            .classes
            .insert(address, Known::new(info.clone(), round));
        Some(info)
    }
}

impl<M: Memory> ScopeMethods for ScopeSlots<'_, '_, M> {
    type Key = Address;
    type Slot = usize;

    fn slot_for(&mut self, address: Address) -> Option<usize> {
        if let Some(&slot) = self.by_address.get(&address) {
            return Some(slot);
        }
        self.slots.push(self.reader.get(address)?);
        self.by_address.insert(address, self.slots.len() - 1);
        Some(self.slots.len() - 1)
    }

    fn id_in(&self, slot: usize) -> MethodId {
        self.slots[slot].id
    }

    fn line_in(&self, slot: usize, bci: u32) -> u32 {
        self.slots[slot].line_at(bci)
    }
}
