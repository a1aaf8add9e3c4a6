//! The JVM's table of `-XX` flags.

use super::memory::{Memory, NameBuffer};
use super::vmstructs::{MOST_ENTRIES, Missing, VmStructs};

/// The addresses of one flag's value, and of the attributes that say who has set it.
#[derive(Clone, Copy)]
pub struct Flag {
    pub value: usize,
    pub attributes: usize,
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

    pub fn find(&self, memory: &impl Memory, wanted: &str) -> Option<Flag> {
        let table = memory.pointer(self.table_variable, 0)?;
        let count = memory.word(self.count_variable)?.min(MOST_ENTRIES);
        let mut buffer = NameBuffer::default();
        let entry = (0..count)
            .map_while(|position| table.checked_add(position * self.entry_size))
            .find(|&entry| {
                let name = memory.pointer(entry, self.name);
                name.and_then(|name| memory.name(name, &mut buffer)) == Some(wanted)
            })?;
        Some(Flag {
            value: memory.pointer(entry, self.addr)?,
            attributes: entry.checked_add(self.attributes)?,
        })
    }

    /// The value of a `bool` flag. `None` if this JVM lacks the flag, or it cannot be read.
    pub fn is_on(&self, memory: &impl Memory, switch: &str) -> Option<bool> {
        let [value] = memory.array(self.find(memory, switch)?.value)?;
        Some(value != 0)
    }
}
