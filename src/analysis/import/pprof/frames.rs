//! From the locations of one pprof to named frames.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::index::IndexedPprof;
use crate::analysis::import::TooLarge;
use crate::analysis::import::collector::{Collector, DEEPEST_STACK};
use crate::analysis::symbols::Naming;
use crate::formats::pprof::{PprofSample, parse_mapping_name};
use crate::hotspot::names::restyle;
use crate::model::{Frame, FrameId, FrameKind};

pub struct FileFrames<'a> {
    pprof: &'a IndexedPprof,
    naming: Naming,
    /// For each location that a sample has had, its part of `frames`.
    locations: FxHashMap<u64, Range<usize>>,
    /// The frames of all locations. Each location has its innermost frame first.
    frames: Vec<FrameId>,
}

impl<'a> FileFrames<'a> {
    pub fn new(pprof: &'a IndexedPprof, naming: Naming) -> Self {
        Self {
            pprof,
            naming,
            locations: FxHashMap::default(),
            frames: Vec::new(),
        }
    }

    /// Leaf first, and never empty.
    pub fn fill_stack(
        &mut self,
        sample: &PprofSample,
        collector: &mut Collector,
        stack: &mut Vec<FrameId>,
    ) -> Result<(), TooLarge> {
        stack.clear();
        for &id in &sample.location_id {
            if !self.locations.contains_key(&id) {
                let start = self.frames.len();
                self.add_location(id, collector)?;
                self.locations.insert(id, start..self.frames.len());
            }
            stack.extend(&self.frames[self.locations[&id].clone()]);
            if stack.len() > DEEPEST_STACK {
                stack.truncate(DEEPEST_STACK);
                stack.push(collector.truncated_frame());
                break;
            }
        }
        if stack.is_empty() {
            stack.push(collector.unknown_frame());
        }
        Ok(())
    }

    fn add_location(&mut self, id: u64, collector: &mut Collector) -> Result<(), TooLarge> {
        let pprof = self.pprof;
        let location = pprof.location(id, &mut collector.budget);
        let Some(location) = location.filter(|found| !found.line.is_empty()) else {
            self.frames.push(collector.unknown_frame());
            return Ok(());
        };
        let mapping = pprof.mapping(location.mapping_id, &mut collector.budget);
        let mapping_name = pprof.string(mapping.map_or(0, |mapping| mapping.filename));
        let (stated_kind, module) = parse_mapping_name(&mapping_name);
        collector.budget.spend(mapping_name.len());

        for (depth, line) in location.line.iter().enumerate() {
            collector.budget.check()?;
            let Some(function) = pprof.function(line.function_id, &mut collector.budget) else {
                self.frames.push(collector.unknown_frame());
                continue;
            };
            let name = pprof.string(function.name);
            collector.budget.spend(name.len());
            let (name, kind_by_name) = FrameKind::strip_suffix(&name);
            let kind = if stated_kind == FrameKind::Other {
                kind_by_name
            } else {
                stated_kind
            };
            let is_inlined = kind == FrameKind::Inlined || depth + 1 < location.line.len();
            if is_inlined && !self.naming.inlines {
                continue;
            }
            let file = pprof.string(function.filename);
            let symbol = collector.symbol(&restyle(name, self.naming.style), module, &file);
            let stated_line = line.line.try_into().unwrap_or(0);
            let line = self.naming.line_if_wanted(stated_line);
            self.frames
                .push(collector.frame(Frame { symbol, line, kind }));
        }
        Ok(())
    }
}
