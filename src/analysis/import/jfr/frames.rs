//! From the constants of a chunk to named frames.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::first_pass::Writer;
use crate::analysis::import::collector::{Collector, DEEPEST_STACK, UNKNOWN};
use crate::analysis::symbols::Naming;
use crate::formats::jfr::vocabulary::{
    CLASS, FRAME_TYPE, FRAME_TYPES, KERNEL_DESCRIPTOR, METHOD, NATIVE_DESCRIPTOR, OWN_METHOD,
    RARE_KINDS, STACK_FRAME, STACK_TRACE, THREAD_STATE, state_named,
};
use crate::formats::jfr::{ConstantId, Pools, Record};
use crate::hotspot::locks::lock_behind;
use crate::hotspot::names::{NATIVE_MARK, method_name, stable_class_name, type_name};
use crate::model::{Frame, FrameId, FrameKind, SymbolId, ThreadState};

/// The contents of a `jitprof.Method` event.
#[derive(Default)]
struct MethodNote<'a> {
    source_file: Cow<'a, str>,
    kind: Option<FrameKind>,
    /// Empty unless the method's class cannot hold the name of its library.
    module: Cow<'a, str>,
}

/// The thread state or the class that a sample's label frame names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    State(ConstantId),
    Class(ConstantId),
    /// The class of an object on which a thread has parked.
    Parked(ConstantId),
}

#[derive(Default)]
pub struct NamedStack {
    id: Option<ConstantId>,
    /// Leaf first, and never empty.
    pub frames: Vec<FrameId>,
    pub is_truncated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameKey {
    method: ConstantId,
    frame_type: ConstantId,
    line: u32,
}

#[derive(Clone, Copy)]
struct ReadFrame {
    /// How many bytes the frame and its callers take.
    size: usize,
    /// `None` if it is not wanted.
    frame: Option<FrameId>,
}

/// What the frames of a method have in common.
#[derive(Clone, Copy)]
struct NamedMethod {
    symbol: SymbolId,
    /// In place of the kind that a frame's type stands for.
    kind: Option<FrameKind>,
}

pub struct FrameNamer<'a> {
    pools: &'a Pools<'a, 'a>,
    /// The fields of each method's `jitprof.Method`.
    notes: &'a FxHashMap<ConstantId, &'a [u8]>,
    writer: Writer,
    naming: Naming,
    /// `None` for a frame that is not wanted.
    frames: FxHashMap<FrameKey, Option<FrameId>>,
    kinds: FxHashMap<ConstantId, FrameKind>,
    /// By the method, and by its frame's kind if that has a part in naming it.
    methods: FxHashMap<(ConstantId, Option<FrameKind>), NamedMethod>,
    class_names: FxHashMap<ConstantId, String>,
    label_frames: FxHashMap<Subject, FrameId>,
    last_stack: NamedStack,
    /// The frames of the last stack that was read, outermost first, and their bytes. The next stack
    /// mostly ends in the same bytes, which then need not be read.
    known_frames: Vec<ReadFrame>,
    known_bytes: &'a [u8],
}

impl<'a> FrameNamer<'a> {
    pub fn new(
        pools: &'a Pools,
        notes: &'a FxHashMap<ConstantId, &'a [u8]>,
        writer: Writer,
        naming: Naming,
    ) -> Self {
        Self {
            pools,
            notes,
            writer,
            naming,
            frames: FxHashMap::default(),
            kinds: FxHashMap::default(),
            methods: FxHashMap::default(),
            class_names: FxHashMap::default(),
            label_frames: FxHashMap::default(),
            last_stack: NamedStack::default(),
            known_frames: Vec::new(),
            known_bytes: &[],
        }
    }

    pub fn label_frame(&mut self, subject: Subject, collector: &mut Collector) -> FrameId {
        if let Some(&known) = self.label_frames.get(&subject) {
            return known;
        }
        let name = match subject {
            Subject::State(id) => {
                let name = self.pools.text_of(THREAD_STATE, id, "name");
                state_named(&name)
                    .map_or(UNKNOWN, ThreadState::name)
                    .to_owned()
            }
            Subject::Parked(id) => lock_behind(self.class_name(id))
                .unwrap_or(UNKNOWN)
                .replace('/', "."),
            Subject::Class(id) => match self.class_name(id) {
                "" => UNKNOWN.to_owned(),
                array if array.starts_with('[') => type_name(array),
                class => class.replace('/', "."),
            },
        };
        let label_frame = collector.plain_frame(&name, FrameKind::Label);
        self.label_frames.insert(subject, label_frame);
        label_frame
    }

    fn class_name(&mut self, id: ConstantId) -> &str {
        let find = || class_name(self.pools, id, self.writer);
        self.class_names.entry(id).or_insert_with(find)
    }

    pub fn stack(&mut self, id: ConstantId, collector: &mut Collector) -> &NamedStack {
        if self.last_stack.id != Some(id) {
            let mut frames = std::mem::take(&mut self.last_stack.frames);
            frames.clear();
            let is_truncated = self.add_frames(id, collector, &mut frames).unwrap_or(false);
            if is_truncated {
                frames.push(collector.truncated_frame());
            } else if frames.is_empty() {
                frames.push(collector.unknown_frame());
            }
            self.last_stack = NamedStack {
                id: Some(id),
                frames,
                is_truncated,
            };
        }
        &self.last_stack
    }

    /// Says whether the outermost frames are missing. `None` if there is no such stack.
    fn add_frames(
        &mut self,
        id: ConstantId,
        collector: &mut Collector,
        out: &mut Vec<FrameId>,
    ) -> Option<bool> {
        let stack = self.pools.get(STACK_TRACE, id)?;
        let kind = self.pools.types.named(STACK_FRAME)?;
        let method = kind.position_of("method");
        let frame_type = kind.position_of("type");
        let line = kind.position_of("lineNumber");

        let mut elements = stack.elements("frames", kind)?;
        let bytes = elements.bytes_left();
        let mut known = std::mem::take(&mut self.known_frames);
        let shared = common_ending(bytes, self.known_bytes);
        let mut own = Vec::new();
        let is_whole = loop {
            let (left, size) = (elements.left as usize, elements.bytes_left().len());
            let is_known = |depth| {
                known
                    .get(depth)
                    .is_some_and(|old: &ReadFrame| old.size == size)
            };
            if left == 0
                || (size <= shared && is_known(left - 1) && own.len() + left <= DEEPEST_STACK)
            {
                break true;
            }
            let has_room = own.len() < DEEPEST_STACK && !collector.budget.is_exceeded();
            let Some(fields) = elements.read_next().filter(|_| has_room) else {
                break false;
            };
            let line = (fields.number_at(line) as i32).max(0).cast_unsigned();
            let key = FrameKey {
                method: ConstantId(fields.number_at(method)),
                frame_type: ConstantId(fields.number_at(frame_type)),
                line: self.naming.line_if_wanted(line),
            };
            let frame = self.frame(key, collector);
            own.push(ReadFrame { size, frame });
        };
        known.truncate(if is_whole { elements.left as usize } else { 0 });
        known.extend(own.iter().rev());
        out.extend(known.iter().rev().filter_map(|read| read.frame));
        if is_whole {
            (self.known_frames, self.known_bytes) = (known, bytes);
        }
        Some(!is_whole || stack.number("truncated") != 0)
    }

    fn frame(&mut self, key: FrameKey, collector: &mut Collector) -> Option<FrameId> {
        if let Some(&known) = self.frames.get(&key) {
            return known;
        }
        let find_kind = || kind_of(self.pools, key.frame_type, self.writer);
        let stated = *self.kinds.entry(key.frame_type).or_insert_with(find_kind);
        let telling =
            Some(stated).filter(|kind| matches!(kind, FrameKind::Native | FrameKind::Kernel));
        let method = self.methods.get(&(key.method, telling)).copied();
        let method = method.unwrap_or_else(|| {
            let named = self.name_method(key.method, telling, collector);
            self.methods.insert((key.method, telling), named);
            named
        });
        collector.budget.spend(self.pools.take_bytes_read());
        let (symbol, kind) = (method.symbol, method.kind.unwrap_or(stated));
        let is_wanted = self.naming.inlines || kind != FrameKind::Inlined;
        let frame = is_wanted.then(|| {
            collector.frame(Frame {
                symbol,
                line: key.line,
                kind,
            })
        });
        self.frames.insert(key, frame);
        frame
    }

    fn name_method(
        &mut self,
        id: ConstantId,
        stated: Option<FrameKind>,
        collector: &mut Collector,
    ) -> NamedMethod {
        let pools = self.pools;
        let Some(method) = pools.get(METHOD, id) else {
            return NamedMethod {
                symbol: collector.symbol(UNKNOWN, None, ""),
                kind: Some(FrameKind::Other),
            };
        };
        let name = pools.text(&method, "name");
        let descriptor = pools.text(&method, "descriptor");
        let note = self.note_on(id, collector).unwrap_or_default();
        let file = &note.source_file;
        let kind = note.kind.or(stated);

        if matches!(&*descriptor, NATIVE_DESCRIPTOR | KERNEL_DESCRIPTOR) {
            let library = pools.text_of(CLASS, method.constant("type"), "name");
            let module = [&*note.module, &library]
                .into_iter()
                .find(|name| !name.is_empty());
            return NamedMethod {
                symbol: collector.symbol(&name, module, file),
                kind: self.kind_of_native(kind, module),
            };
        }
        let style = self.naming.style;
        let class = self.class_name(method.constant("type"));
        let mut spelled = method_name(style, class, &name, &descriptor);
        if self.writer == Writer::Jitprof && kind == Some(FrameKind::Native) {
            spelled += NATIVE_MARK;
        }
        let symbol = collector.symbol(&spelled, None, file);
        NamedMethod { symbol, kind }
    }

    fn note_on(&self, method: ConstantId, collector: &mut Collector) -> Option<MethodNote<'a>> {
        let (types, fields) = (self.pools.types, self.notes.get(&method)?);
        collector.budget.spend(fields.len());
        let mut event = Record::new(types, types.named(OWN_METHOD)?);
        event.read(fields)?;
        let kind = event.text("kind");
        Some(MethodNote {
            source_file: event.text("sourceFile"),
            kind: RARE_KINDS
                .iter()
                .find(|rare| rare.name == kind)
                .map(|rare| rare.kind),
            module: event.text("module"),
        })
    }

    /// async-profiler tells C from C++, where we tell the JVM from other libraries.
    fn kind_of_native(&self, stated: Option<FrameKind>, module: Option<&str>) -> Option<FrameKind> {
        if self.writer == Writer::Jitprof || stated == Some(FrameKind::Kernel) {
            stated
        } else if module.is_none_or(|module| module == "libjvm.so") {
            Some(FrameKind::Jvm)
        } else {
            Some(FrameKind::Native)
        }
    }
}

/// How many bytes at their ends are equal, rounded down to eight.
fn common_ending(first: &[u8], second: &[u8]) -> usize {
    let [first, second] = [first, second].map(|bytes| bytes.as_rchunks::<8>().1.iter().rev());
    8 * first
        .zip(second)
        .take_while(|(one, other)| one == other)
        .count()
}

fn kind_of(pools: &Pools, frame_type: ConstantId, writer: Writer) -> FrameKind {
    let description = pools.text_of(FRAME_TYPE, frame_type, "description");
    let known = FRAME_TYPES
        .into_iter()
        .find(|&(name, _)| name == description);
    match (known.map(|(_, kind)| kind), writer) {
        // Only we know that all code which is not marked as C1's is C2's.
        (Some(FrameKind::C2), Writer::Jdk | Writer::AsyncProfiler) => FrameKind::Compiled,
        // The JDK means a native method of a Java class.
        (Some(FrameKind::Native), Writer::Jdk) | (None, _) => FrameKind::Java,
        (Some(kind), _) => kind,
    }
}

/// A class's name with slashes, without the parts that differ from run to run.
pub fn class_name(pools: &Pools, id: ConstantId, writer: Writer) -> String {
    let name = pools.text_of(CLASS, id, "name");
    if writer == Writer::Jitprof || name.starts_with('[') {
        return name.into_owned();
    }
    // The JDK ends the name of a hidden class in both its address and a hash.
    let without_address = name.split_once("+0x").map_or(&*name, |(before, _)| before);
    stable_class_name(&stable_class_name(without_address)).into_owned()
}
