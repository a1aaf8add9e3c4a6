//! Spans. `rewriter.rs` adds the `hooks` to classes for as long as a recording wants them, and the hooks write to their threads'
//! `logs`. The command joins those to its samples by time.

mod hooks;
mod logs;
mod messages;
mod rewriter;
mod thread_log;
mod traced;

use std::sync::atomic::Ordering;
use std::time::Duration;

pub use logs::SPAN_LOGS;
use parking_lot::Mutex;
use rewriter::{Rewriter, Rules};
use rustc_hash::FxHashMap;
use thread_log::Source;
use traced::MethodPattern;

use super::EventSource;
use crate::agent::feature::Context;
use crate::agent::jvmti::{JClass, Jvmti, JvmtiError, JvmtiEvent, LocalFrame};
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::model::SpanLog;
use crate::sys::clock;

/// When more spans than this end within a second, their busiest source is turned off.
const MOST_SPANS_PER_SECOND: u64 = 250_000;

pub struct Spans {
    context: &'static Context,
    pub rewriter: Rewriter,
    /// Only the holder of the hub's lock takes this one.
    control: Mutex<Control>,
}

#[derive(Default)]
struct Control {
    /// The environment that has the rewriter, once the hooks' class is there.
    rewriting: Option<Result<Jvmti, JvmtiError>>,
    patterns: Vec<MethodPattern>,
    /// How many spans each source has made since `second_start`.
    counts: FxHashMap<Source, u64>,
    second_start: Time,
    lost: u64,
}

impl Spans {
    pub fn new(context: &'static Context) -> Self {
        Self {
            context,
            rewriter: Rewriter::default(),
            control: Mutex::default(),
        }
    }

    /// For the next `switch`.
    pub fn set_traced<'a>(&self, patterns: impl Iterator<Item = &'a String>) {
        self.control.lock().patterns = patterns.map(|text| MethodPattern::new(text)).collect();
    }

    /// Empties the logs. Each list fits a message.
    pub fn take_logs(&self) -> Vec<Vec<SpanLog>> {
        let all = SPAN_LOGS.take_all();
        let mut control = self.control.lock();
        for (_, records) in &all {
            control.lost += records.lost;
            for (source, _) in &records.ended {
                *control.counts.entry(*source).or_default() += 1;
            }
        }
        messages::pack(all, |method| {
            self.rewriter
                .0
                .lock()
                .names
                .get(usize::from(method))
                .cloned()
        })
    }

    /// Says what a recording has asked for and not found so far. The thread may call the JVM.
    pub fn what_is_missing(&self, library_spans: bool, patterns: &[String]) -> Vec<String> {
        let state = self.rewriter.0.lock();
        let lacks_library = library_spans && !state.has_found_library;
        let unmatched = Vec::from_iter(
            patterns
                .iter()
                .filter(|&text| !state.matched.contains(text)),
        );
        drop(state);
        let explain = |text: &&String| {
            let nearest = self
                .context
                .jvm
                .with_frame(|frame| MethodPattern::new(text).nearest_names(frame));
            format!(
                "--trace {text} matches no method that has code in a loaded class, outside java.lang and jdk.internal. The nearest are {}",
                nearest.unwrap_or_default().join(", ")
            )
        };
        let library = "--spans has found no span of OpenTelemetry's SDK or of jitprof.Span so far. --trace Class.method needs neither";
        unmatched
            .iter()
            .map(explain)
            .chain(lacks_library.then(|| library.to_owned()))
            .collect()
    }

    /// Gives the classes the hooks that `rules` ask for, and no others. `is_affected` gets a class and its hooks' sources.
    fn apply(&self, jvm: Jvmti, rules: Rules, is_affected: impl Fn(&str, &[Source]) -> bool) {
        let is_on = rules.library_spans || !rules.patterns.is_empty();
        let (library, scopes) = (
            rules.wants(Source::Library),
            rules.wants(Source::OpenTelemetry),
        );
        self.rewriter.0.lock().rules = rules;
        if is_on {
            // This fails only if the JVM is exiting.
            let _ = jvm.enable(JvmtiEvent::ClassFileLoadHook);
        } else {
            jvm.disable(JvmtiEvent::ClassFileLoadHook);
        }
        // A span must not begin while its end could go unseen. So a flag is cleared before the hooks go, and set after they come.
        let flags = [
            (&SPAN_LOGS.is_on, is_on),
            (&SPAN_LOGS.follows_library, library),
            (&SPAN_LOGS.follows_scopes, scopes),
        ];
        for (flag, _) in flags.iter().filter(|(_, is_wanted)| !is_wanted) {
            if flag.swap(false, Ordering::Relaxed) {
                SPAN_LOGS.reset();
            }
        }
        jvm.with_frame(|frame| self.retransform(frame, is_affected));
        for (flag, is_wanted) in flags {
            flag.store(is_wanted, Ordering::Relaxed);
        }
    }

    fn retransform(&self, frame: LocalFrame, is_affected: impl Fn(&str, &[Source]) -> bool) {
        // Mount events need the field with a thread's id, and cannot look for it.
        frame
            .platform_threads()
            .first()
            .and_then(|&thread| frame.id_of(thread));
        let mut classes = frame.modifiable_classes();
        let changed = self.rewriter.0.lock().changed.clone();
        classes.retain(|(_, name)| {
            is_affected(
                name,
                &Vec::from_iter(changed.get(name).into_iter().flatten().copied()),
            )
        });
        let mut state = self.rewriter.0.lock();
        let loaded = Vec::from_iter(classes.iter().map(|(class, _)| *class));
        for (_, name) in &classes {
            state.changed.remove(name);
        }
        drop(state);
        let retransform = |classes: &[JClass]| frame.jvm.retransform(classes);
        if !loaded.is_empty() && retransform(&loaded).is_err() {
            for (class, name) in &classes {
                if let Err(error) = retransform(&[*class]) {
                    self.rewriter.0.lock().refuse(name, &error.to_string());
                }
            }
        }
    }

    /// Turns off the busiest sources while there are too many spans, and says so.
    fn limit_rate(&self) -> Option<String> {
        let mut control = self.control.lock();
        let jvm = control.rewriting?.ok()?;
        let mut rules = self.rewriter.0.lock().rules.clone();
        control.counts.retain(|&source, _| rules.wants(source));
        let mut busiest = Vec::new();
        // Halving the count leaves the rest of the second some room.
        if control.counts.values().sum::<u64>() > MOST_SPANS_PER_SECOND {
            while control.counts.values().sum::<u64>() > MOST_SPANS_PER_SECOND / 2 {
                let (&source, _) = control.counts.iter().max_by_key(|&(_, count)| count)?;
                control.counts.remove(&source);
                busiest.push(source);
            }
        }
        if clock::now().since(control.second_start) >= Duration::from_secs(1) {
            (control.second_start, control.counts) = (clock::now(), FxHashMap::default());
        }
        let name = match *busiest.first()? {
            Source::Traced(method) => self
                .rewriter
                .0
                .lock()
                .names
                .get(usize::from(method))?
                .clone(),
            Source::Library => "jitprof.Span".to_owned(),
            Source::OpenTelemetry => "OpenTelemetry".to_owned(),
        };
        rules.dropped.extend(&busiest);
        self.apply(jvm, rules, |_, sources| {
            sources.iter().any(|source| busiest.contains(source))
        });
        let others = if busiest.len() > 1 {
            format!(" and of {} more", busiest.len() - 1)
        } else {
            String::new()
        };
        Some(format!(
            "more than {MOST_SPANS_PER_SECOND} spans have ended within a second, so those of {name}{others} are not recorded from here on. Make spans of longer pieces of work"
        ))
    }
}

impl EventSource for Spans {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        if !earlier.spans && !wanted.spans {
            return Ok(());
        }
        let mut control = self.control.lock();
        let jvm = self.context.jvm;
        let jvm = control
            .rewriting
            .get_or_insert_with(|| {
                jvm.define_span_hooks()
                    .and_then(|()| jvm.new_for_rewriting())
            })
            .map_err(|error| {
                format!("spans are not recorded until the JVM is restarted: {error}")
            })?;
        let mut state = self.rewriter.0.lock();
        if !earlier.spans {
            state.forget_findings();
            (control.counts, control.lost) = Default::default();
        }
        let old = state.rules.clone();
        drop(state);
        let rules = Rules {
            library_spans: wanted.library_spans,
            patterns: control.patterns.clone(),
            dropped: old.dropped.clone(),
        };
        if rules != old {
            let new = rules.clone();
            self.apply(jvm, rules, |class, sources| {
                !sources.is_empty() || new.may_change(class)
            });
        }
        Ok(())
    }

    fn poll(&self) -> Result<(), String> {
        if !SPAN_LOGS.is_on.load(Ordering::Relaxed) {
            return Ok(());
        }
        if self.rewriter.0.lock().has_unhooked_scopes
            && SPAN_LOGS.follows_scopes.swap(false, Ordering::Relaxed)
        {
            SPAN_LOGS.reset();
        }
        let problem = self.limit_rate();
        let lost = std::mem::take(&mut self.control.lock().lost);
        let loss = || {
            (lost > 0).then(|| "some spans came faster than jitprof could take them, so they are missing, and their samples have no span".to_owned())
        };
        problem
            .or_else(loss)
            .or_else(|| self.rewriter.0.lock().problems.pop_front())
            .map_or(Ok(()), Err)
    }
}
