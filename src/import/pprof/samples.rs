//! Adding the samples of pprofs to a profile.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::measures::Measure;
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Tid, Time};
use crate::codemap::Thread;
use crate::formats::kinds::FrameKind;
use crate::formats::pprof::{
    Function, Location, Mapping, PID_LABEL, Pprof, PprofSample, THREAD_LABEL, parse_mapping_name,
};
use crate::java::names::restyle;
use crate::pipeline::ProfileRequest;
use crate::profile::{Amount, Observation, Profile, ProfileBuilder, ThreadNumber};
use crate::source::{Metric, MetricId, Task, Unit};
use crate::symbols::{Frame, FrameId, FrameTable, LinesWanted, Naming};
use crate::unwind::Cut;

/// A file can have a stack repeat a location of many frames, at little cost to itself.
const DEEPEST_STACK: usize = 1 << 14;
const LONGEST_THREAD_NAME: usize = 1024;

pub struct PprofReader<'a> {
    request: &'a ProfileRequest,
    naming: Naming,
    metrics: Table<MetricId, Metric>,
    builder: ProfileBuilder,
    table: FrameTable,
    threads: FxHashMap<Thread, ThreadNumber>,
    /// The nanoseconds that rounding has taken from the samples so far. The next one gets them.
    remainder: u64,
    has_negative_values: bool,
    has_dates: bool,
}

impl<'a> PprofReader<'a> {
    pub fn new(
        metrics: Table<MetricId, Metric>,
        span: Range<Time>,
        request: &'a ProfileRequest,
        naming: Naming,
    ) -> Self {
        Self {
            request,
            naming,
            has_dates: span.start != Time::ORIGIN,
            builder: ProfileBuilder::new(
                metrics.clone(),
                span,
                request.filter.clone(),
                request.timing,
            ),
            metrics,
            table: FrameTable::default(),
            threads: FxHashMap::default(),
            remainder: 0,
            has_negative_values: false,
        }
    }

    /// Its samples have no times, so all get that of its start.
    pub fn add(&mut self, pprof: &Pprof, measure: &Measure, metric: MetricId) {
        let mut frames = FileFrames::new(pprof, self.naming);
        let mut stack = Vec::new();
        for sample in &pprof.sample {
            let Some(thread) = self.thread_of(pprof, sample) else {
                continue;
            };
            let amount = self.amount_of(sample, measure, metric);
            if amount.weight == 0 {
                continue;
            }
            frames.fill_stack(sample, &mut self.table, &mut stack);
            let observation = Observation {
                metric,
                thread,
                time: Time(pprof.time_nanos),
                amount,
            };
            self.builder.add(observation, &self.table, &stack);
        }
    }

    /// `None` if it is of a process that is not wanted.
    fn thread_of(&mut self, pprof: &Pprof, sample: &PprofSample) -> Option<ThreadNumber> {
        let label = |key: &str| {
            let is_key = |position| pprof.bytes(position) == key.as_bytes();
            let found = sample.label.iter().find(|label| is_key(label.key));
            let bytes = found.map_or(&[][..], |label| pprof.bytes(label.str));
            String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_THREAD_NAME)])
        };
        let pid = label(PID_LABEL).parse().unwrap_or_default();
        if !self.request.pids.is_empty() && !self.request.pids.contains(&pid) {
            return None;
        }
        let thread = Thread {
            task: Task {
                pid,
                tid: Tid::default(),
            },
            name: single_line(&label(THREAD_LABEL)).into_owned(),
        };
        let entry = self.threads.entry(thread);
        Some(*entry.or_insert_with_key(|thread| self.builder.add_thread(thread.clone())))
    }

    fn amount_of(&mut self, sample: &PprofSample, measure: &Measure, metric: MetricId) -> Amount {
        self.has_negative_values |= sample.value.iter().any(|&value| value < 0);
        let value_in = |column: usize| {
            sample
                .value
                .get(column)
                .map_or(0, |&value| value.max(0) as u64)
        };
        let mut weight = value_in(measure.weight);
        if let Some(nanoseconds) = measure.nanoseconds
            && let Some(metric) = self.metrics.get(metric)
        {
            let unit = match (metric.unit, metric.interval) {
                (Unit::Samples, Some(interval)) => interval,
                _ => Duration::from_micros(1),
            };
            let time = weight
                .saturating_mul(nanoseconds)
                .saturating_add(self.remainder);
            weight = time / unit.as_nanos() as u64;
            self.remainder = time % unit.as_nanos() as u64;
        }
        Amount {
            samples: measure.samples.map_or(1, value_in).max(1),
            weight,
            thousandths: measure.count.map_or(0, value_in).saturating_mul(1000),
        }
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.builder.finish();
        profile.origin_date = self.has_dates.then_some(Duration::ZERO);
        profile.start_of_source = profile.span.start;
        if self.has_negative_values {
            profile.warnings.add(
                "the pprof has values below zero, as a comparison does, and those are left out. \
                 Give jitprof diff the two profiles themselves",
            );
        }
        profile
    }
}

/// The frames that the locations of one file stand for.
struct FileFrames<'a> {
    pprof: &'a Pprof,
    naming: Naming,
    locations: FxHashMap<u64, &'a Location>,
    functions: FxHashMap<u64, &'a Function>,
    mappings: FxHashMap<u64, &'a Mapping>,
    /// Innermost first, for each location that a sample has had.
    known: FxHashMap<u64, Vec<FrameId>>,
}

impl<'a> FileFrames<'a> {
    fn new(pprof: &'a Pprof, naming: Naming) -> Self {
        Self {
            pprof,
            naming,
            locations: pprof
                .location
                .iter()
                .map(|entry| (entry.id, entry))
                .collect(),
            functions: pprof
                .function
                .iter()
                .map(|entry| (entry.id, entry))
                .collect(),
            mappings: pprof
                .mapping
                .iter()
                .map(|entry| (entry.id, entry))
                .collect(),
            known: FxHashMap::default(),
        }
    }

    /// Leaf first, and never empty.
    fn fill_stack(
        &mut self,
        sample: &PprofSample,
        table: &mut FrameTable,
        stack: &mut Vec<FrameId>,
    ) {
        stack.clear();
        for &id in &sample.location_id {
            if !self.known.contains_key(&id) {
                let frames = self.frames_of(id, table);
                self.known.insert(id, frames);
            }
            stack.extend(self.known[&id].iter().take(DEEPEST_STACK));
            if stack.len() > DEEPEST_STACK {
                stack.truncate(DEEPEST_STACK);
                stack.push(table.add_plain_frame(Cut::TooDeep.name(), FrameKind::Other));
                break;
            }
        }
        if stack.is_empty() {
            stack.push(unknown_frame(table));
        }
    }

    fn frames_of(&self, id: u64, table: &mut FrameTable) -> Vec<FrameId> {
        let Some(location) = self
            .locations
            .get(&id)
            .filter(|found| !found.line.is_empty())
        else {
            return vec![unknown_frame(table)];
        };
        let mapping = self.mappings.get(&location.mapping_id);
        let mapping_name = self
            .pprof
            .string(mapping.map_or(0, |mapping| mapping.filename));
        let (stated_kind, module) = parse_mapping_name(&mapping_name);

        let mut frames = Vec::new();
        for (depth, line) in location.line.iter().enumerate() {
            let Some(function) = self.functions.get(&line.function_id) else {
                frames.push(unknown_frame(table));
                continue;
            };
            let name = self.pprof.string(function.name);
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
            let file = self.pprof.string(function.filename);
            let symbol = table.add_symbol(&restyle(name, self.naming.style), module, &file);
            let line = match self.naming.lines {
                LinesWanted::None => 0,
                _ => line.line.try_into().unwrap_or(0),
            };
            frames.push(table.add_frame(Frame { symbol, line, kind }));
        }
        frames
    }
}

fn unknown_frame(table: &mut FrameTable) -> FrameId {
    table.add_plain_frame("[unknown]", FrameKind::Other)
}
