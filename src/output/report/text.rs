//! A profile's summary as tables. The findings and the tables that answer the user's question come
//! first.

use std::io::{self, Write};

use super::findings::Finding;
use super::pruned_tree::{PrunedTree, Row};
use super::sides::percent;
use super::summary::{MethodFigures, Part, Summary};
use super::view::View;
use super::{amounts, facts};
use crate::model::profile::Relation;
use crate::model::{Event, JavaMetric, Unit};

struct TextWriter<'a, Out> {
    view: &'a View,
    out: &'a mut Out,
}

pub fn write<'a>(view: &'a View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let summary = Summary::of(view, rows);
    let (noun, plural) = view.grouping.nouns();
    let mut writer = TextWriter { view, out };

    writer.write_header(&summary)?;
    writer.write_findings(&summary.findings)?;
    if let Some(focus) = &view.focus {
        for (side, parts) in [("Callers", &summary.callers), ("Callees", &summary.callees)] {
            writer.write_parts(&format!("{side} of {}", focus.pattern), noun, parts)?;
        }
    }
    let has_paths = view.java_metric() == Some(JavaMetric::HeapHolders);
    if has_paths {
        writer.write_tree(&PrunedTree::of(view, rows))?;
    }
    if let Some(metric) = view.java_metric() {
        let subject = metric.event().label;
        writer.write_parts(&format!("By {subject}"), subject, &summary.labels)?;
    }
    writer.write_parts(
        &format!("Hot Java {plural}, each with the native code that it calls"),
        noun,
        &summary.hot_java,
    )?;
    if !has_paths {
        let title = |measure| format!("Top {plural} by {measure} {}", view.quantity());
        writer.write_methods(&title("self"), &summary.by_self, |method| method.own)?;
        let (all, pruned) = (&summary.by_total, &summary.by_total_pruned);
        let name = |method: &MethodFigures<'a>| method.name;
        let note = if all.iter().map(name).eq(pruned.iter().map(name)) {
            ""
        } else {
            ", without those that only pass through"
        };
        writer.write_methods(&(title("total") + note), pruned, |method| method.total)?;
    }
    writer.write_activities(&summary)?;
    for jvm in view.jvms.iter().take(rows) {
        writeln!(writer.out, "\n{}", facts::lines(jvm).join("\n"))?;
    }
    Ok(())
}

pub fn write_tree(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let mut writer = TextWriter { view, out };
    writer.write_header(&Summary::header_of(view))?;
    writer.write_tree(&PrunedTree::of(view, rows))
}

impl<Out: Write> TextWriter<'_, Out> {
    fn write_header(&mut self, summary: &Summary) -> io::Result<()> {
        let Self { view, out } = self;
        write!(out, "{}", amounts::spell_count(summary.samples, "sample"))?;
        if let Some((event, seconds)) = summary.event.zip(summary.duration_seconds) {
            write!(out, " of {event} over {seconds:.2} s")?;
        }
        if let Some([start, end]) = view.dates() {
            let day = if start.date() == end.date() {
                ""
            } else {
                "%F "
            };
            write!(
                out,
                ", from {} to {}",
                start.strftime("%F %T"),
                end.strftime(&format!("{day}%T %Z"))
            )?;
        }
        if let Some(seconds) = summary.cpu_seconds {
            write!(out, "\n{seconds:.2} s {}", Event::CPU.meaning)?;
        }
        if let Some(cores) = summary.cores {
            write!(out, ", or {cores:.2} cores")?;
        }
        if let Some(metric) = view.java_metric() {
            let meaning = metric.event().meaning;
            write!(out, "\n{} {meaning}", view.spell_with_unit(summary.amount))?;
        }
        if let Some(focus) = &view.focus {
            let share = percent(summary.amount, focus.whole);
            write!(
                out,
                "\nThat is the {share:.2}% of the profile that has {}",
                focus.pattern
            )?;
        }
        if !summary.other_events.is_empty() {
            write!(
                out,
                "\nOther events, for --event: {}",
                summary.other_events.join(", ")
            )?;
        }
        writeln!(out)
    }

    /// A command has a line to itself, so that it can be pasted.
    fn write_findings(&mut self, findings: &[Finding]) -> io::Result<()> {
        if !findings.is_empty() {
            writeln!(self.out, "\nFindings")?;
        }
        for finding in findings {
            writeln!(self.out, "- {}", finding.text.replace('\n', "\n  "))?;
            match &finding.command {
                Some(command) => writeln!(self.out, "  {}:\n    {command}", finding.advice)?,
                None => writeln!(self.out, "  {}", finding.advice)?,
            }
        }
        Ok(())
    }

    fn write_tree<'a>(&mut self, tree: &'a PrunedTree) -> io::Result<()> {
        let whole = self.view.total_weights().first;
        if self.view.java_metric() == Some(JavaMetric::HeapHolders) {
            let part = |row: &'a Row| Part {
                count: (row.total.thousandths > 0).then(|| row.total.count()),
                ..Part::new(&row.name, row.total.weight, whole)
            };
            let parts = Vec::from_iter(tree.rows.iter().map(part));
            return self.write_parts("What holds it", "holder", &parts);
        }
        let pruning = format!("without branches below {}%", tree.threshold);
        // The stacks have lost what the method calls, so its self time is unknown.
        if self.view.is_focused_on(Relation::Callers) {
            let part = |row: &'a Row| Part::new(&row.name, row.total.weight, whole);
            let parts = Vec::from_iter(tree.rows.iter().map(part));
            let (noun, _) = self.view.grouping.nouns();
            return self.write_parts(&format!("Tree of callers, {pruning}"), noun, &parts);
        }
        let figures =
            |row: &'a Row| MethodFigures::new(&row.name, row.own, row.total.weight, whole);
        let methods = Vec::from_iter(tree.rows.iter().map(figures));
        if methods.is_empty() && whole > 0 {
            writeln!(self.out, "\nThe tree is empty {pruning}, or beyond --top")?;
        }
        self.write_methods(&format!("Call tree, {pruning}"), &methods, |method| {
            method.total
        })
    }

    fn write_parts(&mut self, title: &str, subject: &str, parts: &[Part]) -> io::Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let has_counts = parts.iter().any(|part| part.count.is_some());
        let count_column = |text: &str| {
            if has_counts {
                format!(" {text:>12}")
            } else {
                String::new()
            }
        };
        let java = self.view.metric.as_ref().and_then(|metric| metric.java);
        let counted = count_column(match (java, self.view.unit()) {
            (Some(JavaMetric::NativeMemory | JavaMetric::LiveNativeMemory), _) => "blocks",
            (_, Unit::Bytes) => "objects",
            _ => "waits",
        });
        let amount_heading = self.view.amount_heading();

        writeln!(
            self.out,
            "\n{title}\n{:>8} {amount_heading:>12}{counted}  {subject}",
            "share"
        )?;
        for part in parts {
            let amount = amounts::spell(part.amount, self.view.unit());
            let count = count_column(
                &part
                    .count
                    .map_or("unknown".to_owned(), |count| count.to_string()),
            );
            writeln!(
                self.out,
                "{:>7.2}% {amount:>12}{count}  {}",
                part.percent, part.name
            )?;
        }
        Ok(())
    }

    fn write_methods(
        &mut self,
        title: &str,
        methods: &[MethodFigures],
        amount_of: fn(&MethodFigures) -> u64,
    ) -> io::Result<()> {
        if methods.is_empty() {
            return Ok(());
        }
        let amount_heading = self.view.amount_heading();
        let (noun, _) = self.view.grouping.nouns();
        writeln!(self.out, "\n{title}")?;
        writeln!(
            self.out,
            "{:>8} {:>8} {amount_heading:>12}  {noun}",
            "self", "total"
        )?;
        for method in methods {
            let amount = amounts::spell(amount_of(method), self.view.unit());
            writeln!(
                self.out,
                "{:>7.2}% {:>7.2}% {amount:>12}  {}",
                method.own_percent, method.total_percent, method.name
            )?;
        }
        Ok(())
    }

    fn write_activities(&mut self, summary: &Summary) -> io::Result<()> {
        if summary.activities.is_empty() {
            return Ok(());
        }
        writeln!(self.out, "\nWhere the time went")?;
        let unmeasured = if summary.event.is_some() {
            "not sampled"
        } else {
            "not known"
        };
        for activity in &summary.activities {
            match activity.percent.zip(activity.amount) {
                Some((percent, amount)) => {
                    writeln!(self.out, "{percent:>7.2}% {amount:>12}  {}", activity.name)?;
                }
                None => writeln!(self.out, "{unmeasured:>21}  {}", activity.name)?,
            }
        }
        Ok(())
    }
}
