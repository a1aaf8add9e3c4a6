//! From inputs to a written report, for `record`, `report` and `diff`. `check`, `jit` and
//! `annotate` read their inputs this way too.

mod flags;
mod reading;
mod time_bound;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use flags::{BaselineTimes, ChoiceFlags, FilterFlags, ShapeFlags};
use reading::ProfileReader;
pub use reading::{CollectedProfile, Needs, ReportNeeds};
#[cfg(feature = "_fuzzing")]
pub use time_bound::TimeBound;

use super::{input, say, warn_all, wrong_call};
use crate::base::{Pid, Warnings};
use crate::capture::attach::NamedJvm;
use crate::model::JavaMetric;
use crate::model::Metric;
use crate::model::profile::{Coverage, Filter, Grouping, NO_SPANS, Profile};
use crate::output::report::NameDetails;
use crate::output::report::{
    Durations, Focus, Format, ReportInput, ShownProfile, Sources, View, spell_count, write_jfr,
};
use crate::sys::files::Output;
use crate::sys::parallel::drop_in_background;

/// A report whose destination has been checked, so that a mistake shows before any long work.
pub struct Report {
    shape: ShapeFlags,
    pub format: Format,
    /// A comparison is to be of weights, and not of shares.
    pub is_absolute: bool,
    path: PathBuf,
    output: Output,
    sources: Sources,
}

impl Report {
    pub fn prepare(shape: ShapeFlags, path: Option<PathBuf>, inputs: &[&Path]) -> Result<Self> {
        let path = path.unwrap_or("-".into());
        let format = Self::choose_format(&shape, &path)?;
        input::protect(inputs, &path)?;
        let sources = Sources::open(&shape.source)?;
        let output = Output::named(&path, 0o666)?;
        if format.is_binary() && output.file().is_terminal() {
            return wrong_call("this format is not for a terminal. Give -o a file");
        }
        Ok(Self {
            shape,
            format,
            is_absolute: false,
            path,
            output,
            sources,
        })
    }

    pub fn choose_format(shape: &ShapeFlags, path: &Path) -> Result<Format> {
        let format = shape.format.map_or_else(|| format_of(path), Ok)?;
        if format == Format::Jfr && (shape.focus().is_some() || shape.by != Grouping::Method) {
            return wrong_call(
                "a flight recording holds whole stacks. Use --callers, --callees and --by when you report on it",
            );
        }
        Ok(format)
    }

    pub fn needs(&self) -> ReportNeeds {
        ReportNeeds {
            timing: self.format.timing(),
            naming: self.shape.naming(self.format),
        }
    }

    /// Reports on a recording that has just been made, which need not be read if its profile was
    /// collected meanwhile.
    pub fn write_recorded(
        self,
        path: &Path,
        choice: &ChoiceFlags,
        collected: Option<CollectedProfile>,
        default_title: &str,
    ) -> Result<()> {
        let shown = shown_profile_of(
            path,
            collected,
            choice,
            &self.shape,
            Needs::all_of(self.format),
        )?;
        self.write_profiles(vec![shown], (path, choice), default_title)
    }

    /// Writes the report of one input, or the comparison of two.
    pub fn write(self, inputs: &[(&Path, &ChoiceFlags)], default_title: &str) -> Result<()> {
        let needs = if inputs.len() == 1 {
            Needs::all_of(self.format)
        } else {
            Needs::of(self.format)
        };
        let mut profiles = Vec::new();
        for (path, choice) in inputs {
            profiles.push(read_profile(path, choice, &self.shape, needs)?);
        }
        self.write_profiles(profiles, inputs[0], default_title)
    }

    fn write_profiles(
        mut self,
        mut profiles: Vec<ShownProfile>,
        (path, choice): (&Path, &ChoiceFlags),
        default_title: &str,
    ) -> Result<()> {
        if let [before, after] = &mut profiles[..] {
            ensure_same_event(before, after)?;
            if self.is_absolute {
                weigh_alike(before, after)?;
            }
        }
        let focus = self.reshape(&mut profiles)?;

        let is_file = matches!(self.output, Output::Staged(..));
        let (written, samples) = if self.format == Format::Jfr {
            let profile = &profiles[0].profile;
            let samples = profile
                .bins
                .iter()
                .map(|bin| bin.amount.samples)
                .sum::<u64>();
            (self.output.fill(|out| write_jfr(profile, out)), samples)
        } else {
            let input = ReportInput {
                flags: choice.flags_to_read_again(path),
                has_pids: !choice.pid.is_empty(),
                is_filtered: self.shape.is_filtered(self.format),
                running_jvms: running_jvms(&profiles[0].profile),
                lock_waits: self.lock_waits(&profiles, path, choice).map(Box::new),
            };
            let view = View {
                focus,
                input,
                ..self.view_of(profiles, default_title)
            };
            (
                self.output
                    .fill(|out| self.format.write(&view, self.shape.top, out)),
                view.samples(),
            )
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        if is_file {
            say(&format!(
                "wrote {} ({})",
                self.path.display(),
                spell_count(samples, "sample")
            ));
        }
        Ok(())
    }

    /// A report with findings tells of a contended lock whichever event it shows, so it reads `lock` as well.
    fn lock_waits(
        &self,
        profiles: &[ShownProfile],
        path: &Path,
        choice: &ChoiceFlags,
    ) -> Option<View> {
        let [shown] = profiles else {
            return None;
        };
        let mut metrics = shown.profile.metrics.iter_enumerated();
        let (id, lock) = metrics.find(|(_, metric)| metric.java == Some(JavaMetric::Lock))?;
        let is_wanted = matches!(self.format, Format::Text | Format::Json)
            && id != shown.metric
            && lock.has_samples
            && !self.shape.is_filtered(self.format)
            && choice.flags_to_read_again(path).is_some();
        let reader = ProfileReader {
            choice: &ChoiceFlags {
                event: Some(lock.name.clone()),
                ..choice.clone()
            },
            shape: &ShapeFlags::default(),
            needs: Needs::of(Format::Text),
        };
        // The first reading has given the warnings that matter.
        let waits = is_wanted.then(|| reader.read(path, None, &mut Warnings::default()))?;
        Some(View::new("", vec![waits.ok()?], NameDetails::default()))
    }

    fn view_of(&mut self, mut profiles: Vec<ShownProfile>, default_title: &str) -> View {
        let title = self
            .shape
            .title
            .clone()
            .unwrap_or_else(|| with_program(default_title, &profiles));
        let code = profiles[0].code.take();
        let mut view = View::new(&title, profiles, self.shape.name_details(self.format));
        view.is_absolute = self.is_absolute;
        // These formats have no room for a rate, so they show both sides at one length.
        if let Some((durations, common)) = view.durations.zip(view.common_duration())
            && !matches!(self.format, Format::Text | Format::Html)
        {
            let seconds = common.as_secs_f64();
            let note = format!("{durations}, and both are scaled to {seconds:.2} s");
            view.title = format!("{} ({note})", view.title);
            say(&note);
        }
        view.grouping = self.shape.by;
        if let Some((code, mut symbols)) = code {
            view.jit = code.summary((self.format == Format::Html).then_some(&mut symbols));
            drop_in_background(code);
        }
        if self.sources.has_files() {
            view.add_source_lines(&mut self.sources);
        }
        view
    }

    fn reshape(&self, profiles: &mut [ShownProfile]) -> Result<Option<Focus>> {
        let mut focus = None;
        if let Some((pattern, relation)) = self.shape.focus() {
            let whole = profiles[0].amount().weight;
            for shown in profiles.iter_mut() {
                shown.profile.focus_on(pattern, relation);
            }
            ensure!(
                profiles.iter().any(|shown| shown.profile.has_weight()),
                "'{pattern}' matches no frame. Take a name from a report without that flag"
            );
            focus = Some(Focus {
                pattern: pattern.to_string(),
                relation,
                whole,
            });
        }
        // Pids differ between the sides of a comparison, so there the processes of a program add up.
        if let [only] = profiles {
            only.profile.add_pids_to_programs();
        }
        for shown in profiles {
            shown.profile.group_by(self.shape.by);
        }
        Ok(focus)
    }
}

/// The JVMs that have outlived a profile, and whose pids are still those of JVMs.
fn running_jvms(profile: &Profile) -> Vec<u32> {
    let pids = profile.jvms.iter().map(|jvm| jvm.pid);
    let runs = |&pid: &u32| profile.coverage != Coverage::Run && NamedJvm::of(Pid(pid)).is_some();
    pids.filter(runs).collect()
}

/// Puts the name of the program in front of a title that lacks it.
fn with_program(title: &str, profiles: &[ShownProfile]) -> String {
    let program = profiles.iter().find_map(|shown| {
        let stated = shown.code.as_ref().and_then(|(code, _)| code.program());
        stated.or_else(|| shown.profile.main_class())
    });
    match program {
        Some(program) if !title.contains(program) => format!("{program} ({title})"),
        _ => title.to_owned(),
    }
}

/// Reads the samples that the flags choose, and says what is wrong with them. There is at least one,
/// unless the event has none at all.
pub fn read_profile(
    path: &Path,
    choice: &ChoiceFlags,
    shape: &ShapeFlags,
    needs: Needs,
) -> Result<ShownProfile> {
    shown_profile_of(path, None, choice, shape, needs)
}

fn shown_profile_of(
    path: &Path,
    collected: Option<CollectedProfile>,
    choice: &ChoiceFlags,
    shape: &ShapeFlags,
    needs: Needs,
) -> Result<ShownProfile> {
    let mut warnings = Warnings::default();
    let read = ProfileReader {
        choice,
        shape,
        needs,
    }
    .read(path, collected, &mut warnings);
    warn_all(&warnings);
    let mut shown = read.with_context(|| input::cannot_read(path))?;
    shown.profile.warnings = warnings;

    if shape.by == Grouping::Process {
        tell_processes_apart(&mut shown, &shape.filter(needs.format))
            .with_context(|| format!("cannot split {} by process", path.display()))?;
    }
    if shape.needs_spans() {
        keep_chosen_spans(&mut shown, shape)
            .with_context(|| format!("cannot choose spans of {}", path.display()))?;
    }
    if shape.keeps_only_java() {
        shown.profile.keep_java();
    }
    // Of several events, the filters may have left only a later one.
    let sampled = shown.profile.bins.iter().map(|bin| bin.key.metric);
    shown.metric = sampled
        .min_by_key(|&metric| (metric != shown.metric, metric))
        .unwrap_or(shown.metric);
    let has_none = shown.metric().is_some_and(|metric| !metric.has_samples);
    let metrics = shown.profile.metrics.iter_enumerated();
    for (id, metric) in metrics.filter(|(_, metric)| !metric.has_samples) {
        // Of perf's events, many are only there for their side effects.
        if id == shown.metric
            || (needs.every_event && choice.event.is_none() && metric.java.is_some())
        {
            say(&metric.meaning_of_none());
        }
    }
    ensure!(
        has_none || shown.profile.has_weight(),
        "no samples of {} are left to show. Loosen the filters, or record for longer",
        path.display()
    );
    Ok(shown)
}

/// Names the programs of a profile that was read without its `filter`, and then applies that.
fn tell_processes_apart(shown: &mut ShownProfile, filter: &Filter) -> Result<()> {
    let threads = &shown.profile.threads;
    ensure!(
        threads.is_empty()
            || threads
                .iter()
                .any(|thread| thread.task.pid != Pid::default()),
        "it does not tell processes. Use the recording, or a .jfr or .pb.gz of it"
    );
    shown.profile.name_programs();
    if !filter.admits_all() {
        shown.profile.keep(filter);
        // The counts of machine code are those of all samples.
        shown.code = None;
    }
    Ok(())
}

fn keep_chosen_spans(shown: &mut ShownProfile, shape: &ShapeFlags) -> Result<()> {
    ensure!(!shown.profile.spans.is_empty(), NO_SPANS);
    let choice = shape.span_choice();
    if choice.is_any() {
        let count = shown.profile.keep_spans(&choice)?;
        say(&format!(
            "showing the samples of {}",
            spell_count(count as u64, "span")
        ));
        // The counts of machine code are those of all samples.
        shown.code = None;
    }
    Ok(())
}

fn format_of(path: &Path) -> Result<Format> {
    if path == Path::new("-") {
        return Ok(Format::Text);
    }
    if let Some(format) = Format::of_path(path) {
        return Ok(format);
    }
    let extensions = Format::ALL.map(|format| format.extensions()[0]).join(", ");
    wrong_call(format!(
        "cannot tell the format of {}. End it in one of {extensions}, or pass --format",
        path.display()
    ))
}

pub fn ensure_same_event(before: &ShownProfile, after: &ShownProfile) -> Result<()> {
    let (Some(before), Some(after)) = (before.metric(), after.metric()) else {
        return Ok(());
    };
    let has_same_name = before.name_without_modifiers() == after.name_without_modifiers()
        && before.java == after.java;
    if !(has_same_name || (before.is_cpu_time && after.is_cpu_time)) {
        bail!(
            "the recordings are of different events, {} and {}. Choose one that both have with \
             --event",
            before.name,
            after.name
        );
    }
    Ok(())
}

/// Gives two profiles of one event the same unit, and two stretches the same length, so that their
/// weights can be compared.
pub fn weigh_alike(before: &mut ShownProfile, after: &mut ShownProfile) -> Result<()> {
    before.profile.weigh_in_time(before.metric);
    after.profile.weigh_in_time(after.metric);
    let manner = |metric: &Metric| (metric.unit, metric.reach, metric.name.ends_with(":u"));
    match (before.metric(), after.metric()) {
        (None, None) => {}
        (Some(first), Some(second)) => ensure!(
            manner(first) == manner(second),
            "the two were sampled in different ways, such as with and without the kernel, so their \
             amounts do not compare. Record both with the same sampler, flags and rights"
        ),
        _ => bail!(
            "collapsed stacks do not say what they count, so their amounts compare only with other \
             collapsed stacks. Write both as .collapsed, or keep the baseline as .jfr"
        ),
    }
    if let Some(durations) = Durations::of(before, after) {
        for (side, factor) in [before, after].into_iter().zip(durations.factors()) {
            side.profile.scale(side.metric, factor);
        }
    }
    Ok(())
}
