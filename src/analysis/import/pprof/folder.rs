//! The samples of the folder that `watch` fills with a pprof file for each period.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::index::{IndexedPprof, LARGEST_PPROF, check_size};
use super::measures::measures_of;
use super::samples::PprofReader;
use super::span_of;
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::import::{Budget, gzip};
use crate::analysis::symbols::Naming;
use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::formats::period_name::{PeriodName, service_in_name};
use crate::model::profile::{Coverage, Profile};
use crate::model::{Event, Metric, MetricId};

struct PeriodFile {
    pprof: IndexedPprof,
    stored_size: u64,
}

pub struct WatchFolder {
    path: PathBuf,
    /// In time order.
    names: Vec<PeriodName>,
    /// The event of each metric.
    events: Table<MetricId, &'static Event>,
    pub metrics: Table<MetricId, Metric>,
    pub span: Range<Time>,
}

impl WatchFolder {
    /// The names of the files in a folder that `watch` has written, in time order.
    pub fn names_in(path: &Path) -> io::Result<Vec<PeriodName>> {
        let mut names = Vec::new();
        for entry in path.read_dir()? {
            names.extend(entry?.file_name().to_str().and_then(PeriodName::parse));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// With `service`, the files of other services are passed over.
    pub fn open(path: &Path, mut names: Vec<PeriodName>, service: Option<&str>) -> Result<Self> {
        if let Some(service) = service {
            keep_service(&mut names, service)?;
        }
        let mut folder = Self {
            path: path.to_owned(),
            span: start_of(&names[0])..Time::ORIGIN,
            names,
            events: Table::new(),
            metrics: Table::new(),
        };
        for event in Event::watched() {
            let of_event = folder.names.iter().filter(|name| name.event == event);
            let Some(latest) = of_event.rev().find_map(|name| folder.read(name).ok()) else {
                continue;
            };
            if let Some(metric) = measures_of(&latest.pprof).swap_remove(0).metric {
                folder.span.end = folder.span.end.max(span_of(&latest.pprof).end);
                let has_samples = metric.has_samples || folder.has_samples_of(event);
                folder.events.push(event);
                folder.metrics.push(Metric {
                    has_samples,
                    ..metric
                });
            }
        }
        if folder.metrics.is_empty() {
            folder.read(&folder.names[0])?;
            bail!("its files are not as jitprof watch writes them");
        }
        Ok(folder)
    }

    /// Adds up the periods that start within the request's span, or else those in which it lies.
    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Result<Profile> {
        let chosen = self.choose(request);
        let (Some((first, _)), Some((last, _))) = (chosen.first(), chosen.last()) else {
            bail!(
                "none of its periods has the chosen time and JVM. The first begins at {}, and the last at {}",
                self.names[0].start,
                self.names[self.names.len() - 1].start
            );
        };
        let end = self
            .read(last)
            .map_or(start_of(last), |file| span_of(&file.pprof).end);
        let mut reader = PprofReader::new(
            self.metrics.clone(),
            start_of(first)..end,
            request,
            naming,
            Budget::for_input(0),
        );

        let (mut failures, mut periods, mut jvms) = (Vec::new(), Vec::new(), Vec::new());
        // The file of each event of a period has the same facts.
        let mut periods_with_facts = FxHashSet::default();
        // The periods of several JVMs overlap, and no period covers the time in which a watch was
        // stopped.
        let (mut covered, mut covered_until) = (Duration::ZERO, Time::ORIGIN);
        for &(name, metric) in &chosen {
            match self.read(name) {
                Ok(file) => {
                    let span = span_of(&file.pprof);
                    covered += span.end.since(span.start.max(covered_until));
                    covered_until = covered_until.max(span.end);
                    periods.push(span);
                    if periods_with_facts.insert((name.start, name.pid)) {
                        super::add_facts(&file.pprof, &mut jvms);
                    }
                    reader.collector.budget.add_input(file.stored_size);
                    let added = reader.add(&file.pprof, &measures_of(&file.pprof)[0], metric);
                    added.with_context(|| {
                        format!("{name}, which is to be moved out of the folder")
                    })?;
                }
                Err(error) => failures.push(error),
            }
        }
        let mut profile = reader.finish();
        profile.coverage = Coverage::Stretch(covered);
        profile.periods = periods;
        profile.jvms = jvms;
        if let Some(first) = failures.first() {
            let count = failures.len();
            profile.warnings.add(format!(
                "{count} of its files are left out, such as {first:#}"
            ));
        }
        warn_of_several_services(&chosen, &mut profile.warnings);
        Ok(profile)
    }

    fn choose(&self, request: &ProfileRequest) -> Vec<(&PeriodName, MetricId)> {
        let wanted = self.names.iter().filter_map(|name| {
            let metric = self.events.position(|&event| event == name.event)?;
            let is_wanted = request.metrics.contains(&metric)
                && (request.pids.is_empty() || request.pids.contains(&name.pid));
            is_wanted.then_some((name, metric))
        });
        let starts_within = |(name, _): &(&PeriodName, _)| request.span.contains(&start_of(name));
        let mut chosen: Vec<_> = wanted.clone().filter(starts_within).collect();
        if chosen.is_empty() {
            let moment = request.span.start;
            let latest_of_each: BTreeMap<_, _> = wanted
                .take_while(|(name, _)| start_of(name) < request.span.end)
                .map(|(name, metric)| ((&name.service, name.pid, name.event), (name, metric)))
                .collect();
            let lasts = |file: PeriodFile| moment < span_of(&file.pprof).end;
            chosen.extend(latest_of_each.into_values());
            chosen.retain(|(name, _)| self.read(name).is_ok_and(lasts));
            chosen.sort_unstable_by_key(|&(name, _)| name);
        }
        chosen
    }

    /// A watch also writes the periods in which an event had no samples. Those files are the
    /// smallest of their JVM, so only each JVM's largest file is opened.
    fn has_samples_of(&self, event: &'static Event) -> bool {
        let mut largest = BTreeMap::new();
        for name in self.names.iter().filter(|name| name.event == event) {
            let metadata = self.path.join(name.to_string()).metadata();
            let sized = (metadata.map_or(0, |metadata| metadata.len()), name);
            let known = largest.entry((&name.service, name.pid)).or_insert(sized);
            *known = sized.max(*known);
        }
        let mut files = largest
            .values()
            .filter_map(|(_, name)| self.read(name).ok());
        files.any(|file| file.pprof.is_column_used.contains(&true))
    }

    fn read(&self, name: &PeriodName) -> Result<PeriodFile> {
        let read = || -> Result<PeriodFile> {
            let file = File::open(self.path.join(name.to_string()))?;
            let stored_size = file.metadata()?.len();
            let mut bytes = Vec::new();
            gzip::unpack_into(&file, &mut bytes, LARGEST_PPROF as u64)?;
            check_size(bytes.len())?;
            let pprof = IndexedPprof::parse(bytes.into(), &mut Budget::for_input(stored_size))?;
            Ok(PeriodFile { pprof, stored_size })
        };
        read().with_context(|| format!("{name}, which cannot be read"))
    }
}

fn start_of(name: &PeriodName) -> Time {
    Time(name.start.as_nanosecond().try_into().unwrap_or(0))
}

fn services_of<'a>(names: impl Iterator<Item = &'a PeriodName>) -> Vec<&'a str> {
    let services: std::collections::BTreeSet<_> = names.map(|name| &*name.service).collect();
    services.into_iter().collect()
}

fn keep_service(names: &mut Vec<PeriodName>, service: &str) -> Result<()> {
    let wanted = service_in_name(service);
    let services = services_of(names.iter());
    ensure!(
        services.contains(&&*wanted),
        "it has no service '{service}'. Choose from: {}",
        services.join(", ")
    );
    names.retain(|name| name.service == wanted);
    Ok(())
}

fn warn_of_several_services(chosen: &[(&PeriodName, MetricId)], warnings: &mut Warnings) {
    let services = services_of(chosen.iter().map(|&(name, _)| name));
    if services.len() > 1 {
        let list = services.join(", ");
        warnings.add(format!(
            "these services are added up: {list}. Choose one with --service"
        ));
    }
}
