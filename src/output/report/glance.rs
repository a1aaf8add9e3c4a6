//! The tables that `top` shows of a profile. Each figure comes from the summary of a report.

use std::io::{self, Write};

use super::amounts::{spell, spell_count, spell_seconds};
use super::methods::Measure;
use super::names::{NameDetails, NameSpeller};
use super::summary::{MethodFigures, Part, Summary};
use super::view::{Focus, ShownProfile, View};
use crate::base::text::{shortened, single_line};
use crate::model::profile::{Grouping, Profile, Relation};
use crate::model::{Event, FrameId, JvmFacts, MetricId, Stops, Thread, Unit};

const MOST_ROWS: usize = 1000;
const LONGEST_SHOWN_NAME: usize = 1024;

/// Which part of a profile is to be shown.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub profile: &'a Profile,
    pub metric: MetricId,
    /// If there is one, only the threads of this name count.
    pub thread: Option<&'a str>,
    /// As `report --java`.
    pub only_java: bool,
}

#[derive(Default)]
pub struct Glance {
    /// How much has been measured, and in what time.
    pub total: String,
    pub facts: String,
    /// These are all threads, whichever one the question has.
    pub threads: GlanceTable,
    /// The classes, locks or states that the stacks end in. CPU time has none.
    pub labels: GlanceTable,
    pub methods: GlanceTable,
}

#[derive(Default)]
pub struct GlanceTable {
    /// The headings of the figures, in columns.
    pub headings: String,
    /// What each row is of.
    pub subject: &'static str,
    pub rows: Vec<GlanceRow>,
}

pub struct GlanceRow {
    /// In columns, below the headings.
    pub figures: String,
    /// It holds no control characters.
    pub name: String,
}

impl Question<'_> {
    /// The methods are ordered by `measure`.
    pub fn glance(self, measure: Measure) -> Glance {
        let view = self.view_of(self.chosen_samples());
        let summary = Summary::of(&view, MOST_ROWS);
        let label = view.java_metric().map_or("", |java| java.event().label);
        Glance {
            total: total_of(&view, &summary),
            facts: view.jvms.first().map(facts_in_brief).unwrap_or_default(),
            threads: self.threads(),
            labels: GlanceTable::of_parts(&view, label, &summary.labels),
            methods: GlanceTable::of_methods(&view, &summary, measure),
        }
    }

    /// The direct callers of the method with exactly this name, as shares of that method.
    pub fn callers_of(self, method: &str) -> GlanceTable {
        let mut profile = self.chosen_samples();
        let mut speller = NameSpeller::new(NameDetails::default(), [&profile].into_iter());
        let shown = speller.spell_all(&profile.frames);
        let is_method =
            |&frame: &FrameId| speller.functions[speller.frames[frame].function].name == method;
        let whole = profile.bins.iter().map(|bin| bin.amount.weight).sum();
        profile.focus_on_frames(&shown.iter().map(is_method).collect(), Relation::Callers);
        let focus = Focus {
            pattern: method.to_owned(),
            relation: Relation::Callers,
            whole,
        };
        let view = View {
            focus: Some(focus),
            ..self.view_of(profile)
        };
        GlanceTable::of_parts(&view, "caller", &Summary::of(&view, MOST_ROWS).callers)
    }

    fn threads(self) -> GlanceTable {
        let of_all = Self {
            thread: None,
            ..self
        };
        let mut profile = of_all.chosen_samples();
        profile.group_by(Grouping::Thread);
        let view = View {
            grouping: Grouping::Thread,
            ..self.view_of(profile)
        };
        let summary = Summary::of(&view, MOST_ROWS);
        let threads = summary.by_self.iter();
        let parts = threads.map(|thread| Part::new(thread.name, thread.own, summary.amount));
        GlanceTable::of_parts(&view, "thread", &Vec::from_iter(parts))
    }

    fn chosen_samples(self) -> Profile {
        let span = &self.profile.span;
        let is_chosen = |thread: &Thread| {
            self.thread
                .is_none_or(|name| name == single_line(&thread.name))
        };
        let mut profile = Profile::sum(&[self.profile], span.end.since(span.start), is_chosen);
        profile.bins.retain(|bin| bin.key.metric == self.metric);
        if self.only_java {
            profile.keep_java();
        }
        profile
    }

    fn view_of(self, profile: Profile) -> View {
        let shown = ShownProfile::new(profile, self.metric);
        View::new("", vec![shown], NameDetails::default())
    }
}

impl Glance {
    /// Writes it as text, with at most `rows` rows in each table.
    pub fn write(&self, rows: usize, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}\n{}", self.total, self.facts)?;
        for table in [&self.threads, &self.labels, &self.methods] {
            table.write(table.subject, rows, out)?;
        }
        Ok(())
    }
}

impl GlanceTable {
    /// Writes nothing if it has no rows.
    pub fn write(&self, subject: &str, rows: usize, out: &mut impl Write) -> io::Result<()> {
        if !self.rows.is_empty() {
            let subject = shortened(subject, LONGEST_SHOWN_NAME);
            writeln!(out, "\n{}  {subject}", self.headings)?;
        }
        self.rows.iter().take(rows).try_for_each(|row| {
            let name = shortened(&row.name, LONGEST_SHOWN_NAME);
            writeln!(out, "{}  {name}", row.figures)
        })
    }

    fn of_parts(view: &View, subject: &'static str, parts: &[Part]) -> Self {
        let row = |part: &Part| GlanceRow {
            figures: format!(
                "{:>7.2}% {:>10}",
                part.percent,
                spell(part.amount, view.unit())
            ),
            name: part.name.to_owned(),
        };
        Self {
            headings: format!("{:>8} {:>10}", "share", view.amount_heading()),
            subject,
            rows: parts.iter().map(row).collect(),
        }
    }

    fn of_methods(view: &View, summary: &Summary, measure: Measure) -> Self {
        let (methods, amount_of): (_, fn(&MethodFigures) -> u64) = match measure {
            Measure::Own => (&summary.by_self, |method| method.own),
            Measure::Total => (&summary.by_total, |method| method.total),
        };
        let row = |method: &MethodFigures| {
            let (own, total) = (method.own_percent, method.total_percent);
            let amount = spell(amount_of(method), view.unit());
            GlanceRow {
                figures: format!("{own:>7.2}% {total:>7.2}% {amount:>10}"),
                name: method.name.to_owned(),
            }
        };
        Self {
            headings: format!("{:>8} {:>8} {:>10}", "self", "total", view.amount_heading()),
            subject: match measure {
                Measure::Own => "method, by self",
                Measure::Total => "method, by total",
            },
            rows: methods.iter().map(row).collect(),
        }
    }
}

fn total_of(view: &View, summary: &Summary) -> String {
    let event = view.java_metric().map_or(Event::CPU, |java| java.event());
    let amount = match (summary.cpu_seconds, summary.cores) {
        (Some(seconds), Some(cores)) if event.java.is_none() => {
            format!("{seconds:.2} s {}, or {cores:.2} cores", event.meaning)
        }
        _ if event.java.is_none() => "too short a time for a rate".to_owned(),
        _ => format!("{} {}", view.spell_with_unit(summary.amount), event.meaning),
    };
    let samples = spell_count(summary.samples, "sample");
    let seconds = view.duration().as_secs_f64();
    format!("{}: {samples} in {seconds:.1} s, {amount}", event.name)
}

/// One line, without what has not been measured.
fn facts_in_brief(jvm: &JvmFacts) -> String {
    let bytes = |bytes| spell(bytes, Unit::Bytes);
    let limit = jvm
        .heap_limit_bytes
        .map(|limit| format!(" of {}", bytes(limit)));
    let stops = |noun, stops: Stops| match stops.count {
        0 => format!("no {noun}"),
        count => format!(
            "{} ({})",
            spell_count(count, noun),
            spell_seconds(stops.seconds)
        ),
    };
    let throttled = jvm.throttled_seconds.filter(|&seconds| seconds > 0.0);
    let facts = [
        (!jvm.deadlocks.is_empty()).then(|| "DEADLOCK".to_owned()),
        throttled.map(|seconds| format!("CPU throttled for {}", spell_seconds(seconds))),
        jvm.heap_used_bytes
            .map(|used| format!("heap {}{}", bytes(used), limit.unwrap_or_default())),
        jvm.collector.clone(),
        jvm.gc_pauses.map(|pauses| stops("GC pause", pauses)),
        jvm.safepoints.map(|all| stops("safepoint", all)),
    ];
    Vec::from_iter(facts.into_iter().flatten()).join(", ")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::Time;
    use crate::model::profile::{Amount, Filter, Observation, ProfileBuilder, Timing};
    use crate::model::{FrameKind, FrameTable, Metric, Reach, SpanContext, Task};

    /// Each sample has a thread, a stack that starts at its root, and a weight.
    fn profile_of(samples: &[(&str, &str, u64)]) -> Profile {
        let metrics = vec![Metric::named("cpu", Unit::Samples, Reach::Everything)];
        let span = Time::ORIGIN..Time::ORIGIN;
        let mut builder =
            ProfileBuilder::new(metrics.into(), span, Filter::default(), Timing::None);
        let mut table = FrameTable::default();
        for &(thread, stack, weight) in samples {
            let frame = |name| table.add_plain_frame(name, FrameKind::Interpreted);
            let stack = Vec::from_iter(stack.rsplit(';').map(frame));
            let observation = Observation {
                metric: 0.into(),
                thread: builder.add_thread(Thread {
                    task: Task::default(),
                    name: thread.to_owned(),
                }),
                time: Time::ORIGIN,
                spans: SpanContext::NONE,
                amount: Amount {
                    samples: 1,
                    weight,
                    thousandths: 0,
                },
            };
            builder.add(observation, &table, &stack);
        }
        builder.finish()
    }

    fn words_of(table: &GlanceTable) -> Vec<String> {
        let words = |row: &GlanceRow| {
            let figures = Vec::from_iter(row.figures.split_whitespace()).join(" ");
            format!("{figures} {}", row.name)
        };
        table.rows.iter().map(words).collect()
    }

    #[test]
    fn periods_add_up_by_name_and_a_name_matches_only_itself() {
        let first = profile_of(&[("web-1", "run;a;read", 4), ("web-10", "run;reader", 1)]);
        let second = profile_of(&[("web-10", "b;read;read", 3), ("web-1", "run;a;read", 2)]);
        let sum = Profile::sum(&[&first, &second], Duration::from_secs(2), |_| true);
        let all = Question {
            profile: &sum,
            metric: 0.into(),
            thread: None,
            only_java: false,
        };
        let glance = all.glance(Measure::Own);
        assert!(glance.total.starts_with("cpu: 10 samples in 2.0 s"));
        assert_eq!(
            words_of(&glance.threads),
            ["60.00% 6 web-1", "40.00% 4 web-10"]
        );
        let methods = ["90.00% 90.00% 9 read", "10.00% 10.00% 1 reader"];
        assert_eq!(words_of(&glance.methods), methods);
        assert_eq!(
            words_of(&all.callers_of("read")),
            ["66.67% 6 a", "33.33% 3 b"]
        );

        let one = Question {
            thread: Some("web-1"),
            ..all
        };
        let glance = one.glance(Measure::Own);
        assert_eq!(glance.threads.rows.len(), 2);
        assert_eq!(words_of(&glance.methods), ["100.00% 100.00% 6 read"]);
        assert_eq!(words_of(&one.callers_of("read")), ["100.00% 6 a"]);
    }
}
