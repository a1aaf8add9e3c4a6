//! Unwind tables on AArch64.
//!
//! framehop refuses the tables of code that signs its return addresses, which is most code of
//! newer distributions. It also takes x29 for a frame pointer always, where compiled Java code keeps
//! any value in it. So we follow the few rules that compilers use here ourselves.

use gimli::{AArch64, CfaRule, RegisterRule, UnwindContext};
use rustc_hash::FxHashMap;

use super::{TableOwner, TablePlace};
use crate::analysis::unwind::rules::FRAME_RECORD_SIZE;
use crate::analysis::unwind::snapshot::{MachineFrame, Snapshot, UNKNOWN_REGISTER};
use crate::base::Address;
use crate::model::Cut;

/// How to find the caller at one place. Offsets count from the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CallerRule {
    /// The thread begins here.
    None,
    Some {
        /// The caller's stack pointer lies `size` above our frame pointer, or else above our stack
        /// pointer.
        goes_by_fp: bool,
        size: i64,
        /// Where the frame pointer and the link register are saved. `None` if still in the
        /// register.
        saved_fp: Option<i64>,
        saved_link: Option<i64>,
    },
}

/// For code without tables, whose frame we take to be just its record.
const BY_FRAME_RECORD: CallerRule = CallerRule::Some {
    goes_by_fp: true,
    size: FRAME_RECORD_SIZE as i64,
    saved_fp: Some(-16),
    saved_link: Some(-8),
};

#[derive(Default)]
pub struct TableRules {
    /// The rule for each place that has made a call. Leaves are too many to be worth remembering.
    known: FxHashMap<(TableOwner, u64), Option<CallerRule>>,
    context: Box<UnwindContext<usize>>,
}

impl TableRules {
    pub fn caller_of(
        &mut self,
        snapshot: &Snapshot,
        frame: MachineFrame,
        place: Option<TablePlace>,
    ) -> Result<Option<MachineFrame>, Cut> {
        let rule = match place {
            Some(place) if frame.is_interrupted => rule_at(place, &mut self.context),
            Some(place) => *self
                .known
                .entry((place.owner, place.offset))
                .or_insert_with(|| rule_at(place, &mut self.context)),
            None if frame.fp == Address::NULL => Some(CallerRule::None),
            None => Some(BY_FRAME_RECORD),
        };
        follow(rule.ok_or(Cut::Broken)?, snapshot, frame)
    }

    /// Whether the code has not saved its return address yet, or never does.
    pub fn keeps_link(&mut self, place: TablePlace) -> bool {
        let rule = rule_at(place, &mut self.context);
        matches!(
            rule,
            Some(CallerRule::Some {
                saved_link: None,
                ..
            })
        )
    }
}

/// `None` for a rule that we do not follow, such as an expression.
fn rule_at(place: TablePlace, context: &mut UnwindContext<usize>) -> Option<CallerRule> {
    let TablePlace { tables, offset, .. } = place;
    let Some(entry) = tables.entry(offset) else {
        return Some(BY_FRAME_RECORD);
    };
    let row = tables.row(&entry, offset, context)?;
    let link = row.register(entry.cie().return_address_register());
    if link == Some(RegisterRule::Undefined) {
        return Some(CallerRule::None);
    }
    let saved_at = |rule: Option<RegisterRule<usize>>| match rule {
        None | Some(RegisterRule::SameValue) => Some(None),
        Some(RegisterRule::Offset(offset)) => Some(Some(offset)),
        Some(_) => None,
    };
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
        return None;
    };
    [AArch64::SP, AArch64::X29]
        .contains(&register)
        .then_some(CallerRule::Some {
            goes_by_fp: register == AArch64::X29,
            size: offset,
            saved_fp: saved_at(row.register(AArch64::X29))?,
            saved_link: saved_at(link)?,
        })
}

fn follow(
    rule: CallerRule,
    snapshot: &Snapshot,
    frame: MachineFrame,
) -> Result<Option<MachineFrame>, Cut> {
    let CallerRule::Some {
        goes_by_fp,
        size,
        saved_fp,
        saved_link,
    } = rule
    else {
        return Ok(None);
    };
    if goes_by_fp && (frame.fp == UNKNOWN_REGISTER || frame.fp < frame.sp) {
        return Err(Cut::Broken);
    }
    let base = if goes_by_fp { frame.fp } else { frame.sp };
    let sp = Address(base.0.wrapping_add_signed(size));
    let read = |offset: i64| snapshot.read(Address(sp.0.wrapping_add_signed(offset)));
    let link = match saved_link {
        Some(offset) => read(offset)?,
        None => snapshot.link_of(frame).ok_or(Cut::Broken)?,
    };
    // The loader and older C libraries start a thread with no return address.
    if link == Address::NULL {
        return Ok(None);
    }
    let fp = saved_fp.map_or(Ok(frame.fp), read)?;
    Ok(Some(MachineFrame::caller(
        snapshot.without_signature(link),
        sp,
        fp,
    )))
}

#[cfg(test)]
mod tests {
    use gimli::write::{
        Address as Start, CallFrameInstruction, CommonInformationEntry, EhFrame, EndianVec,
        FrameDescriptionEntry, FrameTable,
    };

    use super::*;
    use crate::analysis::unwind::native::tables::{SectionBytes, TableFormat, Tables};

    /// As GCC describes `paciasp; stp x29, x30, [sp, #-48]!` under `-mbranch-protection`.
    fn tables_of_signing_function() -> Tables {
        let encoding = gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 1,
        };
        let mut common = CommonInformationEntry::new(encoding, 4, -8, AArch64::X30);
        common.add_instruction(CallFrameInstruction::Cfa(AArch64::SP, 0));
        let mut entry = FrameDescriptionEntry::new(Start::Constant(0), 64);
        entry.add_instruction(4, CallFrameInstruction::NegateRaState);
        entry.add_instruction(8, CallFrameInstruction::CfaOffset(48));
        entry.add_instruction(8, CallFrameInstruction::Offset(AArch64::X29, -48));
        entry.add_instruction(8, CallFrameInstruction::Offset(AArch64::X30, -40));
        let mut table = FrameTable::default();
        let common = table.add_cie(common);
        table.add_fde(common, entry);
        let mut section = EhFrame(EndianVec::new(gimli::LittleEndian));
        table.write_eh_frame(&mut section).unwrap();
        Tables {
            base: 0,
            text: 0..64,
            format: TableFormat::EhFrame {
                entries: SectionBytes {
                    addresses: 64..1000,
                    bytes: section.0.into_vec().into(),
                },
                header: None,
            },
        }
    }

    #[test]
    fn a_function_that_signs_its_return_address_has_its_true_frame() {
        let tables = &tables_of_signing_function();
        let owner = TableOwner::Code(crate::analysis::codemap::CodeId::default());
        let rule = |offset| {
            rule_at(
                TablePlace {
                    owner,
                    tables,
                    offset,
                },
                &mut UnwindContext::new(),
            )
        };
        let frame = |size, saved_fp, saved_link| CallerRule::Some {
            goes_by_fp: false,
            size,
            saved_fp,
            saved_link,
        };
        assert_eq!(rule(4), Some(frame(0, None, None)));
        assert_eq!(rule(20), Some(frame(48, Some(-48), Some(-40))));
    }
}
