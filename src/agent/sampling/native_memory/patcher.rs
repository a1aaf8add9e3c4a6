//! Leading the libraries' calls of the allocator through our hooks, and back.
//!
//! A library calls another's function through a *slot*, in its GOT or its data. We change only a slot that leads to the
//! function which its hook calls, so each block is still freed by the allocator that made it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::functions::{FUNCTIONS, Function, Shape};
use super::libraries::{self, Generation, Library};

/// The files that play a part, by their addresses. None of them is ever unloaded.
pub struct Roles {
    /// The C library, or the library that was preloaded to replace its `malloc`.
    allocator: Range<usize>,
    c_library: Range<usize>,
    pub jvm: Range<usize>,
    is_glibc: bool,
}

pub struct Patcher {
    roles: &'static Roles,
    /// The entry of the hook for each of [`FUNCTIONS`].
    hooks: [usize; FUNCTIONS.len()],
    /// The slots are valid only while the loader is still at this.
    generation: Generation,
    slots: Vec<Slot>,
    /// Which of [`FUNCTIONS`] more than one library defines.
    is_contested: [bool; FUNCTIONS.len()],
    /// Some slot leads to another tool's hook or to another allocator, or could not be changed.
    pub has_missed_slots: bool,
}

struct Slot {
    address: usize,
    /// By its position in [`FUNCTIONS`].
    function: usize,
    library: Range<usize>,
    /// A value inside the library means that the function has not been called yet.
    may_be_unbound: bool,
}

/// The function that each hook calls, or 0 if it has none. It is set before any slot leads to the hook, and for good.
pub static TARGETS: [AtomicUsize; FUNCTIONS.len()] =
    [const { AtomicUsize::new(0) }; FUNCTIONS.len()];

/// The first definition of a function, which is the one that the loader gives to all, and its library's range.
///
/// `dlsym` would not do. It answers with a PLT entry if the main program takes the function's address.
pub fn first_definition(name: &std::ffi::CStr) -> Option<(usize, Range<usize>)> {
    let mut found = None;
    libraries::for_each(|library| {
        found = found
            .take()
            .or_else(|| Some((library.function(name)?, library.range())));
    });
    found
}

impl Roles {
    /// Also sets [`TARGETS`].
    pub fn find() -> Option<Self> {
        let library_of = |name| Some(first_definition(name)?.1);
        let roles = Self {
            allocator: library_of(c"malloc")?,
            c_library: library_of(c"getauxval")?,
            jvm: library_of(c"JNI_CreateJavaVM")?,
            is_glibc: library_of(c"gnu_get_libc_version").is_some(),
        };
        for (function, target) in FUNCTIONS.iter().zip(&TARGETS) {
            let definition = first_definition(function.name);
            if let Some((address, library)) = definition
                && roles.is_hooked(function, &library)
            {
                target.store(address, Ordering::Release);
            }
        }
        Some(roles)
    }

    /// A function that is not the allocator's own calls `malloc` or `free`, and is seen there.
    fn is_hooked(&self, function: &Function, library: &Range<usize>) -> bool {
        match function.shape {
            // The libraries that a JVM starts with come before it, or are these.
            Shape::Map | Shape::Remap | Shape::Unmap | Shape::Lookup => true,
            _ if function.is_wrapper_in_libc => {
                *library == self.allocator && *library != self.c_library
            }
            _ => *library == self.allocator,
        }
    }

    /// The function of this name, if it is the allocator's.
    pub fn of_allocator(&self, name: &std::ffi::CStr) -> Option<usize> {
        let (address, library) = first_definition(name)?;
        (library == self.allocator).then_some(address)
    }

    /// glibc's loader has an allocator of its own at first, and holds its locks when it allocates.
    fn is_left_alone(&self, library: &Range<usize>) -> bool {
        // SAFETY: this only searches a list that never changes.
        let loader = unsafe { libc::getauxval(libc::AT_BASE) } as usize;
        library.contains(&(first_definition as *const ()).addr())
            || (self.is_glibc && library.contains(&loader))
    }

    fn is_patched(&self, library: &Range<usize>, shape: Shape) -> bool {
        match shape {
            Shape::Lookup => *library == self.jvm,
            // musl's `calloc` and `aligned_alloc` call `malloc`, which would count their blocks twice.
            Shape::Allocate(..) if *library == self.c_library => self.is_glibc,
            // What an allocator maps is counted when it hands that out.
            _ => *library != self.allocator || *library == self.c_library,
        }
    }
}

impl Patcher {
    pub fn new(roles: &'static Roles, hooks: [usize; FUNCTIONS.len()]) -> Self {
        Self {
            roles,
            hooks,
            generation: Generation::default(),
            slots: Vec::new(),
            is_contested: [false; FUNCTIONS.len()],
            has_missed_slots: false,
        }
    }

    /// Patches what has been loaded or bound since the last call.
    pub fn patch(&mut self) {
        self.with_slots(|patcher| {
            let libraries = patcher
                .slots
                .chunk_by(|slot, next| slot.library == next.library);
            let missed = libraries
                .filter(|slots| !patcher.patch_library(slots))
                .count();
            patcher.has_missed_slots |= missed > 0;
        });
    }

    /// Says whether it is done, which it is not while libraries keep being loaded.
    pub fn restore(&mut self) -> bool {
        self.with_slots(|patcher| {
            for slot in &patcher.slots {
                if slot.value() == patcher.hooks[slot.function] {
                    slot.replace(patcher.hooks[slot.function], slot.target());
                }
            }
        })
    }

    /// Runs `work` while the slots are those of the loaded libraries, and says whether it could.
    fn with_slots(&mut self, work: impl Fn(&mut Self)) -> bool {
        const TRIES: usize = 4;
        // Each library that is listed at this generation has been relocated.
        let mut settled = self.generation;
        let mut is_done = false;
        for _ in 0..TRIES {
            let mut seen = settled;
            libraries::while_locked(|generation| {
                seen = generation;
                if generation == settled {
                    if generation != self.generation {
                        self.find_slots();
                        self.generation = generation;
                    }
                    work(self);
                    is_done = true;
                }
            });
            if is_done {
                break;
            }
            libraries::wait_for_loads();
            settled = seen;
        }
        is_done
    }

    fn find_slots(&mut self) {
        self.slots.clear();
        let mut definitions = [0; FUNCTIONS.len()];
        libraries::for_each(|library| {
            if self.roles.is_left_alone(&library.range()) {
                return;
            }
            for (count, function) in definitions.iter_mut().zip(&FUNCTIONS) {
                *count += usize::from(library.function(function.name).is_some());
            }
            self.add_slots_of(library);
        });
        self.is_contested = definitions.map(|count| count > 1);
    }

    fn add_slots_of(&mut self, library: &Library) {
        let range = library.range();
        for import in library.imports() {
            if let Some(function) = FUNCTIONS
                .iter()
                .position(|function| function.name == import.name)
                && TARGETS[function].load(Ordering::Acquire) != 0
                && self.roles.is_patched(&range, FUNCTIONS[function].shape)
            {
                let is_own =
                    library.function(import.name).is_some() && range != self.roles.c_library;
                self.slots.push(Slot {
                    address: import.slot,
                    function,
                    library: range.clone(),
                    may_be_unbound: import.may_be_lazy && !is_own,
                });
            }
        }
    }

    /// Says whether all calls of the library are seen now, or will be once they are bound.
    fn patch_library(&self, slots: &[Slot]) -> bool {
        let is_ours =
            |slot: &Slot| [slot.target(), self.hooks[slot.function]].contains(&slot.value());
        // A library that was loaded with RTLD_DEEPBIND prefers its own dependencies. So where two libraries
        // define a function, an unbound slot waits until another has shown which allocator this library gets.
        let gets_our_allocator = slots.iter().any(|slot| {
            self.is_contested[slot.function]
                && self.roles.allocator.contains(&slot.target())
                && is_ours(slot)
        });
        let mut is_whole = true;
        for slot in slots {
            let (value, hook) = (slot.value(), self.hooks[slot.function]);
            let is_inside = slot.library.contains(&value);
            let is_safe = !self.is_contested[slot.function] || gets_our_allocator;
            if value == slot.target() || (is_inside && slot.may_be_unbound && is_safe) {
                is_whole &= slot.replace(value, hook);
            } else {
                is_whole &=
                    value == hook || is_inside || FUNCTIONS[slot.function].shape == Shape::Lookup;
            }
        }
        is_whole
    }
}

/// These methods run only within `Patcher::with_slots`, where the slot's library stays loaded.
impl Slot {
    fn target(&self) -> usize {
        TARGETS[self.function].load(Ordering::Acquire)
    }

    fn pointer(&self) -> *mut usize {
        ptr::with_exposed_provenance_mut(self.address)
    }

    fn value(&self) -> usize {
        // SAFETY: the slot is an aligned word of a loaded library. A relaxed load also works on a read-only page.
        unsafe { AtomicUsize::from_ptr(self.pointer()) }.load(Ordering::Relaxed)
    }

    /// Leaves the slot alone unless it still holds `old`. Says whether its page could be written.
    fn replace(&self, old: usize, new: usize) -> bool {
        let page_size = crate::sys::page_size();
        let protect = |access| {
            let page = ptr::with_exposed_provenance_mut(self.address - self.address % page_size);
            // SAFETY: the page holds only data, which stays readable.
            unsafe { libc::mprotect(page, page_size, access) == 0 }
        };
        // The loader has made most slots read-only. Another profiler may have undone that, and count on it.
        let is_read_only = !self.is_writable();
        if is_read_only && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: the slot is an aligned word of a loaded library, and is writable now. Both values lead to
        // functions that do the same.
        let word = unsafe { AtomicUsize::from_ptr(self.pointer()) };
        let _ = word.compare_exchange(old, new, Ordering::AcqRel, Ordering::Relaxed);
        if is_read_only {
            protect(libc::PROT_READ);
        }
        true
    }

    /// Has the kernel add 0 to the slot, atomically. On a read-only page, that gives an error and no signal.
    fn is_writable(&self) -> bool {
        let operation = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
        let (command, slot) = (
            libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG,
            self.pointer(),
        );
        // SAFETY: the kernel checks the address, the value stays as it is, and no thread waits on a slot.
        unsafe { libc::syscall(libc::SYS_futex, slot, command, 0, 0_usize, slot, operation) >= 0 }
    }
}
