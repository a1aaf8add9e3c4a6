//! The JVM's table of `-XX` flags.

use super::memory::{Memory, NameBuffer};
use super::vmstructs::{MOST_ENTRIES, Missing, VmStructs};

/// The addresses of one flag's value, and of the attributes that say who has set it.
#[derive(Clone, Copy)]
pub struct Flag {
    pub value: usize,
    pub attributes: usize,
}

impl Flag {
    /// For a `bool` flag. `None` if it cannot be read.
    pub fn is_on(self, memory: &impl Memory) -> Option<bool> {
        let [value] = memory.array(self.value)?;
        Some(value != 0)
    }
}

pub struct FlagTable {
    // The addresses of the static variables that point to the table and hold its length.
    table_variable: usize,
    count_variable: usize,
    entry_size: usize,
    // Offsets in an entry.
    name: usize,
    addr: usize,
    attributes: usize,
}

impl FlagTable {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        // JDK 11 has renamed the class.
        let class = structs.size_of("Flag").map_or("JVMFlag", |_| "Flag");
        Ok(Self {
            table_variable: structs.static_address(&format!("{class}::flags"))?,
            count_variable: structs.static_address(&format!("{class}::numFlags"))?,
            entry_size: structs.size_of(class)?,
            name: structs.offset(&format!("{class}::_name"))?,
            addr: structs.offset(&format!("{class}::_addr"))?,
            attributes: structs.offset(&format!("{class}::_flags"))?,
        })
    }

    /// Finds these flags in one pass over the table, which has over a thousand.
    pub fn find_all<const N: usize>(
        &self,
        memory: &impl Memory,
        wanted: [&str; N],
    ) -> [Option<Flag>; N] {
        let mut found = [None; N];
        let table = memory.pointer(self.table_variable, 0);
        let count = memory
            .word(self.count_variable)
            .unwrap_or(0)
            .min(MOST_ENTRIES);
        let mut buffer = NameBuffer::default();
        for entry in (0..count).map_while(|position| table?.checked_add(position * self.entry_size))
        {
            let name = memory
                .pointer(entry, self.name)
                .and_then(|name| memory.name(name, &mut buffer));
            if let Some(position) = wanted.iter().position(|&wanted| name == Some(wanted)) {
                let places = memory
                    .pointer(entry, self.addr)
                    .zip(entry.checked_add(self.attributes));
                found[position] = places.map(|(value, attributes)| Flag { value, attributes });
                if found.iter().all(Option::is_some) {
                    break;
                }
            }
        }
        found
    }

    pub fn find(&self, memory: &impl Memory, wanted: &str) -> Option<Flag> {
        self.find_all(memory, [wanted])[0]
    }

    /// The value of a `bool` flag. `None` if this JVM lacks the flag, or it cannot be read.
    pub fn is_on(&self, memory: &impl Memory, switch: &str) -> Option<bool> {
        self.find(memory, switch)?.is_on(memory)
    }
}
