//! Each method's deoptimisations and traps, from the JVM's own counts.

use std::cmp::Reverse;
use std::fmt;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::RecordedCode;
use super::history::MethodKey;
use crate::analysis::codemap::DumpMethod;
use crate::base::Time;
use crate::base::text::single_line;
use crate::formats::meta::{self, MOST_COUNTED_TRAPS, MethodTraps};

/// A method is shown with the traps of at most this many that are inlined there.
const MOST_INLINED: usize = 256;
/// A reason is shown with at most this many lines.
const MOST_LINES: usize = 255;

/// How often something has happened since the JVM began.
#[derive(Clone, Copy)]
pub struct Occurrences {
    pub all: u64,
    /// How many of them were before the recording. `None` if that is unknown.
    pub earlier: Option<u64>,
}

/// The traps for one reason in one method's bytecodes, wherever those were compiled.
#[derive(Clone)]
pub struct Traps {
    /// The inlined method that has them. `None` for a method's own.
    pub inlined: Option<String>,
    pub reason: String,
    pub count: Occurrences,
    /// The JVM has stopped counting.
    pub is_capped: bool,
    /// Each of these has had one or more. There may be others.
    pub lines: Vec<u32>,
    /// Each of these has had a trap for one of the method's reasons, but the JVM has not kept for which.
    pub other_lines: Vec<u32>,
}

#[derive(Clone)]
pub struct Deoptimisations {
    /// How often C2's code of the method was thrown away.
    pub count: Occurrences,
    /// The method's own come first, and then those with the highest counts.
    pub traps: Vec<Traps>,
}

impl Occurrences {
    const NONE: Self = Self {
        all: 0,
        earlier: Some(0),
    };

    fn add(&mut self, count: meta::Count, knows_earlier: bool) {
        self.all += u64::from(count.all);
        let earlier = self.earlier.filter(|_| knows_earlier || count.all == 0);
        self.earlier = earlier.map(|sum| sum + u64::from(count.earlier.min(count.all)));
    }

    /// How many are known to be in the recording.
    pub fn recorded(self) -> u64 {
        self.earlier.map_or(0, |earlier| self.all - earlier)
    }
}

/// Such as `unstable_if in Parser.next(), at line 41`.
impl fmt::Display for Traps {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.reason)?;
        if let Some(method) = &self.inlined {
            write!(formatter, " in {method}")?;
        }
        for (words, lines) in [("at", &self.lines), ("perhaps at", &self.other_lines)] {
            let numbers = Vec::from_iter(lines.iter().map(u32::to_string));
            let plural = if lines.len() > 1 { "s" } else { "" };
            if !lines.is_empty() {
                write!(formatter, ", {words} line{plural} {}", numbers.join(", "))?;
            }
        }
        Ok(())
    }
}

/// The counts of all methods that have one name.
struct Sum {
    method: DumpMethod,
    count: Occurrences,
    traps: IndexMap<String, Traps, FxBuildHasher>,
    inlined: Vec<DumpMethod>,
}

impl Sum {
    fn add(&mut self, method: DumpMethod, counts: &MethodTraps) {
        self.count.add(counts.deoptimisations, counts.knows_earlier);
        for part in &counts.traps {
            let sum = self.traps.entry(part.reason.clone());
            let sum = sum.or_insert_with(|| Traps {
                inlined: None,
                reason: single_line(&part.reason).into_owned(),
                count: Occurrences::NONE,
                is_capped: false,
                lines: Vec::new(),
                other_lines: Vec::new(),
            });
            sum.count.add(part.count, counts.knows_earlier);
            sum.is_capped |= part.count.all >= MOST_COUNTED_TRAPS;
            add_lines(&mut sum.lines, &part.lines);
            if part.lines.len() < part.count.all as usize {
                add_lines(&mut sum.other_lines, &counts.other_lines);
            }
        }
        let inlined = counts.inlined.iter().map(|&id| DumpMethod {
            dump: method.dump,
            method: id,
        });
        self.inlined.extend(inlined);
    }
}

fn add_lines(lines: &mut Vec<u32>, more: &[u32]) {
    lines.extend(more.iter().take(MOST_LINES));
    lines.sort_unstable();
    lines.dedup();
    lines.truncate(MOST_LINES);
}

impl RecordedCode {
    /// When the counts of the JVM that was read longest ago were last read. `None` if those of any JVM never were.
    pub(super) fn traps_read_at(&self) -> Option<Time> {
        self.jvms().map(|(_, dump)| dump.traps_read_at).min()?
    }

    /// Of each method for which the JVM has counted anything.
    pub(super) fn deoptimisations(&self) -> Vec<(DumpMethod, Deoptimisations)> {
        let mut sums = FxHashMap::<MethodKey, Sum>::default();
        for (_, dump) in self.jvms() {
            // A method that was forgotten and read again has a second id.
            let mut latest = FxHashMap::default();
            for counts in &dump.traps {
                let method = DumpMethod {
                    dump: dump.id,
                    method: counts.method,
                };
                latest.insert((self.key_of(method), counts.address), (method, counts));
            }
            for ((key, _), (method, counts)) in latest {
                let sum = sums.entry(key).or_insert_with(|| Sum {
                    method,
                    count: Occurrences::NONE,
                    traps: IndexMap::default(),
                    inlined: Vec::new(),
                });
                sum.add(method, counts);
            }
        }

        let with_inlined = |(own_key, sum): (&MethodKey, &Sum)| {
            let mut traps = Vec::from_iter(sum.traps.values().cloned());
            let inlined = sum.inlined.iter().map(|&id| (self.key_of(id), id));
            let inlined: FxHashMap<_, _> = inlined.take(MOST_INLINED).collect();
            for (key, method) in inlined {
                let of_inlined = sums.get(&key).filter(|_| key != *own_key);
                let of_inlined = of_inlined.iter().flat_map(|its| its.traps.values());
                traps.extend(of_inlined.map(|its| Traps {
                    inlined: Some(self.name_of(method, self.style)),
                    ..its.clone()
                }));
            }
            traps.sort_by_cached_key(|each| {
                let names = (each.inlined.clone(), each.reason.clone());
                (each.inlined.is_some(), Reverse(each.count.all), names)
            });
            let count = sum.count;
            (sum.method, Deoptimisations { count, traps })
        };
        sums.iter().map(with_inlined).collect()
    }
}
