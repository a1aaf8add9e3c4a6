//! One compiled version of a method: its instructions, with their samples, scopes and calls.

use std::cmp::Reverse;
use std::fmt;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::disassemble::{Instruction, disassemble};
use super::hits::Callee;
use super::{Compilation, MethodHistory, RecordedCode};
use crate::analysis::codemap::{CodeId, DumpMethod, LoadedCode, Place};
use crate::analysis::symbols::Symbols;
use crate::base::Address;
use crate::formats::meta::ScopeFrame;

/// A call's note names at most this many of the methods that samples have found it to reach.
const MOST_CALLEES: usize = 3;
/// The listings of this much code make a page about 2 MB larger.
const CODE_BYTES_ON_PAGE: usize = 192 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourcePosition {
    pub method: String,
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
}

/// Such as `Parser.next():41`.
impl fmt::Display for SourcePosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => write!(formatter, "{}", self.method),
            line => write!(formatter, "{}:{line}", self.method),
        }
    }
}

pub struct Listing {
    pub method: String,
    pub compilation: Compilation,
    pub address: Address,
    /// Each is the frames that some code stands for, from the compiled method inwards.
    pub scopes: Vec<Vec<SourcePosition>>,
    pub rows: Vec<ListingRow>,
}

pub struct ListingRow {
    pub offset: u32,
    pub text: String,
    /// What it calls or refers to.
    pub note: String,
    /// The offset in the same code to which it jumps.
    pub target: Option<u32>,
    pub is_target: bool,
    /// The JVM may have pointed it elsewhere since the code was copied.
    pub may_be_patched: bool,
    /// A position among the listing's scopes.
    pub scope: usize,
    pub samples: u64,
    /// The samples in what the instruction had called.
    pub call_samples: u64,
}

/// The samples of one piece of code.
#[derive(Default)]
struct HitsInCode {
    own: Vec<(u32, u64)>,
    calls: Vec<(u32, Callee, u64)>,
}

impl RecordedCode {
    /// Lists each of these compilations whose code the dump has, in the same order.
    pub fn listings(
        &self,
        wanted: &[(&MethodHistory, &Compilation)],
        symbols: &mut Symbols,
    ) -> Vec<Listing> {
        let mut hits: FxHashMap<CodeId, HitsInCode> = wanted
            .iter()
            .filter_map(|(_, compilation)| Some((compilation.code?, HitsInCode::default())))
            .collect();
        for &(spot, samples) in &self.hits.own {
            if let Some(in_code) = hits.get_mut(&spot.code) {
                in_code.own.push((spot.offset, samples));
            }
        }
        for ((from, callee), samples) in self.hits.calls_from(|spot| hits.contains_key(&spot.code))
        {
            let in_code = hits.entry(from.code).or_default();
            in_code.calls.push((from.offset, callee, samples));
        }

        let mut listings = Vec::new();
        for (method, compilation) in wanted {
            let Some(code) = compilation.code else {
                continue;
            };
            let mut listing = self.list(&method.name, compilation, code, symbols);
            self.add_hits(&mut listing.rows, &hits[&code]);
            listings.push(listing);
        }
        listings
    }

    /// Lists the compilations with the most samples, as many as a page has room for.
    pub(super) fn hottest_listings(
        &self,
        methods: &[MethodHistory],
        symbols: &mut Symbols,
    ) -> Vec<Listing> {
        let mut wanted = Vec::new();
        for method in methods {
            let sampled = method
                .compilations
                .iter()
                .filter(|compilation| compilation.samples > 0);
            wanted.extend(sampled.map(|compilation| (method, compilation)));
        }
        wanted.sort_by_key(|(_, compilation)| Reverse(compilation.samples));
        let mut room = CODE_BYTES_ON_PAGE;
        wanted.retain(|(_, compilation)| {
            let fits = compilation.size <= room;
            if fits {
                room -= compilation.size;
            }
            fits
        });
        self.listings(&wanted, symbols)
    }

    /// The pieces of code that have samples in an inlined method which `accepts` by its name.
    pub fn hosts_of(&self, accepts: impl Fn(&str) -> bool) -> Vec<CodeId> {
        let mut verdicts = FxHashMap::default();
        let mut hosts = Vec::new();
        for (spot, _) in &self.hits.own {
            let code = self.map.code(spot.code);
            let mut inlined: Vec<_> = code.frames_at(spot.offset).collect();
            inlined.pop();
            let is_accepted = |frame: &ScopeFrame| {
                let method = DumpMethod {
                    dump: code.dump,
                    method: frame.method,
                };
                *verdicts
                    .entry(method)
                    .or_insert_with(|| accepts(&self.name_of(method, self.style)))
            };
            if inlined.iter().any(is_accepted) {
                hosts.push(spot.code);
            }
        }
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    fn list(
        &self,
        method: &str,
        compilation: &Compilation,
        id: CodeId,
        symbols: &mut Symbols,
    ) -> Listing {
        let code = self.map.code(id);
        let machine = self.map.dump(code.dump).machine();
        let mut listing = Listing {
            method: method.to_owned(),
            compilation: compilation.clone(),
            address: code.range.start,
            scopes: Vec::new(),
            rows: Vec::new(),
        };
        let mut known_scopes = FxHashMap::default();
        for instruction in machine.map_or(Vec::new(), |machine| disassemble(machine, &code.bytes)) {
            let frames = code.frames_at(instruction.offset);
            let frames: SmallVec<[_; 8]> = frames.collect();
            let scope = *known_scopes.entry(frames).or_insert_with_key(|frames| {
                listing.scopes.push(
                    frames
                        .iter()
                        .rev()
                        .map(|frame| self.position_of(code, frame))
                        .collect(),
                );
                listing.scopes.len() - 1
            });
            listing
                .rows
                .push(self.row_of(code, compilation, instruction, scope, symbols));
        }

        let targets: Vec<_> = listing.rows.iter().filter_map(|row| row.target).collect();
        for target in targets {
            if let Ok(position) = listing.rows.binary_search_by_key(&target, |row| row.offset) {
                listing.rows[position].is_target = true;
            }
        }
        listing
    }

    pub(super) fn position_of(&self, code: &LoadedCode, frame: &ScopeFrame) -> SourcePosition {
        let methods = &self.map.dump(code.dump).methods;
        SourcePosition {
            method: methods.name(frame.method, self.style),
            file: methods.file(frame.method).to_owned(),
            line: frame.line,
        }
    }

    fn row_of(
        &self,
        code: &LoadedCode,
        compilation: &Compilation,
        instruction: Instruction,
        scope: usize,
        symbols: &mut Symbols,
    ) -> ListingRow {
        let Instruction {
            offset,
            mut text,
            target,
            constant,
            is_call,
            ..
        } = instruction;
        let inside = target
            .and_then(|target| u32::try_from(target).ok())
            .filter(|&target| (target as usize) < code.bytes.len());
        let mut outside = constant.map(Address);
        if let Some(inside) = inside {
            text += &format!("{inside:#06x}");
        } else if let Some(target) = target {
            let address = code.range.start.0.wrapping_add_signed(target);
            text += &format!("{address:#x}");
            outside = Some(Address(address));
        }

        let mut note = String::new();
        if let Some(address) = outside {
            let process = self.map.owner_of(code.dump);
            if let place @ (Place::Code { .. } | Place::File { .. }) =
                self.map.find(process, address, compilation.start).found
            {
                symbols.function_at(&self.map, place).clone_into(&mut note);
            }
        }
        let may_be_patched = is_call && target.is_some();
        ListingRow {
            offset,
            text,
            note,
            target: inside,
            is_target: false,
            may_be_patched,
            scope,
            samples: 0,
            call_samples: 0,
        }
    }

    fn add_hits(&self, rows: &mut [ListingRow], hits: &HitsInCode) {
        let row_at = |rows: &[ListingRow], offset: u32| {
            rows.partition_point(|row| row.offset <= offset)
                .checked_sub(1)
        };
        for &(offset, samples) in &hits.own {
            if let Some(position) = row_at(rows, offset) {
                rows[position].samples += samples;
            }
        }

        let mut callees = FxHashMap::<usize, FxHashMap<String, u64>>::default();
        for &(offset, callee, samples) in &hits.calls {
            let Some(position) = row_at(rows, offset) else {
                continue;
            };
            rows[position].call_samples += samples;
            if let Some(name) = self.name_of_callee(callee) {
                *callees
                    .entry(position)
                    .or_default()
                    .entry(name)
                    .or_default() += samples;
            }
        }
        for (position, reached) in callees {
            add_callees(&mut rows[position].note, reached);
        }
    }

    pub(super) fn name_of_callee(&self, callee: Callee) -> Option<String> {
        let style = self.style;
        match callee {
            Callee::Code(id) => Some(self.map.dump_of(id).styled_name(self.map.code(id), style)),
            Callee::Interpreted(method) => Some(self.name_of(method, style)),
            Callee::Other => None,
        }
    }
}

/// A call is copied before the JVM has linked it, and then points at a stub that does the linking.
/// Only samples tell where it went.
fn add_callees(note: &mut String, reached: FxHashMap<String, u64>) {
    let mut reached: Vec<_> = reached
        .into_iter()
        .filter(|(name, _)| name != note)
        .collect();
    if reached.is_empty() {
        return;
    }
    reached.sort_by_key(|(name, samples)| (Reverse(*samples), name.clone()));
    let mut names: Vec<_> = reached
        .iter()
        .take(MOST_CALLEES)
        .map(|(name, _)| name.as_str())
        .collect();
    if reached.len() > MOST_CALLEES {
        names.push("others");
    }
    if !note.is_empty() {
        note.push_str("; ");
    }
    *note += &format!("reached {}", names.join(", "));
}
