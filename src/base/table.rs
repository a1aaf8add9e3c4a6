//! Lists that are indexed by an id of their own, so that one list's ids cannot be used in another.

pub use typed_index_collections::TiVec as Table;

/// Declares the id of a [`Table`]. It takes four bytes, and so does an `Option` of it.
macro_rules! table_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::num::NonZeroU32);

        impl From<usize> for $name {
            fn from(position: usize) -> Self {
                // Memory runs out long before a table has four billion rows.
                Self(std::num::NonZeroU32::MIN.saturating_add(position as u32))
            }
        }

        impl From<$name> for usize {
            fn from(id: $name) -> usize {
                id.0.get() as usize - 1
            }
        }
    };
}
pub(crate) use table_id;

/// A table of `length` copies of `value`.
pub fn filled<Id, T: Clone>(length: usize, value: T) -> Table<Id, T> {
    vec![value; length].into()
}
