//! Following the JVM's counts of deoptimisations, so that `jit` can give their reasons.
//!
//! A poll reads only the counts of *hosts*: the methods that C2 has compiled, or whose code has a sample.
//! The JVM counts a trap for the method that has the bytecode. So once a host has been deoptimised, the
//! counts of the methods inlined there are read too. Names and profiles are read only where counts have changed.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::census::HEADERS_AT_ONCE;
use super::jvm::{JvmReader, Resident};
use super::methods::MethodReader;
use super::records::Records;
use crate::base::{Address, Time};
use crate::formats::meta::{self, Count, MethodId, MethodTraps, TrapList, Traps};
use crate::hotspot::memory::Memory;
use crate::reader::{Nmethod, ReadAhead, TrapCounts, TrapLayout};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// Polls take one part in this many of a core, with pauses within these bounds.
const PAUSE_FACTOR: u32 = 2000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Each table here holds at most this many methods.
const MOST_METHODS: usize = 1 << 18;
/// A poll reads at most this many bytes of profiles, and as many of tables of inlined methods.
const MOST_BYTES_IN_POLL: usize = 32 << 20;

pub(super) struct Deoptimisations {
    layout: TrapLayout,
    /// By the address of the nmethod's header.
    hosts: FxHashMap<Address, Host>,
    /// By `Method*`: the counts at the first poll, or those of a later one if they were all 0. It stays empty
    /// for a JVM that has started in the recording.
    earlier: FxHashMap<usize, TrapCounts>,
    /// By `Method*`: what the meta file has.
    written: FxHashMap<usize, Written>,
    has_polled: bool,
    budget: CpuBudget,
}

#[derive(Clone)]
struct Host {
    resident: Resident,
    nmethod: Nmethod,
    /// When it was last known to be in its place.
    seen_at: Time,
    /// Its method's counts at the last poll.
    counts: TrapCounts,
}

#[derive(Clone)]
struct Written {
    method: MethodId,
    counts: TrapCounts,
    inlined: Vec<MethodId>,
}

/// What one poll has read so far.
struct Poll {
    /// By address. `None` for what is no method.
    counts: FxHashMap<usize, Option<TrapCounts>>,
    profile_allowance: usize,
    table_allowance: usize,
    changes: Vec<MethodTraps>,
}

impl Deoptimisations {
    pub fn new(layout: TrapLayout) -> Self {
        Self {
            layout,
            hosts: FxHashMap::default(),
            earlier: FxHashMap::default(),
            written: FxHashMap::default(),
            has_polled: false,
            budget: CpuBudget::one_part_in(PAUSE_FACTOR)
                .with_pauses(SHORTEST_PAUSE..=LONGEST_PAUSE),
        }
    }

    /// `resident` has been in its place at `round` or later.
    pub fn add_host(&mut self, resident: &Resident, round: Time) {
        let header = resident.blob.header;
        let known = self.hosts.get(&header);
        if let Some(nmethod) = resident.nmethod
            && known.map_or(self.hosts.len() < MOST_METHODS, |old| {
                old.resident != *resident
            })
        {
            let host = Host {
                resident: resident.clone(),
                nmethod,
                seen_at: round,
                counts: TrapCounts::NONE,
            };
            self.hosts.insert(header, host);
        }
    }

    /// Adds the counts at those of these addresses that the poll does not have yet.
    fn read_counts(&self, memory: &impl Memory, methods: &[usize], poll: &mut Poll) {
        let unread = methods.iter().copied();
        let unread = Vec::from_iter(unread.filter(|method| !poll.counts.contains_key(method)));
        for methods in unread.chunks(HEADERS_AT_ONCE) {
            if poll.counts.len() >= MOST_METHODS {
                return;
            }
            let (fetched, layout) = (ReadAhead::new(memory), &self.layout);
            fetched.fetch(methods.iter().copied());
            let data_of = |&method| layout.data_of(&fetched, method);
            fetched.fetch(methods.iter().filter_map(data_of));
            let counts_of = |&method| (method, layout.counts_of(&fetched, method));
            poll.counts.extend(methods.iter().map(counts_of));
        }
    }

    /// `None` if nothing tells which of the `counts` are from before the recording.
    fn earlier_than(
        &self,
        records: &Records,
        method: usize,
        counts: &TrapCounts,
    ) -> Option<TrapCounts> {
        if !records.is_attached {
            return Some(TrapCounts::NONE);
        }
        let earlier = self.earlier.get(&method).copied();
        earlier.filter(|earlier| earlier.precede(counts))
    }

    fn note_earlier(&mut self, poll: &Poll) {
        for (&method, counts) in &poll.counts {
            if let Some(counts) = *counts
                && (!self.has_polled || counts.is_zero())
                && self.earlier.len() < MOST_METHODS
            {
                self.earlier.insert(method, counts);
            }
        }
    }
}

impl Poll {
    fn counts_of(&self, method: usize) -> Option<TrapCounts> {
        *self.counts.get(&method)?
    }
}

impl JvmReader {
    /// Polls if that is due, or if this poll is the last. A census must just have been taken.
    pub(super) fn poll_deoptimisations(
        &mut self,
        memory: &impl Memory,
        records: &mut Records,
        is_last: bool,
    ) {
        let is_due =
            |state: &mut Deoptimisations| is_last || state.budget.time_until_due().is_zero();
        if let Some(mut state) = self.deoptimisations.take_if(is_due) {
            let cost = CpuStopwatch::start();
            self.poll_hosts(&mut state, memory, records);
            state.budget.charge(cost.used(), clock::now());
            self.deoptimisations = Some(state);
        }
    }

    fn poll_hosts(
        &mut self,
        state: &mut Deoptimisations,
        memory: &impl Memory,
        records: &mut Records,
    ) {
        let time = clock::now();
        let mut poll = Poll {
            counts: FxHashMap::default(),
            profile_allowance: MOST_BYTES_IN_POLL,
            table_allowance: MOST_BYTES_IN_POLL,
            changes: Vec::new(),
        };
        let hosts = state.hosts.values();
        let methods = Vec::from_iter(hosts.map(|host| host.nmethod.method.to_usize()));
        state.read_counts(memory, &methods, &mut poll);
        if records.is_attached {
            if !state.has_polled {
                // Any of these may trap in the recording, and only now can we learn what it has had before.
                let mut methods = Vec::from_iter(self.census.methods());
                for host in state.hosts.values() {
                    methods.extend(self.metadata_of(host, memory, &mut poll));
                }
                methods.sort_unstable();
                methods.dedup();
                state.read_counts(memory, &methods, &mut poll);
            }
            state.note_earlier(&poll);
        }
        state.has_polled = true;

        let mut changed = Vec::new();
        state.hosts.retain(|_, host| {
            let counts = poll.counts_of(host.nmethod.method.to_usize());
            if counts.is_some_and(|counts| !counts.is_zero() && counts != host.counts) {
                changed.push(host.clone());
            }
            counts.is_some() && self.census.seen_since(&host.resident) != Time::NEVER
        });
        for host in changed {
            let counts = self.read_host(state, &host, memory, records, &mut poll);
            if let Some((known, counts)) = state.hosts.get_mut(&host.nmethod.header).zip(counts) {
                known.counts = counts;
            }
        }

        // A JVM that has ended would seem to have had nothing new.
        if !poll.changes.is_empty() || self.frees.poll(memory).is_some() {
            let mut buffer = Vec::new();
            let methods = TrapList::pack(&poll.changes, &mut buffer);
            meta::Deoptimisations { time, methods }.write(&mut records.meta);
        }
    }

    /// The methods and classes that the host's code refers to.
    fn metadata_of(&self, host: &Host, memory: &impl Memory, poll: &mut Poll) -> Vec<usize> {
        let (layout, memory) = (&self.cache.layout.nmethods, ReadAhead::new(memory));
        let table = layout.metadata_of(&memory, host.nmethod, &mut poll.table_allowance);
        table.unwrap_or_default()
    }

    /// Adds what is new of a host and of its inlined methods to the poll's changes. Returns the host's
    /// counts, unless something may have been freed meanwhile.
    fn read_host(
        &mut self,
        state: &mut Deoptimisations,
        host: &Host,
        memory: &impl Memory,
        records: &mut Records,
        poll: &mut Poll,
    ) -> Option<TrapCounts> {
        let own = host.nmethod.method.to_usize();
        let counts = poll.counts_of(own)?;
        let is_there = self
            .cache
            .still_has(&ReadAhead::new(memory), &host.resident);
        if !is_there && !self.frees.has_kept_metadata(host.seen_at) {
            return None;
        }
        let mut methods = Vec::new();
        if is_there && counts.deoptimisations > 0 {
            methods = self.metadata_of(host, memory, poll);
            state.read_counts(memory, &methods, poll);
            let has_traps = |method| poll.counts_of(method).is_some_and(|its| its.has_traps());
            methods.retain(|&method| method != own && has_traps(method));
        }
        methods.push(own);

        let (mut inlined, mut changes) = (Vec::new(), Vec::new());
        for address in methods {
            let buffered = ReadAhead::new(memory);
            let mut reader = MethodReader {
                methods: &mut self.methods,
                layout: &self.cache.layout.nmethods.metadata,
                memory: &buffered,
                frees: &self.frees,
                records,
                round: self.round,
            };
            let method = reader.get(Address::from_usize(address))?;
            let counts = poll.counts_of(address)?;
            let old = state.written.get(&address);
            let old = old.filter(|old| old.counts.precede(&counts));
            let mut new = Written {
                method: method.id,
                counts,
                inlined: old.map(|old| old.inlined.clone()).unwrap_or_default(),
            };
            if address == own {
                new.inlined.append(&mut inlined);
                new.inlined.sort_unstable();
                new.inlined.dedup();
            } else {
                inlined.push(method.id);
            }
            if old.is_none_or(|old| (old.counts, &old.inlined) != (counts, &new.inlined)) {
                let earlier = state.earlier_than(records, address, &counts);
                let sites = state
                    .layout
                    .sites_of(&buffered, &counts, &mut poll.profile_allowance);
                let lines = sites.into_iter().flatten();
                let lines = lines.map(|site| (method.line_at(site.bci), site.reason));
                let change = describe(&new, earlier, lines.collect(), &state.layout);
                changes.push((address, new, change));
            }
        }

        // Code that is still alive proves that all we have read is of its own methods.
        self.check_methods(memory)?;
        if is_there
            && !self
                .cache
                .still_has(&ReadAhead::new(memory), &host.resident)
        {
            return None;
        }
        for (address, new, change) in changes {
            if state.written.len() < MOST_METHODS || state.written.contains_key(&address) {
                state.written.insert(address, new);
                poll.changes.push(change);
            }
        }
        Some(counts)
    }
}

/// `lines` are those with a trap, each with its reason if that is known.
fn describe(
    now: &Written,
    earlier: Option<TrapCounts>,
    mut lines: Vec<(u32, Option<usize>)>,
    layout: &TrapLayout,
) -> MethodTraps {
    lines.retain(|&(line, _)| line != 0);
    lines.sort_unstable();
    lines.dedup();
    let lines_of = |wanted| {
        let of_reason = lines.iter().filter(|&&(_, reason)| reason == wanted);
        of_reason.map(|&(line, _)| line).collect()
    };
    let before = earlier.unwrap_or(TrapCounts::NONE);
    let reasons = layout.reasons().iter().enumerate();
    let counted = reasons.filter(|&(reason, _)| now.counts.traps[reason] > 0);
    let traps = counted.map(|(reason, name)| Traps {
        reason: name.clone(),
        count: Count {
            all: now.counts.traps[reason].into(),
            earlier: before.traps[reason].into(),
        },
        lines: lines_of(Some(reason)),
    });
    MethodTraps {
        method: now.method,
        address: Address::from_usize(now.counts.address),
        knows_earlier: earlier.is_some(),
        deoptimisations: Count {
            all: now.counts.deoptimisations,
            earlier: before.deoptimisations,
        },
        traps: traps.collect(),
        other_lines: lines_of(None),
        inlined: now.inlined.clone(),
    }
}
