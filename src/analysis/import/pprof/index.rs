//! Finding the entries of a pprof, which are decoded only when they are needed.
//!
//! An entry can take two bytes in the file and sixty when it is decoded, so decoding all of them at
//! once would take many times the file's size.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;

use crate::analysis::import::{Budget, TooLarge};
use crate::formats::pprof::{Function, Location, Mapping, Pprof, PprofSample};

/// An unpacked pprof must have fewer bytes than this.
pub const LARGEST_PPROF: usize = 256 << 20;
/// The size limit of a sample or a location. The deepest stack that we keep needs a fifth of it.
const LARGEST_ENTRY: usize = 1 << 20;
/// Many entries can refer to one string, so a longer one is cut.
const LONGEST_STRING: usize = 16 << 10;
/// No profile has this many columns, and each takes a pass over the samples.
const MOST_COLUMNS: usize = 16;
/// The only comment that we read is the first of our own files.
const MOST_COMMENTS: usize = 64;
/// The bytes that an entry takes in a hash table, and in those of the reader.
const INDEX_ENTRY_COST: usize = 64;

// The numbers of the fields of `Profile`.
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING: u32 = 6;

/// Where a field starts in the file.
type Offset = u32;

pub struct IndexedPprof {
    bytes: Bytes,
    /// The pprof's fields, apart from its samples, mappings, locations, functions and strings.
    pub head: Pprof,
    /// For each column, whether it has a value above zero.
    pub is_column_used: [bool; MOST_COLUMNS],
    strings: Vec<Offset>,
    /// By the number of the field, and the id of the entry.
    entries: FxHashMap<(u32, u64), Offset>,
}

struct Field<'a> {
    number: u32,
    /// The field's bytes, with its key.
    whole: &'a [u8],
    /// Empty unless the field is a message, a string or a packed list.
    contents: &'a [u8],
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>> {
    let start = *rest;
    let (number, wire_type) = decode_key(rest)?;
    ensure!(
        !(SAMPLE..=STRING).contains(&number) || wire_type == WireType::LengthDelimited,
        "its field {number} has the wrong type"
    );
    let length = match wire_type {
        WireType::Varint => decode_varint(rest).map(|_| 0)?,
        WireType::LengthDelimited => decode_varint(rest)? as usize,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup | WireType::EndGroup => bail!("its field {number} is a group"),
    };
    Ok(Field {
        number,
        contents: rest.split_off(..length).context("it is cut short")?,
        whole: &start[..start.len() - rest.len()],
    })
}

impl IndexedPprof {
    /// The format has no magic number, so only reading all of it tells. The error is [`TooLarge`] if
    /// it is a pprof, but past a limit.
    pub fn parse(bytes: Bytes, budget: &mut Budget) -> Result<Self> {
        let (string_count, entry_count) = count_entries(&bytes)?;
        budget.spend(size_of::<Offset>() * string_count + INDEX_ENTRY_COST * entry_count);
        budget.check()?;

        let mut head = Pprof::default();
        let mut is_column_used = [false; MOST_COLUMNS];
        let mut strings = Vec::with_capacity(string_count);
        let mut entries = FxHashMap::default();
        entries.reserve(entry_count);
        let mut sample = PprofSample::default();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let offset = (bytes.len() - rest.len()) as Offset;
            let field = next_field(&mut rest)?;
            let mut add_entry = |id| entries.insert((field.number, id), offset);
            match field.number {
                STRING => strings.push(offset),
                MAPPING => _ = add_entry(Mapping::decode(field.contents)?.id),
                LOCATION => _ = add_entry(Location::decode(field.contents)?.id),
                FUNCTION => _ = add_entry(Function::decode(field.contents)?.id),
                SAMPLE => {
                    sample.clear();
                    sample.merge(field.contents)?;
                    for (is_used, &value) in is_column_used.iter_mut().zip(&sample.value) {
                        *is_used |= value > 0;
                    }
                }
                _ => {
                    head.merge(field.whole)?;
                    head.sample_type.truncate(MOST_COLUMNS);
                    head.comment.truncate(MOST_COMMENTS);
                }
            }
        }
        ensure!(!head.sample_type.is_empty(), "it lacks its types");
        Ok(Self {
            bytes,
            head,
            is_column_used,
            strings,
            entries,
        })
    }

    pub fn samples(&self) -> impl Iterator<Item = PprofSample> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || next_field(&mut rest).ok())
            .filter(|field| field.number == SAMPLE)
            .filter_map(|field| PprofSample::decode(field.contents).ok())
    }

    pub fn mapping(&self, id: u64, budget: &mut Budget) -> Option<Mapping> {
        self.entry(MAPPING, id, budget)
    }

    pub fn location(&self, id: u64, budget: &mut Budget) -> Option<Location> {
        self.entry(LOCATION, id, budget)
    }

    pub fn function(&self, id: u64, budget: &mut Budget) -> Option<Function> {
        self.entry(FUNCTION, id, budget)
    }

    fn entry<T: Message + Default>(&self, field: u32, id: u64, budget: &mut Budget) -> Option<T> {
        let contents = self.contents_at(*self.entries.get(&(field, id))?);
        budget.spend(contents.len());
        T::decode(contents).ok()
    }

    fn contents_at(&self, offset: Offset) -> &[u8] {
        let field = next_field(&mut &self.bytes[offset as usize..]);
        field.map_or(&[], |field| field.contents)
    }

    /// Empty if there is no such string.
    pub fn string_bytes(&self, position: u64) -> &[u8] {
        let offset = self.strings.get(position as usize);
        let bytes = offset.map_or(&[][..], |&offset| self.contents_at(offset));
        &bytes[..bytes.len().min(LONGEST_STRING)]
    }

    /// Not every writer keeps to UTF-8.
    pub fn string(&self, position: u64) -> Cow<'_, str> {
        String::from_utf8_lossy(self.string_bytes(position))
    }
}

/// How many strings there are, and how many entries with ids. Counting takes no memory, so the
/// budget can be checked before any is taken.
fn count_entries(bytes: &[u8]) -> Result<(usize, usize)> {
    let (mut strings, mut entries, mut largest) = (0, 0, 0);
    let mut rest = bytes;
    while !rest.is_empty() {
        let field = next_field(&mut rest)?;
        if field.number == STRING {
            ensure!(
                strings > 0 || field.contents.is_empty(),
                "its first string is not empty"
            );
            strings += 1;
        } else {
            entries += usize::from((MAPPING..=FUNCTION).contains(&field.number));
            largest = largest.max(field.contents.len());
        }
    }
    ensure!(strings > 0, "it lacks its strings");
    check_size(bytes.len())?;
    if largest > LARGEST_ENTRY {
        bail!(TooLarge(format!(
            "one of its samples or locations has more than {} MB. Make it anew, with shallower stacks",
            LARGEST_ENTRY >> 20
        )));
    }
    Ok((strings, entries))
}

pub fn check_size(size: usize) -> Result<(), TooLarge> {
    if size < LARGEST_PPROF {
        return Ok(());
    }
    Err(TooLarge(format!(
        "it is a pprof of {} MB or more. Make one of a shorter time, or of fewer processes",
        LARGEST_PPROF >> 20
    )))
}
