//! Machine code as text, for either processor on any host.

use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};
use yaxpeax_arm::armv8::a64;
use yaxpeax_x86::amd64;

use crate::base::machine::Machine;

const UNDECODABLE: &str = "(bad)";
const AARCH64_INSTRUCTION_SIZE: usize = 4;

/// Intel's manual has two names for some conditions. objdump and hsdis use the second.
const CONDITION_NAMES: [(&str, &str); 4] = [("z", "e"), ("nz", "ne"), ("nb", "ae"), ("na", "be")];

pub struct Instruction {
    pub offset: u32,
    pub size: u32,
    /// For a relative jump or call, this ends before the target.
    pub text: String,
    /// Counted from the start of the code, outside which it may lie.
    pub target: Option<i64>,
    /// A 64-bit constant that it loads. That is how HotSpot reaches a function that is far away.
    pub constant: Option<u64>,
    pub is_call: bool,
}

/// Bytes that are no instruction become one that says so, so every byte is in one.
pub fn disassemble(machine: Machine, code: &[u8]) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    let mut offset = 0;
    while offset < code.len() {
        let rest = &code[offset..];
        let (decoded, smallest) = match machine {
            Machine::X86_64 => (decode_x86_64(rest, offset as u32), 1),
            Machine::Aarch64 => (
                decode_aarch64(rest, offset as u32),
                AARCH64_INSTRUCTION_SIZE,
            ),
        };
        let instruction = decoded.unwrap_or_else(|| {
            Instruction::new(offset as u32, smallest as u32, UNDECODABLE.to_owned())
        });
        offset += instruction.size as usize;
        instructions.push(instruction);
    }
    instructions
}

impl Instruction {
    fn new(offset: u32, size: u32, text: String) -> Self {
        Self {
            offset,
            size,
            text,
            target: None,
            constant: None,
            is_call: false,
        }
    }

    /// Both decoders write a relative target as `$+0x12`.
    fn set_target(&mut self, target: i64) {
        if let Some(position) = self.text.find('$') {
            self.text.truncate(position);
            self.target = Some(target);
        }
    }
}

fn decode_x86_64(bytes: &[u8], offset: u32) -> Option<Instruction> {
    let decoded = amd64::InstDecoder::default().decode_slice(bytes).ok()?;
    let size = decoded.len().to_const() as u32;
    let mut instruction = Instruction::new(offset, size, with_usual_condition(decoded.to_string()));
    instruction.is_call = decoded.opcode() == amd64::Opcode::CALL;

    let end = i64::from(offset) + i64::from(size);
    let last_operand = decoded
        .operand_count()
        .checked_sub(1)
        .map(|position| decoded.operand(position));
    match last_operand {
        Some(amd64::Operand::ImmediateI8 { imm }) => instruction.set_target(end + i64::from(imm)),
        Some(amd64::Operand::ImmediateI32 { imm }) => instruction.set_target(end + i64::from(imm)),
        Some(amd64::Operand::ImmediateI64 { imm }) => {
            instruction.constant = Some(imm.cast_unsigned());
        }
        Some(amd64::Operand::ImmediateU64 { imm }) => instruction.constant = Some(imm),
        _ => {}
    }
    Some(instruction)
}

fn with_usual_condition(text: String) -> String {
    let (mnemonic, operands) = text.split_once(' ').unwrap_or_default();
    for stem in ["j", "set", "cmov"] {
        let renamed = CONDITION_NAMES
            .iter()
            .find(|(name, _)| mnemonic.strip_prefix(stem) == Some(name));
        if let Some((_, usual)) = renamed {
            return format!("{stem}{usual} {operands}");
        }
    }
    text
}

fn decode_aarch64(bytes: &[u8], offset: u32) -> Option<Instruction> {
    let decoded = a64::InstDecoder::default()
        .decode(&mut U8Reader::new(bytes))
        .ok()?;
    let mut instruction =
        Instruction::new(offset, AARCH64_INSTRUCTION_SIZE as u32, decoded.to_string());
    instruction.is_call = matches!(decoded.opcode, a64::Opcode::BL | a64::Opcode::BLR);
    // The distance of an `adrp` counts from its page, and leads to no instruction.
    if decoded.opcode != a64::Opcode::ADRP {
        for operand in decoded.operands {
            if let a64::Operand::PCOffset(distance) = operand {
                instruction.set_target(i64::from(offset) + distance);
            }
        }
    }
    Some(instruction)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(machine: Machine, code: &[u8]) -> Vec<String> {
        let describe = |found: Instruction| {
            format!(
                "{} {}{:?} {}",
                found.offset, found.text, found.target, found.is_call
            )
        };
        disassemble(machine, code)
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn targets_count_from_the_start_of_the_code() {
        let x86_64 = [0x6a, 0x05, 0x75, 0xfc, 0xe8, 0xf0, 0xff, 0xff, 0xff, 0x0f];
        assert_eq!(
            described(Machine::X86_64, &x86_64),
            [
                "0 push 0x5None false",
                "2 jne Some(0) false",
                "4 call Some(-7) true",
                "9 (bad)None false"
            ]
        );

        let aarch64 = [0xd503_201f_u32, 0x54ff_ffe1, 0x9400_0010, 0xb400_0040]
            .map(u32::to_le_bytes)
            .concat();
        assert_eq!(
            described(Machine::Aarch64, &aarch64),
            [
                "0 nopNone false",
                "4 b.ne Some(0) false",
                "8 bl Some(72) true",
                "12 cbz x0, Some(20) false"
            ]
        );
    }
}
