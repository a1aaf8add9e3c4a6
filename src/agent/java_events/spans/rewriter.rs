//! Which classes get hooks, and what has come of that.

use std::collections::VecDeque;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::hooks::{KnownClass, for_traced_method};
use super::thread_log::Source;
use super::traced::MethodPattern;
use crate::agent::jvmti::ClassRewriter;
use crate::formats::class_file::{ClassFile, MALFORMED, Refusal};
use crate::reader::from_modified_utf8;

/// So many names can be traced at once, and so many in the life of a JVM. Overloads share a name.
const MOST_TRACED: usize = 1000;
const MOST_NUMBERS: usize = i16::MAX as usize;
const MOST_PROBLEMS: usize = 4;

#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    pub library_spans: bool,
    pub patterns: Vec<MethodPattern>,
    /// These have made too many spans.
    pub dropped: FxHashSet<Source>,
}

impl Rules {
    pub fn wants(&self, source: Source) -> bool {
        (self.library_spans || matches!(source, Source::Traced(_)))
            && !self.dropped.contains(&source)
    }

    fn known<'a>(&self, class: &'a str) -> Option<KnownClass<'a>> {
        KnownClass::of(class).filter(|&known| {
            self.wants(if known == KnownClass::Library {
                Source::Library
            } else {
                Source::OpenTelemetry
            })
        })
    }

    pub fn may_change(&self, class: &str) -> bool {
        self.known(class).is_some()
            || self
                .patterns
                .iter()
                .any(|pattern| pattern.matches_class(class))
    }
}

/// Threads that load classes take this lock, for no longer than it takes to rewrite one. The JVM is not called under it.
#[derive(Default)]
pub struct Rewriter(pub Mutex<RewriterState>);

#[derive(Default)]
pub struct RewriterState {
    pub rules: Rules,
    /// The classes that have hooks, each with their sources.
    pub changed: FxHashMap<String, FxHashSet<Source>>,
    /// The patterns that have matched a method.
    pub matched: FxHashSet<String>,
    pub has_found_library: bool,
    /// A scope that is entered could also be left unseen.
    pub has_unhooked_scopes: bool,
    /// The name of each traced method, by its number. Old code may use a number for good.
    pub names: Vec<String>,
    numbers: FxHashMap<String, u16>,
    traced: FxHashSet<u16>,
    told: FxHashSet<String>,
    pub problems: VecDeque<String>,
}

impl ClassRewriter for Rewriter {
    fn rewrite(&self, name: &str, file: &[u8]) -> Option<Vec<u8>> {
        let mut state = self.0.lock();
        state.rules.may_change(name).then_some(())?;
        state.rewrite(name, file).unwrap_or_else(|refusal| {
            state.refuse(name, refusal);
            None
        })
    }
}

impl RewriterState {
    /// For the start of a recording, when no other has spans.
    pub fn forget_findings(&mut self) {
        *self = Self {
            names: std::mem::take(&mut self.names),
            numbers: std::mem::take(&mut self.numbers),
            changed: std::mem::take(&mut self.changed),
            ..Self::default()
        };
    }

    pub fn refuse(&mut self, class: &str, reason: &str) {
        self.has_unhooked_scopes |= matches!(
            KnownClass::of(class),
            Some(KnownClass::Storage(_) | KnownClass::Scope(_))
        );
        self.tell(format!(
            "{} makes no spans, since {reason}. Trace a caller instead",
            class.replace('/', ".")
        ));
    }

    fn tell(&mut self, problem: String) {
        if self.told.len() < MOST_PROBLEMS && self.told.insert(problem.clone()) {
            self.problems.push_back(problem);
        }
    }

    fn rewrite(&mut self, name: &str, file: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
        let mut class = ClassFile::parse(file).ok_or(MALFORMED)?;
        let sources = if let Some(known) = self.rules.known(name) {
            self.has_found_library |= matches!(known, KnownClass::Library | KnownClass::SdkSpan(_));
            known.add_hooks(&mut class)?;
            vec![if known == KnownClass::Library {
                Source::Library
            } else {
                Source::OpenTelemetry
            }]
        } else {
            self.trace_methods(name, &mut class)
        };
        let new = class.finish()?;
        if new.is_some() {
            self.changed
                .entry(name.to_owned())
                .or_default()
                .extend(sources);
        }
        Ok(new)
    }

    fn trace_methods(&mut self, class_name: &str, class: &mut ClassFile) -> Vec<Source> {
        let patterns = Vec::from_iter(
            self.rules
                .patterns
                .iter()
                .filter(|pattern| pattern.matches_class(class_name))
                .cloned(),
        );
        let mut sources = Vec::new();
        for method in class
            .methods
            .clone()
            .iter()
            .filter(|method| method.is_ordinary())
        {
            let name = from_modified_utf8(method.name);
            let matching = Vec::from_iter(
                patterns
                    .iter()
                    .filter(|pattern| pattern.matches_method(&name)),
            );
            self.matched
                .extend(matching.iter().map(|pattern| pattern.text.clone()));
            let name = format!("{}.{name}", class_name.replace('/', "."));
            if !matching.is_empty()
                && let Some(number) = self.number_of(&name)
                && self.rules.wants(Source::Traced(number))
            {
                let insertion = for_traced_method(&mut class.pool, number);
                match class.insert(method, &insertion) {
                    Ok(()) => sources.push(Source::Traced(number)),
                    Err(refusal) => self.refuse(&name, refusal),
                }
            }
        }
        sources
    }

    fn number_of(&mut self, name: &str) -> Option<u16> {
        let known = self.numbers.get(name).copied();
        if known.is_some_and(|number| self.traced.contains(&number)) {
            return known;
        }
        if self.traced.len() == MOST_TRACED || (known.is_none() && self.names.len() == MOST_NUMBERS)
        {
            self.tell(format!("--trace matches more than {MOST_TRACED} methods, and the others make no spans. Name fewer"));
            return None;
        }
        let number = known.unwrap_or_else(|| {
            self.numbers
                .insert(name.to_owned(), self.names.len() as u16);
            self.names.push(name.to_owned());
            self.names.len() as u16 - 1
        });
        self.traced.insert(number);
        Some(number)
    }
}
