//! One piece of generated code, with all that its dump and meta file say of it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;

use super::scopes::ScopeTable;
use super::{DumpId, UnnamedReason};
use crate::base::text::code_name;
use crate::base::{Address, Time};
use crate::formats::meta::{CodeIndex, FrameLayout, MethodId, ScopeFrame, Scopes};
use crate::hotspot::stub_kind::StubKind;
use crate::jitdump::{Lines, Unwinding};
use crate::model::FrameKind;

/// No compiler inlines nearly this deep. The limit bounds what a damaged file can cost.
const DEEPEST_INLINING: usize = 256;

slotmap::new_key_type! {
    /// The id of retired code is never given to other code.
    pub struct CodeId;
}

pub type CodeStore = slotmap::SlotMap<CodeId, LoadedCode>;

/// Code at one place for a time. Code that has moved has one of these for each of its places.
#[derive(Clone, Debug)]
pub struct LoadedCode {
    pub dump: DumpId,
    pub index: CodeIndex,
    /// Where its load lies in the dump. Unlike the index, this is unique even in a faulty dump.
    pub record_offset: u64,
    /// Where it was loaded. Its lines refer to this address, even after a move.
    pub load_address: Address,
    pub range: Range<Address>,
    pub lifetime: Range<Time>,
    /// For a running JVM: the code is known to have been in its place up to this time.
    pub checked_until: Time,
    /// The code came to this address by a move record.
    pub is_moved: bool,
    pub(super) name: Bytes,
    pub bytes: Bytes,
    pub(super) lines: Option<PackedLines>,
    pub unwind_tables: Option<Box<UnwindTables>>,
    pub origin: Origin,
    pub frame: Option<FrameLayout>,
}

/// What made a piece of code.
#[derive(Clone, Debug)]
pub enum Origin {
    /// No meta file tells: the dump is another runtime's, or its meta file is missing or cut short.
    Undescribed,
    Stub(StubKind),
    Method(CompiledCode),
    /// Our trampoline for a native method.
    Trampoline {
        method: MethodId,
        erases_mark: bool,
    },
    /// The load only stands for code that the agent could not name.
    Placeholder(UnnamedReason),
}

/// A compiled Java method, or the JVM's wrapper around a native one.
#[derive(Clone, Debug)]
pub struct CompiledCode {
    pub method: MethodId,
    /// When the agent got the JVM's event for the code. The code's lifetime is dated back from
    /// there, perhaps a long way.
    pub reported: Time,
    pub tier: u8,
    pub osr: bool,
    pub is_wrapper: bool,
    /// The JVM's serial number for it, or 0 if the dump does not tell.
    pub compile_id: u32,
    /// The JVM has noted its lines and inlining only at its safepoints.
    pub is_coarse: bool,
    pub(super) packed_scopes: Bytes,
    /// Most code is never sampled, so its scopes are unpacked only when they are first needed.
    pub(super) scopes: OnceLock<Box<ScopeTable>>,
}

/// The line entries of a jitdump record, undecoded.
#[derive(Clone, Debug)]
pub(super) struct PackedLines {
    pub bytes: Bytes,
    pub declared: u64,
    pub big_endian: bool,
}

#[derive(Clone, Debug)]
pub struct UnwindTables {
    pub eh_frame: Bytes,
    pub eh_frame_hdr: Bytes,
    pub mapped: bool,
}

impl LoadedCode {
    pub fn name(&self) -> Cow<'_, str> {
        let address = self.load_address.0;
        match String::from_utf8_lossy(&self.name) {
            Cow::Borrowed(name) => code_name(name, address),
            Cow::Owned(name) => code_name(&name, address).into_owned().into(),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = crate::jitdump::Line<'_>> {
        let packed = self.lines.iter();
        packed.flat_map(|lines| Lines::unpack(&lines.bytes, lines.declared, lines.big_endian))
    }

    pub fn unwinding(&self) -> Option<Unwinding<'_>> {
        let tables = self.unwind_tables.as_ref()?;
        Some(Unwinding {
            eh_frame: &tables.eh_frame,
            eh_frame_hdr: &tables.eh_frame_hdr,
            mapped: tables.mapped,
        })
    }

    pub fn compiled(&self) -> Option<&CompiledCode> {
        match &self.origin {
            Origin::Method(compiled) => Some(compiled),
            _ => None,
        }
    }

    pub fn is_method(&self) -> bool {
        self.compiled().is_some()
    }

    pub fn is_stub(&self, kind: StubKind) -> bool {
        matches!(self.origin, Origin::Stub(own) if own == kind)
    }

    pub fn kind(&self) -> FrameKind {
        match &self.origin {
            Origin::Method(compiled) => kind_of_tier(compiled.tier),
            Origin::Trampoline { .. } => FrameKind::Native,
            Origin::Stub(StubKind::Interpreter) => FrameKind::Interpreted,
            Origin::Stub(_) | Origin::Placeholder(_) => FrameKind::Jvm,
            Origin::Undescribed => FrameKind::by_name(&self.name()),
        }
    }

    /// Calls `visit` with the end offset and the Java frames, outermost first, of each range that
    /// the meta file describes credibly.
    pub fn visit_scopes(&self, mut visit: impl FnMut(u32, &[ScopeFrame])) {
        let Some(compiled) = self.compiled() else {
            return;
        };
        Scopes(&compiled.packed_scopes).visit_ranges(|end, frames| {
            let is_inside = end as usize <= self.bytes.len();
            if is_inside && (1..=DEEPEST_INLINING).contains(&frames.len()) {
                visit(end, frames);
            }
        });
    }

    /// The Java frames that the code at `offset` stands for, innermost first. There are none if the
    /// meta file does not tell.
    pub fn frames_at(&self, offset: u32) -> impl Iterator<Item = ScopeFrame> {
        let unpack = || Box::new(ScopeTable::of(self));
        let table = self
            .compiled()
            .map(|compiled| compiled.scopes.get_or_init(unpack));
        table
            .into_iter()
            .flat_map(move |table| table.frames_at(offset))
    }
}

/// What kind of frame a compiled method of this tier has.
pub fn kind_of_tier(tier: u8) -> FrameKind {
    match tier {
        1..=3 => FrameKind::C1,
        4 => FrameKind::C2,
        _ => FrameKind::Compiled,
    }
}
