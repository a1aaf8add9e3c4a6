//! The threads, stacks, methods and classes to which a flight recording's events refer.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::method_parts::{MethodParts, class_name_of_label};
use crate::formats::jfr::vocabulary::{
    CLASS, FRAME_TYPE, FRAME_TYPES, METHOD, PACKAGE, RARE_KINDS, STACK_TRACE, STRING, SYMBOL,
    THREAD, THREAD_STATE,
};
use crate::formats::jfr::{Encoder, Schema};
use crate::model::profile::{NodeId, Profile, ThreadNumber};
use crate::model::{Cut, FrameId, FrameKind, SymbolId, Task};

/// The id that refers to nothing.
pub const NONE: u64 = 0;
/// Stands for -1, the line or bytecode index that is not known.
const UNKNOWN_POSITION: u64 = u32::MAX as u64;
/// Linux has no tid as high as this.
const FIRST_SPARE_THREAD_ID: u64 = 1 << 22;
const ACC_NATIVE: u64 = 0x100;

/// The constants of one type, encoded. Each key is given an id once.
struct Pool<Key> {
    ids: FxHashMap<Key, u64>,
    encoded: Encoder,
}

impl<Key> Default for Pool<Key> {
    fn default() -> Self {
        Self {
            ids: FxHashMap::default(),
            encoded: Encoder::default(),
        }
    }
}

impl<Key: Eq + Hash> Pool<Key> {
    /// `write_fields` is called only for a new key.
    fn id_of(&mut self, key: Key, write_fields: impl FnOnce(&mut Encoder)) -> u64 {
        self.id_or(key, self.ids.len() as u64 + 1, write_fields)
    }

    /// As [`Self::id_of`], for a pool whose ids mean something.
    fn id_or(&mut self, key: Key, new_id: u64, write_fields: impl FnOnce(&mut Encoder)) -> u64 {
        *self.ids.entry(key).or_insert_with(|| {
            self.encoded.number(new_id);
            write_fields(&mut self.encoded);
            new_id
        })
    }

    fn finish(self, name: &'static str) -> FinishedPool {
        FinishedPool {
            name,
            size: self.ids.len(),
            encoded: self.encoded,
        }
    }
}

struct FinishedPool {
    name: &'static str,
    size: usize,
    encoded: Encoder,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MethodKey {
    symbol: SymbolId,
    /// The name of the frames' kind, if JFR's frame type cannot express it. Otherwise empty.
    rare_kind: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ThreadKey {
    Sampled(ThreadNumber),
    /// It has ended a span, and the profile knows no more of it.
    Unsampled(Task),
}

/// The details of a method for which JFR's pool of methods has no field.
pub struct MethodNote<'a> {
    pub method: u64,
    pub source_file: &'a str,
    pub rare_kind: &'static str,
    /// Empty if the method's class has the name of its library unchanged.
    pub module: &'a str,
}

/// A frame's method, line, bytecode index and type.
type FrameFields = [u64; 4];

pub struct Constants<'a> {
    profile: &'a Profile,
    threads: Pool<ThreadKey>,
    stacks: Pool<NodeId>,
    methods: Pool<MethodKey>,
    classes: Pool<String>,
    packages: Pool<String>,
    symbols: Pool<String>,
    states: Pool<&'static str>,
    strings: Pool<&'a str>,
    frames: FxHashMap<FrameId, FrameFields>,
    thread_ids: FxHashSet<u64>,
    first_thread_of_task: FxHashMap<Task, u64>,
    pub notes: Vec<MethodNote<'a>>,
    /// The task of each thread id. Mission Control complains of further fields in a thread itself.
    pub tasks: Vec<(u64, Task)>,
}

impl<'a> Constants<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            threads: Pool::default(),
            stacks: Pool::default(),
            methods: Pool::default(),
            classes: Pool::default(),
            packages: Pool::default(),
            symbols: Pool::default(),
            states: Pool::default(),
            strings: Pool::default(),
            frames: FxHashMap::default(),
            thread_ids: FxHashSet::default(),
            first_thread_of_task: FxHashMap::default(),
            notes: Vec::new(),
            tasks: Vec::new(),
        }
    }

    pub fn thread(&mut self, number: ThreadNumber) -> u64 {
        if let Some(&known) = self.threads.ids.get(&ThreadKey::Sampled(number)) {
            return known;
        }
        let thread = &self.profile.threads[number];
        self.add_thread(ThreadKey::Sampled(number), thread.task, &thread.name)
    }

    /// To be called after all samples' threads are known.
    pub fn thread_of_task(&mut self, task: Task) -> u64 {
        match self.first_thread_of_task.get(&task) {
            Some(&known) => known,
            None => self.add_thread(ThreadKey::Unsampled(task), task, "thread without samples"),
        }
    }

    /// async-profiler's converter shows a thread's id as its tid, so the id is the tid where the
    /// thread has one to itself.
    fn add_thread(&mut self, key: ThreadKey, task: Task, name: &str) -> u64 {
        let tid = u64::from(task.tid.0);
        let is_usable = (1..FIRST_SPARE_THREAD_ID).contains(&tid) && self.thread_ids.insert(tid);
        let position = match key {
            ThreadKey::Sampled(number) => number.into(),
            ThreadKey::Unsampled(_) => self.profile.threads.len() + self.tasks.len(),
        };
        let spare_id = FIRST_SPARE_THREAD_ID + position as u64;
        let id = if is_usable { tid } else { spare_id };
        self.tasks.push((id, task));
        self.first_thread_of_task.entry(task).or_insert(id);
        self.threads.id_or(key, id, |fields| {
            fields.text(name);
            // Mission Control takes all threads with one tid for the same thread.
            fields.number(if tid == 0 { id } else { tid });
            fields.text(name);
            let unknown_java_id = 0;
            fields.number(unknown_java_id);
        })
    }

    pub fn state(&mut self, name: &'static str) -> u64 {
        self.states.id_of(name, |fields| fields.text(name))
    }

    pub fn string(&mut self, text: &'a str) -> u64 {
        self.strings.id_of(text, |fields| fields.text(text))
    }

    pub fn class_of_label(&mut self, label: &str) -> u64 {
        // A label frame such as `[unknown]` is no class, and would be taken for a malformed array.
        if label.is_empty() || label.starts_with('[') {
            NONE
        } else {
            self.class(&class_name_of_label(label))
        }
    }

    pub fn stack(&mut self, leaf: NodeId) -> u64 {
        if let Some(&known) = self.stacks.ids.get(&leaf) {
            return known;
        }
        let Profile { stacks, frames, .. } = self.profile;
        let mut leaf_first: Vec<_> = stacks
            .ancestry(leaf)
            .map(|node| stacks.nodes()[node].item)
            .collect();
        let is_cut = |root: &mut FrameId| frames.symbol_of(*root).name == Cut::TooDeep.name();
        let is_truncated = leaf_first.pop_if(is_cut).is_some();

        let encoded: Vec<_> = leaf_first
            .into_iter()
            .map(|frame| self.frame(frame))
            .collect();
        self.stacks.id_of(leaf, |fields| {
            fields.numbers(&[is_truncated.into(), encoded.len() as u64]);
            fields.numbers(encoded.as_flattened());
        })
    }

    fn frame(&mut self, id: FrameId) -> FrameFields {
        if let Some(&known) = self.frames.get(&id) {
            return known;
        }
        let frame = self.profile.frames.frames()[id];
        let rare = RARE_KINDS.iter().find(|rare| rare.kind == frame.kind);
        let usual_kind = rare.map_or(frame.kind, |rare| rare.stand_in);
        let frame_type = FRAME_TYPES.iter().position(|&(_, kind)| kind == usual_kind);

        let key = MethodKey {
            symbol: frame.symbol,
            rare_kind: rare.map_or("", |rare| rare.name),
        };
        let line = if frame.line == 0 {
            UNKNOWN_POSITION
        } else {
            frame.line.into()
        };
        let fields = [
            self.method(key, frame.kind),
            line,
            UNKNOWN_POSITION,
            frame_type.unwrap_or_default() as u64,
        ];
        self.frames.insert(id, fields);
        fields
    }

    fn method(&mut self, key: MethodKey, kind: FrameKind) -> u64 {
        if let Some(&known) = self.methods.ids.get(&key) {
            return known;
        }
        let symbol = &self.profile.frames.symbols()[key.symbol];
        let parts = MethodParts::of(symbol, kind);
        let modifiers = if parts.is_native { ACC_NATIVE } else { 0 };
        let is_hidden = false;
        let encoded = [
            self.class(&parts.class),
            self.symbol(parts.name),
            self.symbol(&parts.descriptor),
            modifiers,
            is_hidden.into(),
        ];
        let method = self.methods.id_of(key, |fields| fields.numbers(&encoded));

        let module = symbol.module.as_deref().filter(|&name| name != parts.class);
        if !(symbol.file.is_empty() && key.rare_kind.is_empty() && module.is_none()) {
            self.notes.push(MethodNote {
                method,
                source_file: &symbol.file,
                rare_kind: key.rare_kind,
                module: module.unwrap_or_default(),
            });
        }
        method
    }

    /// `name` is in the JVM's internal form, such as `java/lang/String`.
    fn class(&mut self, name: &str) -> u64 {
        if let Some(&known) = self.classes.ids.get(name) {
            return known;
        }
        let package = match name.rsplit_once('/') {
            Some((package, _)) if !name.starts_with('[') => {
                let symbol = self.symbol(package);
                self.packages
                    .id_of(package.to_owned(), |fields| fields.number(symbol))
            }
            _ => NONE,
        };
        let unknown_modifiers = 0;
        let encoded = [NONE, self.symbol(name), package, unknown_modifiers];
        self.classes
            .id_of(name.to_owned(), |fields| fields.numbers(&encoded))
    }

    fn symbol(&mut self, text: &str) -> u64 {
        self.symbols
            .id_of(text.to_owned(), |fields| fields.text(text))
    }

    /// The size of the pool of stacks, which is nearly the size of all pools.
    pub fn size(&self) -> usize {
        self.stacks.encoded.0.len()
    }

    pub fn write(self, schema: &Schema, out: &mut Encoder) {
        let mut frame_types = Pool::default();
        for (id, (description, _)) in (0..).zip(FRAME_TYPES) {
            frame_types.id_or(id, id, |fields| fields.text(description));
        }
        let mut pools = vec![
            frame_types.finish(FRAME_TYPE),
            self.states.finish(THREAD_STATE),
            self.threads.finish(THREAD),
            self.stacks.finish(STACK_TRACE),
            self.methods.finish(METHOD),
            self.classes.finish(CLASS),
            self.packages.finish(PACKAGE),
            self.symbols.finish(SYMBOL),
            self.strings.finish(STRING),
        ];
        // The JDK's reader refuses an empty pool.
        pools.retain(|pool| pool.size > 0);

        out.number(pools.len() as u64);
        for pool in pools {
            out.numbers(&[schema.id_of(pool.name).0, pool.size as u64]);
            out.0.extend(pool.encoded.0);
        }
    }
}
