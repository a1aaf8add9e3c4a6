//! Telling which interpreted methods have been unloaded. No record says so, but their memory passes
//! to others.

use std::ops::Range;

use rangemap::RangeSet;

use crate::base::Address;

/// No JVM's `Method` is smaller than this many bytes.
const SMALLEST_METHOD: u64 = 64;

/// The memory of the methods that have been visited. They must be visited latest first.
#[derive(Default)]
pub struct UsedMemory(RangeSet<Address>);

impl UsedMemory {
    /// Marks a method's memory as used, and says whether the method may still be loaded. It has
    /// been unloaded if a later method has any of that memory.
    pub fn claim(&mut self, method: Address, bytecodes: Range<Address>) -> bool {
        let parts = [method..method.saturating_add(SMALLEST_METHOD), bytecodes];
        let parts = parts.iter().filter(|part| !part.is_empty());
        let is_free = !parts.clone().any(|part| self.0.overlaps(part));
        self.0.extend(parts.cloned());
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_dead_once_a_later_one_has_any_of_its_memory() {
        let mut claims = UsedMemory::default();
        let mut claim = |method, bytecodes: Range<u64>| {
            claims.claim(
                Address(method),
                Address(bytecodes.start)..Address(bytecodes.end),
            )
        };
        assert!(claim(1000, 2000..2010));
        assert!(claim(1064, 2010..2020), "a neighbour");
        assert!(claim(3000, 2005..2005), "a native method has no bytecodes");
        assert!(!claim(992, 4000..4010));
        assert!(!claim(5000, 1990..2001));
        assert!(!claim(2016, 6000..6010));
        assert!(!claim(7000, 4005..4006), "a dead method was alive once");
    }
}
