//! The monitors that threads wait for: whose they are, and who holds them.
//!
//! JVMTI tells this only to an agent that has asked at start-up, and then stops the world for it.

use super::from_modified_utf8;
use super::objects::{ObjectLayout, monitor_in_mark};
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// From this release on, a monitor has a handle to its object.
const FIRST_RELEASE_WITH_HANDLE: u32 = 16;
/// From this one on, its owner is given by the id of a `java.lang.Thread`.
const FIRST_RELEASE_WITH_OWNER_IDS: u32 = 24;
/// The owner took the lock before it had a monitor, and has the object on its *lock stack*.
const ANONYMOUS_OWNER: usize = 1;
const LOCK_STACK_CAPACITY: usize = 8;

pub struct MonitorLayout {
    release: u32,
    // Fields of a `JavaThread`.
    pending_monitor: usize,
    stack_base: usize,
    stack_size: usize,
    /// Where its lock stack starts, and the field that has the offset of its end.
    lock_stack: Option<(usize, usize)>,
    // Fields of an `ObjectMonitor`.
    object: usize,
    owner: usize,
    /// From JDK 24 on: a place on the stack of an anonymous owner, if it has no lock stack.
    stack_locker: Option<usize>,
    // From a `Klass` to its name.
    class_name: usize,
    symbol_length: IntField,
    symbol_body: usize,
}

/// What a monitor says of its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MonitorOwner {
    ThreadId(i64),
    /// A `JavaThread`, or a place on its stack.
    Place(usize),
    /// Whichever thread has this object on its lock stack.
    HolderOf(usize),
}

impl MonitorLayout {
    pub fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        let of_thread = |name| {
            structs
                .offset(&format!("JavaThread::{name}"))
                .or_else(|_| structs.offset(&format!("Thread::{name}")))
        };
        let in_lock_stack =
            |name| Some(of_thread("_lock_stack").ok()? + structs.offset(name).ok()?);
        Ok(Self {
            release,
            pending_monitor: of_thread("_current_pending_monitor")?,
            stack_base: of_thread("_stack_base")?,
            stack_size: of_thread("_stack_size")?,
            lock_stack: in_lock_stack("LockStack::_base[0]").zip(in_lock_stack("LockStack::_top")),
            object: structs.offset("ObjectMonitor::_object")?,
            owner: structs.offset("ObjectMonitor::_owner")?,
            stack_locker: structs.offset("ObjectMonitor::_stack_locker").ok(),
            class_name: structs.offset("Klass::_name")?,
            symbol_length: structs.int_field("Symbol::_length")?,
            symbol_body: structs.offset("Symbol::_body")?,
        })
    }

    pub fn awaited_by(&self, memory: &impl Memory, java_thread: Address) -> Option<usize> {
        memory.pointer(java_thread.to_usize(), self.pending_monitor)
    }

    fn object_of(
        &self,
        memory: &impl Memory,
        objects: &ObjectLayout,
        monitor: usize,
    ) -> Option<usize> {
        let mut reference = memory.pointer(monitor, self.object)?;
        if self.release >= FIRST_RELEASE_WITH_HANDLE {
            reference = memory.pointer(reference, 0)?;
        }
        Some(objects.references.last_address(reference))
    }

    /// The signature of the class of the monitor's object. `None` if a collection has got in the way.
    pub fn class_of(
        &self,
        memory: &impl Memory,
        objects: &ObjectLayout,
        monitor: usize,
    ) -> Option<String> {
        let object = self.object_of(memory, objects, monitor)?;
        let mark = memory.word(object)?;
        monitor_in_mark(mark).filter(|&own| own == monitor || objects.has_compact_headers)?;
        let symbol = memory.pointer(objects.class_of(memory, object, mark)?, self.class_name)?;
        let start = symbol.checked_add(self.symbol_body)?;
        let mut bytes = Vec::new();
        memory.copy_range(
            start..start.checked_add(self.symbol_length.u16_in(memory, symbol)?.into())?,
            &mut bytes,
        )?;
        let name = from_modified_utf8(&bytes);
        let is_unmoved = memory.word(object) == Some(mark);
        is_unmoved.then(|| {
            if name.starts_with('[') {
                name.into_owned()
            } else {
                format!("L{name};")
            }
        })
    }

    pub fn owner_of(
        &self,
        memory: &impl Memory,
        objects: &ObjectLayout,
        monitor: usize,
    ) -> Option<MonitorOwner> {
        Some(match memory.pointer(monitor, self.owner)? {
            ANONYMOUS_OWNER => match self
                .stack_locker
                .and_then(|field| memory.pointer(monitor, field))
            {
                Some(place) => MonitorOwner::Place(place),
                None => MonitorOwner::HolderOf(self.object_of(memory, objects, monitor)?),
            },
            id if self.release >= FIRST_RELEASE_WITH_OWNER_IDS => MonitorOwner::ThreadId(id as i64),
            place => MonitorOwner::Place(place),
        })
    }

    /// Whether `owner` is the thread that runs on this `JavaThread`, as far as that tells.
    pub fn runs_on(
        &self,
        memory: &impl Memory,
        owner: MonitorOwner,
        java_thread: Address,
    ) -> Option<bool> {
        let thread = java_thread.to_usize();
        match owner {
            MonitorOwner::ThreadId(_) => None,
            MonitorOwner::Place(place) if place == thread => Some(true),
            MonitorOwner::Place(place) => {
                let depth = memory
                    .pointer(thread, self.stack_base)?
                    .checked_sub(place)?;
                Some(depth <= memory.pointer(thread, self.stack_size)?)
            }
            MonitorOwner::HolderOf(object) => {
                let (start, top) = self.lock_stack?;
                let end = usize::try_from(memory.int(thread, top)?).ok()?;
                let mut slots = (start..end).step_by(WORD).take(LOCK_STACK_CAPACITY);
                Some(slots.any(|slot| memory.pointer(thread, slot) == Some(object)))
            }
        }
    }
}
