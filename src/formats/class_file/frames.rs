//! A method's `StackMapTable`, which tells the verifier the types at each target of a jump.

use super::{Method, Pool, byte, put};
use crate::base::bytes::Cursor;

const ONE_ITEM: u8 = 247;
/// The kinds before this remove local variables, and those after it add some.
const SAME: u8 = 251;
const FULL: u8 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// One that its tag tells in full.
    Simple(u8),
    /// By its class's index in the pool.
    Object(u16),
    /// By the offset of its `new`.
    Uninitialised(u16),
}

impl Type {
    pub const UNUSABLE: Self = Self::Simple(0);
    pub const INT: Self = Self::Simple(1);
    pub const FLOAT: Self = Self::Simple(2);
    pub const DOUBLE: Self = Self::Simple(3);
    pub const LONG: Self = Self::Simple(4);

    pub fn slots(self) -> usize {
        1 + usize::from(matches!(self, Self::DOUBLE | Self::LONG))
    }

    fn parse_all(cursor: &mut Cursor, count: u16) -> Option<Vec<Self>> {
        let parse = |_| match byte(cursor)? {
            tag @ 0..=6 => Some(Self::Simple(tag)),
            7 => cursor.u16().map(Self::Object),
            8 => cursor.u16().map(Self::Uninitialised),
            _ => None,
        };
        (0..count).map(parse).collect()
    }
}

/// A type as a descriptor has it. An object has its class's name.
#[derive(Clone, Copy)]
pub enum Declared<'a> {
    Primitive(Type),
    Object(&'a [u8]),
}

impl<'a> Declared<'a> {
    /// Takes the first type of `rest`. `None` for `void`.
    pub fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let element = rest.iter().position(|&letter| letter != b'[')?;
        let end = if rest[element] == b'L' {
            rest.iter().position(|&letter| letter == b';')?
        } else {
            element
        };
        Some(match rest.split_off(..=end)? {
            [b'L', class @ .., b';'] => Self::Object(class),
            array @ [b'[', ..] => Self::Object(array),
            b"B" | b"C" | b"I" | b"S" | b"Z" => Self::Primitive(Type::INT),
            b"F" => Self::Primitive(Type::FLOAT),
            b"D" => Self::Primitive(Type::DOUBLE),
            b"J" => Self::Primitive(Type::LONG),
            _ => return None,
        })
    }

    /// A method's local variables at its entry, and its result.
    pub fn of_method(
        method: &Method<'a>,
        own_class: &'a [u8],
    ) -> Option<(Vec<Self>, Option<Self>)> {
        let mut arguments =
            Vec::from_iter((!method.is_static()).then_some(Self::Object(own_class)));
        let mut rest = method.descriptor.strip_prefix(b"(")?;
        while *rest.first()? != b')' {
            arguments.push(Self::take(&mut rest)?);
        }
        Some((arguments, Self::take(&mut &rest[1..])))
    }

    pub fn in_pool(self, pool: &mut Pool) -> Type {
        match self {
            Self::Primitive(primitive) => primitive,
            Self::Object(class) => Type::Object(pool.add_class(class)),
        }
    }

    fn is(self, other: Type, pool: &Pool) -> bool {
        match (self, other) {
            (Self::Primitive(primitive), _) => primitive == other,
            (Self::Object(name), Type::Object(class)) => pool.class_name(class) == Some(name),
            (Self::Object(_), _) => false,
        }
    }
}

pub struct Frame {
    pub offset: usize,
    /// One of the kinds that have the offset in a field of its own.
    kind: u8,
    locals: Vec<Type>,
    stack: Vec<Type>,
}

impl Frame {
    pub fn full(offset: usize, locals: Vec<Type>, stack: Vec<Type>) -> Self {
        Self {
            offset,
            kind: FULL,
            locals,
            stack,
        }
    }

    pub fn parse_table(table: &[u8]) -> Option<Vec<Self>> {
        let cursor = &mut Cursor::with_order(table, true);
        let mut frames: Vec<Self> = Vec::new();
        for _ in 0..cursor.u16()? {
            let (kind, step) = match byte(cursor)? {
                step @ 0..64 => (SAME, step.into()),
                step @ 64..128 => (ONE_ITEM, (step - 64).into()),
                kind @ ONE_ITEM.. => (kind, cursor.u16()?),
                _ => return None,
            };
            let count = if kind == FULL {
                cursor.u16()?
            } else {
                kind.saturating_sub(SAME).into()
            };
            let locals = Type::parse_all(cursor, count)?;
            let count = if kind == FULL {
                cursor.u16()?
            } else {
                (kind == ONE_ITEM).into()
            };
            let offset = frames.last().map_or(0, |last| last.offset + 1) + usize::from(step);
            frames.push(Self {
                offset,
                kind,
                locals,
                stack: Type::parse_all(cursor, count)?,
            });
        }
        Some(frames)
    }

    /// Whether each frame starts with these local variables.
    pub fn all_keep(frames: &[Self], arguments: &[Declared], pool: &Pool) -> bool {
        let mut count = arguments.len();
        frames.iter().all(|frame| {
            count = match frame.kind {
                FULL => frame.locals.len(),
                ONE_ITEM => count,
                kind => (count + usize::from(kind)).saturating_sub(SAME.into()),
            };
            let mut pairs = arguments.iter().zip(&frame.locals);
            count >= arguments.len()
                && (frame.kind != FULL || pairs.all(|(argument, &local)| argument.is(local, pool)))
        })
    }

    pub fn relocate(&mut self, moved: impl Fn(usize) -> Option<u16>) -> Option<()> {
        self.offset = moved(self.offset)?.into();
        for item in self.locals.iter_mut().chain(&mut self.stack) {
            if let Type::Uninitialised(offset) = item {
                *offset = moved((*offset).into())?;
            }
        }
        Some(())
    }

    pub fn write_table(frames: &[Self]) -> Option<Vec<u8>> {
        let mut table = Vec::new();
        put(&mut table, &[frames.len().try_into().ok()?]);
        let mut next = 0;
        for frame in frames {
            table.push(frame.kind);
            put(
                &mut table,
                &[frame.offset.checked_sub(next)?.try_into().ok()?],
            );
            next = frame.offset + 1;
            for types in [&frame.locals, &frame.stack] {
                if frame.kind == FULL {
                    put(&mut table, &[types.len() as u16]);
                }
                for &item in types {
                    let (tag, number) = match item {
                        Type::Simple(tag) => (tag, None),
                        Type::Object(class) => (7, Some(class)),
                        Type::Uninitialised(offset) => (8, Some(offset)),
                    };
                    table.push(tag);
                    put(&mut table, number.as_slice());
                }
            }
        }
        Some(table)
    }
}
