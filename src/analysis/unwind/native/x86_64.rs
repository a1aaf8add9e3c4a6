//! Unwind tables on x86-64, where framehop does the work.

use bytes::Bytes;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use rustc_hash::FxHashMap;

use super::tables::{TableFormat, Tables};
use super::{LARGEST_OFFSET, TableOwner, TablePlace};
use crate::analysis::unwind::snapshot::{MachineFrame, Snapshot};
use crate::base::Address;
use crate::model::Cut;

/// No region starts this low, so framehop finds no table for it.
const OUTSIDE_ALL_REGIONS: u64 = 1;

/// One of framehop's caches holds about 500 rules, and the JVM's compilers alone call from some
/// thousands of places. So each place has one of this many, by its address.
const CACHES: usize = 32;

#[derive(Default)]
pub struct Framehop {
    unwinder: UnwinderX86_64<Bytes>,
    caches: [CacheX86_64; CACHES],
    /// framehop knows one address space. Each file or piece of code gets a region there, which
    /// starts at this address. In that, an offset stands for the same place in every process.
    regions: FxHashMap<TableOwner, u64>,
}

impl Framehop {
    pub fn caller_of(
        &mut self,
        snapshot: &Snapshot,
        frame: MachineFrame,
        place: Option<TablePlace>,
    ) -> Result<Option<MachineFrame>, Cut> {
        let position = place.map_or(OUTSIDE_ALL_REGIONS, |place| {
            self.region_of(place.owner, place.tables) + place.offset
        });
        let address = match FrameAddress::from_return_address(position + 1) {
            Some(return_address) if !frame.is_interrupted => return_address,
            _ => FrameAddress::InstructionPointer(position),
        };
        // framehop's error does not say why a read failed, so we note that ourselves.
        let mut failure = Cut::Broken;
        let mut read = |address| match snapshot.read(Address(address)) {
            Ok(word) => Ok(word.0),
            Err(cut) => {
                failure = cut;
                Err(())
            }
        };
        let mut registers = UnwindRegsX86_64::new(frame.pc.0, frame.sp.0, frame.fp.0);
        let cache = &mut self.caches[position as usize % CACHES];
        let found = self
            .unwinder
            .unwind_frame(address, &mut registers, cache, &mut read);
        let (sp, fp) = (Address(registers.sp()), Address(registers.bp()));
        match found {
            Ok(pc) => Ok(pc.map(|pc| MachineFrame::caller(Address(pc), sp, fp))),
            Err(_) => Err(failure),
        }
    }

    fn region_of(&mut self, owner: TableOwner, tables: &Tables) -> u64 {
        // Regions lie apart, so that a return address just past one is not in the next.
        let start = 2 * LARGEST_OFFSET * (self.regions.len() as u64 + 1);
        *self.regions.entry(owner).or_insert_with(|| {
            let mut sections = ExplicitModuleSectionInfo {
                base_svma: tables.base,
                text_svma: Some(tables.text.clone()),
                ..ExplicitModuleSectionInfo::default()
            };
            match &tables.format {
                TableFormat::EhFrame { entries, header } => {
                    sections.eh_frame_svma = Some(entries.addresses.clone());
                    sections.eh_frame = Some(entries.bytes.clone());
                    sections.eh_frame_hdr_svma =
                        header.as_ref().map(|header| header.addresses.clone());
                    sections.eh_frame_hdr = header.as_ref().map(|header| header.bytes.clone());
                }
                TableFormat::DebugFrame { entries, .. } => {
                    sections.debug_frame = Some(entries.clone());
                }
            }
            let region = start..start + LARGEST_OFFSET;
            self.unwinder
                .add_module(Module::new(String::new(), region, start, sections));
            start
        })
    }
}
