//! The command that answers the question which a finding raises.
//!
//! It must work when pasted, so it reads the same input if that has the event, and records only a
//! JVM that still runs. It never repeats a recorded command line, which may hold secrets.

use crate::model::JavaMetric;
use crate::output::report::View;

/// What a finding must know of the call that its report is made for.
#[derive(Default)]
pub struct ReportInput {
    /// The flags that make `report` read the same input and time again. `None` for a stream.
    pub flags: Option<Vec<String>>,
    /// Only some processes have been chosen.
    pub has_pids: bool,
    /// Some threads or stacks have been left out.
    pub is_filtered: bool,
    /// The JVMs of the profile that can be recorded again.
    pub running_jvms: Vec<u32>,
    /// The input's `lock` event, if the report is of another.
    pub lock_waits: Option<Box<View>>,
}

#[derive(Clone, Copy)]
pub struct Question {
    /// The words after "To see".
    pub subject: &'static str,
    /// The event that has the answer.
    pub event: &'static str,
    /// The flags that shape the report on that event.
    pub shape: &'static [&'static str],
    /// The input's own samples of the event are no answer.
    pub needs_later_recording: bool,
}

impl Question {
    pub fn of(event: &'static str, subject: &'static str) -> Self {
        Self {
            subject,
            event,
            shape: &["--format", "tree"],
            needs_later_recording: false,
        }
    }

    pub fn advice_and_command(self, view: &View, pid: Option<u32>) -> (String, Option<String>) {
        let subject = self.subject;
        if view.has_event(self.event) && !self.needs_later_recording {
            let flags = [&["-e", self.event], self.shape].concat();
            let command = report_command(view, pid, &flags);
            let manner = match command {
                Some(_) => String::new(),
                None => format!(", report with {}", quoted(&flags)),
            };
            return (format!("To see {subject}{manner}"), command);
        }

        let recorded = self.flags_of_record().join(" ");
        if let Some(pid) = pid.filter(|pid| view.input.running_jvms.contains(pid)) {
            // The default name might be that of the recording which the other findings name.
            let data = format!("{}-{pid}.data", self.event.replace(':', "-"));
            let shape = quoted(self.shape);
            let command =
                format!("jitprof record -p {pid} -d 10s {recorded} --data {data} {shape} -o -");
            return (format!("To see {subject}"), Some(command));
        }

        let manner = if self.needs_later_recording {
            "a longer run, and leave out its start with -D".to_owned()
        } else {
            format!("again with {recorded}")
        };
        let command = report_command(view, pid, &["-o", "overview.html"]);
        let meanwhile = command
            .as_ref()
            .map_or("", |_| ". For all that this profile has");
        (
            format!("To see {subject}, record {manner}{meanwhile}"),
            command,
        )
    }

    fn flags_of_record(self) -> Vec<&'static str> {
        match JavaMetric::by_name(self.event) {
            Some(JavaMetric::Holders) => vec!["--holders"],
            Some(JavaMetric::LiveNativeMemory) => {
                vec!["-e", JavaMetric::NativeMemory.name(), "--live"]
            }
            _ => vec!["-e", self.event],
        }
    }
}

/// The flags are our own, so they have no NUL, which alone cannot be quoted.
fn quoted(flags: &[&str]) -> String {
    shlex::try_join(flags.iter().copied()).unwrap_or_default()
}

fn report_command(view: &View, pid: Option<u32>, flags: &[&str]) -> Option<String> {
    let input = view.input.flags.as_ref()?.iter().map(String::as_str);
    let one_of_several = pid.filter(|_| view.jvms.len() > 1 || view.input.has_pids);
    let pid = one_of_several.map(|pid| ["--pid".to_owned(), pid.to_string()]);
    let words = ["jitprof", "report"].into_iter().chain(input);
    let words = words
        .chain(pid.iter().flatten().map(String::as_str))
        .chain(flags.iter().copied());
    shlex::try_join(words).ok()
}
