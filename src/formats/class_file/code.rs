//! Inserting instructions into a method's `Code` attribute, and moving all that refers to the others.

use super::frames::{Declared, Frame, Type};
use super::{MALFORMED, Method, Pool, Refusal, attribute, numbers, put, put_sized};
use crate::base::bytes::Cursor;

pub mod opcode {
    pub const NOP: u8 = 0;
    pub const SIPUSH: u8 = 17;
    pub const ALOAD: u8 = 25;
    pub const LLOAD_0: u8 = 30;
    pub const ALOAD_0: u8 = 42;
    pub const ALOAD_2: u8 = 44;
    pub const ISTORE: u8 = 54;
    pub const ASTORE: u8 = 58;
    pub const ISTORE_0: u8 = 59;
    pub const ASTORE_3: u8 = 78;
    pub const POP: u8 = 87;
    pub const POP2: u8 = 88;
    pub const IINC: u8 = 132;
    pub const TABLESWITCH: u8 = 170;
    pub const LOOKUPSWITCH: u8 = 171;
    pub const IRETURN: u8 = 172;
    pub const ARETURN: u8 = 176;
    pub const RETURN: u8 = 177;
    pub const INVOKEVIRTUAL: u8 = 182;
    pub const INVOKESTATIC: u8 = 184;
    pub const INVOKEINTERFACE: u8 = 185;
    pub const ATHROW: u8 = 191;
    pub const WIDE: u8 = 196;
}
use opcode::{
    ALOAD, ARETURN, ASTORE, ASTORE_3, ATHROW, IINC, IRETURN, ISTORE, ISTORE_0, LOOKUPSWITCH, NOP,
    POP, RETURN, TABLESWITCH, WIDE,
};

/// HotSpot compiles no method that is larger.
const LARGEST_COMPILED: usize = 8000;
const TOO_LARGE: Refusal = "it would become too large";
/// An exception table has this in place of a class to catch everything.
const ANY_EXCEPTION: u16 = 0;

/// The inserted code has no jumps.
pub struct Insertion {
    pub placement: Placement,
    /// Runs before each return.
    pub at_exit: Vec<u8>,
    /// How many slots of the operand stack it needs.
    pub stack: u16,
}

pub enum Placement {
    Plain,
    /// This code runs at the entry, and the other also before an exception leaves the method.
    Around(Vec<u8>),
    /// What the code throws is dropped. The method must return an object, or nothing.
    Guarded,
}

struct Code<'a> {
    max_stack: u16,
    max_locals: u16,
    /// Each with its offset.
    instructions: Vec<(usize, &'a [u8])>,
    size: usize,
    /// Each has its start, its end, its handler and what it catches.
    catches: Vec<[u16; 4]>,
    frames: Vec<Frame>,
    attributes: Vec<(u16, &'a [u8])>,
}

/// What goes before the first instruction, before each return, and after the last instruction.
struct Additions {
    entry: Vec<u8>,
    exit: Vec<u8>,
    handler: Vec<u8>,
    handler_locals: Vec<Type>,
}

pub fn rewritten(
    old: &[u8],
    method: &Method,
    own_class: u16,
    pool: &mut Pool,
    insertion: &Insertion,
) -> Result<Vec<u8>, Refusal> {
    let mut code = Code::parse(old, pool).ok_or(MALFORMED)?;
    let additions = code
        .additions(method, own_class, pool, insertion)
        .ok_or(MALFORMED)?;

    // Where control goes in place of each old offset. That of a return is the code before it.
    let mut offsets = vec![None; code.size + 1];
    let mut end = additions.entry.len();
    for &(offset, instruction) in &code.instructions {
        offsets[offset] = Some(end);
        end += instruction.len()
            + if is_return(instruction) {
                additions.exit.len()
            } else {
                0
            };
    }
    offsets[code.size] = Some(end);
    let size = end + additions.handler.len();
    if size > u16::MAX.into() || (code.size <= LARGEST_COMPILED && size > LARGEST_COMPILED) {
        return Err(TOO_LARGE);
    }
    let moved = |offset: usize| Some((*offsets.get(offset)?)? as u16);
    let bytes = code.instructions_with(&additions, moved).ok_or(TOO_LARGE)?;
    code.write(&bytes, additions, insertion, pool, moved)
        .ok_or(MALFORMED)
}

impl<'a> Code<'a> {
    fn parse(contents: &'a [u8], pool: &Pool) -> Option<Self> {
        let cursor = &mut Cursor::with_order(contents, true);
        let [max_stack, max_locals] = numbers(cursor)?;
        let size = cursor.u32()?;
        let mut rest = cursor.take(size.into())?;
        let size = rest.len();
        let mut instructions = Vec::new();
        while !rest.is_empty() {
            let offset = size - rest.len();
            instructions.push((
                offset,
                rest.split_off(..size_of_instruction(offset, rest)?)?,
            ));
        }
        let catches = (0..cursor.u16()?)
            .map(|_| numbers(cursor))
            .collect::<Option<_>>()?;
        let attributes: Vec<_> = (0..cursor.u16()?)
            .map(|_| attribute(cursor))
            .collect::<Option<_>>()?;
        let table = attributes
            .iter()
            .find(|&&(name, _)| pool.text(name) == Some(b"StackMapTable"));
        let frames = table.map_or(Some(Vec::new()), |(_, table)| Frame::parse_table(table))?;
        Some(Self {
            max_stack,
            max_locals,
            instructions,
            size,
            catches,
            frames,
            attributes,
        })
    }

    fn additions(
        &mut self,
        method: &Method,
        own_class: u16,
        pool: &mut Pool,
        insertion: &Insertion,
    ) -> Option<Additions> {
        let (arguments, result) = Declared::of_method(method, pool.class_name(own_class)?)?;
        // A handler needs none of the arguments, but Byte Buddy refuses a method with a frame that lacks them.
        let mut handler_locals =
            Vec::from_iter(arguments.iter().map(|argument| argument.in_pool(pool)));
        if !Frame::all_keep(&self.frames, &arguments, pool)
            || self.may_change_type_of(&handler_locals)
        {
            handler_locals.clear();
        }
        let at_exit = &insertion.at_exit[..];
        let (entry, exit, handler) = match (&insertion.placement, result) {
            (Placement::Plain, _) => (Vec::new(), at_exit.to_vec(), Vec::new()),
            (Placement::Around(entry), _) => (
                entry.clone(),
                at_exit.to_vec(),
                [at_exit, &[ATHROW]].concat(),
            ),
            (Placement::Guarded, None) => (Vec::new(), at_exit.to_vec(), vec![POP, RETURN]),
            (Placement::Guarded, Some(result @ Declared::Object(_))) => {
                let slot = u8::try_from(self.max_locals).ok()?;
                self.max_locals += 1;
                let used: usize = handler_locals.iter().map(|local| local.slots()).sum();
                handler_locals.extend(std::iter::repeat_n(
                    Type::UNUSABLE,
                    usize::from(slot).checked_sub(used)?,
                ));
                handler_locals.push(result.in_pool(pool));
                (
                    Vec::new(),
                    [&[ASTORE, slot], at_exit, &[ALOAD, slot]].concat(),
                    vec![POP, ALOAD, slot, ARETURN],
                )
            }
            (Placement::Guarded, Some(Declared::Primitive(_))) => return None,
        };
        // A switch is padded to a multiple of four bytes, and so keeps its padding.
        let padded = |mut code: Vec<u8>| {
            code.resize(code.len().next_multiple_of(4), NOP);
            code
        };
        Some(Additions {
            entry: padded(entry),
            exit: padded(exit),
            handler,
            handler_locals,
        })
    }

    /// Whether any instruction stores in one of these local variables what may have another type.
    fn may_change_type_of(&self, locals: &[Type]) -> bool {
        const STORED: [Type; 5] = [
            Type::INT,
            Type::LONG,
            Type::FLOAT,
            Type::DOUBLE,
            Type::UNUSABLE,
        ];
        let slots = Vec::from_iter(
            locals
                .iter()
                .flat_map(|&local| [Some(local), None].into_iter().take(local.slots())),
        );
        self.instructions.iter().any(|(_, instruction)| {
            let (kind, slot) = match **instruction {
                [code @ ISTORE..=ASTORE, slot] => (code - ISTORE, slot.into()),
                [WIDE, code @ ISTORE..=ASTORE, high, low] => {
                    (code - ISTORE, u16::from_be_bytes([high, low]))
                }
                [code @ ISTORE_0..=ASTORE_3] => {
                    ((code - ISTORE_0) / 4, ((code - ISTORE_0) % 4).into())
                }
                _ => return false,
            };
            slots
                .get(usize::from(slot))
                .is_some_and(|&local| local != Some(STORED[usize::from(kind)]))
        })
    }

    /// `None` if a jump no longer reaches its target.
    fn instructions_with(
        &self,
        additions: &Additions,
        moved: impl Fn(usize) -> Option<u16>,
    ) -> Option<Vec<u8>> {
        let mut bytes = additions.entry.clone();
        for &(offset, instruction) in &self.instructions {
            if is_return(instruction) {
                bytes.extend(&additions.exit);
            }
            let start = bytes.len();
            bytes.extend(instruction);
            let jump = |old: i32| {
                Some(i32::from(moved(offset.checked_add_signed(old as isize)?)?) - start as i32)
            };
            if matches!(instruction[0], 153..=168 | 198 | 199) {
                let field = bytes[start + 1..].first_chunk_mut()?;
                *field = i16::try_from(jump(i16::from_be_bytes(*field).into())?)
                    .ok()?
                    .to_be_bytes();
            }
            for position in long_jumps(offset, instruction) {
                let field = bytes[start + position..].first_chunk_mut()?;
                *field = jump(i32::from_be_bytes(*field))?.to_be_bytes();
            }
        }
        bytes.extend(&additions.handler);
        Some(bytes)
    }

    fn catches_with(
        &self,
        additions: &Additions,
        insertion: &Insertion,
        moved: impl Fn(usize) -> Option<u16>,
    ) -> Option<Vec<[u16; 4]>> {
        let handler = moved(self.size)?;
        // The first entry that covers an instruction wins.
        let mut catches = Vec::new();
        if matches!(insertion.placement, Placement::Guarded) {
            let store_size = if additions.handler.ends_with(&[ARETURN]) {
                2
            } else {
                0
            };
            for &(offset, _) in self
                .instructions
                .iter()
                .filter(|(_, instruction)| is_return(instruction))
            {
                let start = moved(offset)? + store_size;
                catches.push([
                    start,
                    start + insertion.at_exit.len() as u16,
                    handler,
                    ANY_EXCEPTION,
                ]);
            }
        }
        for &[start, end, target, class] in &self.catches {
            catches.push([
                moved(start.into())?,
                moved(end.into())?,
                moved(target.into())?,
                class,
            ]);
        }
        if matches!(insertion.placement, Placement::Around(_)) {
            catches.push([moved(0)?, handler, handler, ANY_EXCEPTION]);
        }

        Some(catches)
    }

    fn write(
        mut self,
        bytes: &[u8],
        additions: Additions,
        insertion: &Insertion,
        pool: &mut Pool,
        moved: impl Fn(usize) -> Option<u16> + Copy,
    ) -> Option<Vec<u8>> {
        let handler = moved(self.size)?;
        let catches = self.catches_with(&additions, insertion, moved)?;
        for frame in &mut self.frames {
            frame.relocate(moved)?;
        }
        if !additions.handler.is_empty() {
            let thrown = Declared::Object(b"java/lang/Throwable").in_pool(pool);
            self.frames.push(Frame::full(
                handler.into(),
                additions.handler_locals,
                vec![thrown],
            ));
        }
        // The JVM passes over the table in a class that is too old for one.
        let mut attributes = vec![(
            pool.add_text(b"StackMapTable"),
            Frame::write_table(&self.frames)?,
        )];
        for &(name, table) in &self.attributes {
            match pool.text(name)? {
                b"LineNumberTable" => attributes.push((name, relocated::<2>(table, moved)?)),
                b"LocalVariableTable" | b"LocalVariableTypeTable" => {
                    attributes.push((name, relocated::<5>(table, moved)?));
                }
                // The JVM reads no other, and their offsets would be wrong.
                _ => {}
            }
        }

        let mut out = Vec::new();
        put(
            &mut out,
            &[
                self.max_stack.max(1).checked_add(insertion.stack)?,
                self.max_locals,
            ],
        );
        put_sized(&mut out, bytes);
        put(&mut out, &[catches.len().try_into().ok()?]);
        put(&mut out, catches.as_flattened());
        put(&mut out, &[attributes.len() as u16]);
        for (name, contents) in attributes {
            put(&mut out, &[name]);
            put_sized(&mut out, &contents);
        }
        Some(out)
    }
}

/// Each row has `N` numbers, and starts with an offset. In a row of a local variable, a length follows.
fn relocated<const N: usize>(
    table: &[u8],
    moved: impl Fn(usize) -> Option<u16>,
) -> Option<Vec<u8>> {
    // What holds at the entry holds in the code that we add there too.
    let moved = |offset| if offset == 0 { Some(0) } else { moved(offset) };
    let cursor = &mut Cursor::with_order(table, true);
    let count = cursor.u16()?;
    let mut out = count.to_be_bytes().to_vec();
    for _ in 0..count {
        let mut row: [u16; N] = numbers(cursor)?;
        let start = usize::from(row[0]);
        row[0] = moved(start)?;
        if N > 2 {
            row[1] = moved(start + usize::from(row[1]))? - row[0];
        }
        put(&mut out, &row);
    }
    Some(out)
}

fn is_return(instruction: &[u8]) -> bool {
    (IRETURN..=RETURN).contains(&instruction[0])
}

/// Where the operands of a switch at this offset begin.
fn start_of_switch(offset: usize) -> usize {
    4 - offset % 4
}

/// The instruction is at the start of `rest`, and at `offset` in its method.
fn size_of_instruction(offset: usize, rest: &[u8]) -> Option<usize> {
    let start = start_of_switch(offset);
    let operand = |position: usize| {
        Some(i64::from(i32::from_be_bytes(
            *rest.get(start + 4 * position..)?.first_chunk()?,
        )))
    };
    Some(match rest[0] {
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 => 2,
        17 | 19 | 20 | IINC | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 3,
        197 => 4,
        185 | 186 | 200 | 201 => 5,
        WIDE if *rest.get(1)? == IINC => 6,
        WIDE => 4,
        TABLESWITCH => start + 4 * (4 + usize::try_from(operand(2)? - operand(1)?).ok()?),
        LOOKUPSWITCH => start + 8 * (1 + usize::try_from(operand(1)?).ok()?),
        202.. => return None,
        _ => 1,
    })
}

/// Where the instruction has jumps of four bytes.
fn long_jumps(offset: usize, instruction: &[u8]) -> Vec<usize> {
    let default = start_of_switch(offset);
    let step = match instruction[0] {
        200 | 201 => return vec![1],
        TABLESWITCH => 4,
        LOOKUPSWITCH => 8,
        _ => return Vec::new(),
    };
    (default + 12..instruction.len())
        .step_by(step)
        .chain([default])
        .collect()
}
