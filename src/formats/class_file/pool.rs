//! A class's constant pool, to whose end we can add.

use rustc_hash::FxHashMap;

use super::{byte, opcode, put};
use crate::base::bytes::Cursor;

const UTF8: u8 = 1;
const CLASS: u8 = 7;
const METHOD: u8 = 10;
const INTERFACE_METHOD: u8 = 11;
const NAME_AND_TYPE: u8 = 12;

#[derive(Default)]
pub struct Pool<'a> {
    /// The class's own entries, each with its tag. They count from 1, and a `long` or `double` is followed by an empty one.
    entries: Vec<&'a [u8]>,
    added: Vec<u8>,
    positions_of_added: FxHashMap<Vec<u8>, usize>,
}

impl<'a> Pool<'a> {
    pub(super) fn parse(cursor: &mut Cursor<'a>) -> Option<Self> {
        let count = cursor.u16()?.checked_sub(1)?;
        let mut entries = Vec::new();
        while entries.len() < count.into() {
            let mut ahead = *cursor;
            let (size, is_wide) = match byte(&mut ahead)? {
                UTF8 => (2 + u64::from(ahead.u16()?), false),
                CLASS | 8 | 16 | 19 | 20 => (2, false),
                15 => (3, false),
                3 | 4 | 9..=12 | 17 | 18 => (4, false),
                5 | 6 => (8, true),
                _ => return None,
            };
            entries.push(cursor.take(1 + size)?);
            entries.extend(is_wide.then_some(&[][..]));
        }
        Some(Self {
            entries,
            ..Self::default()
        })
    }

    fn entry(&self, index: u16, tag: u8) -> Option<&'a [u8]> {
        self.entries
            .get(usize::from(index).checked_sub(1)?)?
            .strip_prefix(&[tag])
    }

    pub(super) fn text(&self, index: u16) -> Option<&'a [u8]> {
        self.entry(index, UTF8)?.get(2..)
    }

    pub(super) fn class_name(&self, index: u16) -> Option<&'a [u8]> {
        self.text(u16::from_be_bytes(
            *self.entry(index, CLASS)?.first_chunk()?,
        ))
    }

    /// If the pool is full, the index is wrong, and [`Self::write`] fails.
    fn add(&mut self, tag: u8, numbers: &[u16], text: &[u8]) -> u16 {
        let mut entry = vec![tag];
        put(&mut entry, numbers);
        entry.extend(text);
        let next = 1 + self.entries.len() + self.positions_of_added.len();
        *self
            .positions_of_added
            .entry(entry)
            .or_insert_with_key(|entry| {
                self.added.extend(entry);
                next
            }) as u16
    }

    pub(super) fn add_text(&mut self, text: &[u8]) -> u16 {
        self.add(UTF8, &[text.len() as u16], text)
    }

    pub(super) fn add_class(&mut self, name: &[u8]) -> u16 {
        let name = self.add_text(name);
        self.add(CLASS, &[name], &[])
    }

    /// An instruction that calls a method. One of an interface must be static, or have no parameters.
    pub fn call(
        &mut self,
        instruction: u8,
        is_of_interface: bool,
        class: &[u8],
        name: &[u8],
        descriptor: &[u8],
    ) -> Vec<u8> {
        let parts = [self.add_text(name), self.add_text(descriptor)];
        let parts = [self.add_class(class), self.add(NAME_AND_TYPE, &parts, &[])];
        let mut code = vec![instruction];
        put(
            &mut code,
            &[self.add(
                if is_of_interface {
                    INTERFACE_METHOD
                } else {
                    METHOD
                },
                &parts,
                &[],
            )],
        );
        if instruction == opcode::INVOKEINTERFACE {
            let [argument_slots, reserved] = [1, 0];
            code.extend([argument_slots, reserved]);
        }
        code
    }

    /// `None` if it has too many entries.
    pub(super) fn write(&self, out: &mut Vec<u8>) -> Option<()> {
        put(
            out,
            &[(1 + self.entries.len() + self.positions_of_added.len())
                .try_into()
                .ok()?],
        );
        out.extend(self.entries.concat());
        out.extend(&self.added);
        Some(())
    }
}
