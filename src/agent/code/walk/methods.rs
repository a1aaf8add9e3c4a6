//! Recording the compiled methods that one walk finds, with the same names, lines and scopes as
//! their events would give.

use rustc_hash::FxHashMap;

use super::WalkContext;
use crate::agent::code::method_cache::MethodSource;
use crate::agent::code::methods::live_methods_if_new;
use crate::agent::code::translate::{DescribedMethod, Translator};
use crate::agent::hotspot::ProcessMemory;
use crate::agent::jvmti::InlineScope;
use crate::agent::session::Pace;
use crate::agent::sink::Compilation;
use crate::base::{Address, Time};
use crate::reader::MethodInfo;
use crate::reader::{FoundBlob, Nmethod, NmethodLayout, RawClass, RawMethod};
use crate::reader::{LineBuffer, LineSpan};

/// What became of a method that was offered to the recorder.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadResult {
    Recorded,
    /// The queue was full.
    Dropped,
    /// The method has died while we read it, or recording has stopped.
    TooLate,
}

/// Remembers what was read from a `Method*`. The address can pass to another method, but not while
/// `witness` is alive.
struct WitnessedMethod {
    id: ReadId,
    witness: Nmethod,
}

pub struct MethodReader<'a> {
    context: WalkContext<'a>,
    layout: &'a NmethodLayout,
    memory: &'a ProcessMemory,
    /// The methods that this walk finds were not there yet at this time.
    not_before: Time,
    read: ReadMethods,
    /// The key is a `Method*`.
    witnessed: FxHashMap<Address, WitnessedMethod>,
    translator: Translator<ReadId>,
    pace: Pace,
}

impl<'a> MethodReader<'a> {
    /// `None` if we cannot read this JVM's compiled methods.
    pub(super) fn new(
        context: WalkContext<'a>,
        memory: &'a ProcessMemory,
        not_before: Time,
    ) -> Option<Self> {
        Some(Self {
            context,
            layout: context.hotspot.nmethods.as_ref()?,
            memory,
            not_before,
            read: ReadMethods::default(),
            witnessed: FxHashMap::default(),
            translator: Translator::default(),
            pace: Pace::new(&context.state.session),
        })
    }

    /// Returns the nmethod for later walks to track. `None` if it is dead, unfinished, or on record
    /// already.
    pub fn record(&mut self, blob: &FoundBlob, is_wrapper: bool) -> Option<Nmethod> {
        let WalkContext { state, cache, .. } = self.context;
        let nmethod = self.layout.nmethod_at(cache, blob.header)?;
        // The blob was listed a while ago, and another method may have taken its header since.
        if !self.context.is_still_there(blob) {
            return None;
        }
        let compilation = Compilation::found_by_walk(nmethod.compile_id);
        let live_methods = live_methods_if_new(&state.session, &blob.code, compilation)?;
        if !self.layout.is_installed(self.memory, nmethod) {
            return None;
        }
        let result = self.read_and_record(blob, is_wrapper, nmethod, live_methods)?;
        if result != ReadResult::Recorded {
            self.translator.forget_methods();
        }
        match result {
            ReadResult::Recorded | ReadResult::Dropped => Some(nmethod),
            ReadResult::TooLate => None,
        }
    }

    /// `None` if the method cannot be read.
    fn read_and_record(
        &mut self,
        blob: &FoundBlob,
        is_wrapper: bool,
        nmethod: Nmethod,
        live_methods: usize,
    ) -> Option<ReadResult> {
        let WalkContext {
            state,
            hotspot,
            cache,
            ..
        } = self.context;
        let session = &*state.session;
        let method = self.read_method(nmethod.method, nmethod)?;
        // Each range has its end, and its part of `inlined` and `bcis`, innermost first.
        let (mut ranges, mut inlined, mut bcis) = (Vec::new(), Vec::new(), Vec::new());
        self.layout.visit_scopes(cache, nmethod, |end, scopes| {
            let first = inlined.len();
            for scope in scopes.iter().rev() {
                inlined.push(self.read_method(scope.method, nmethod)?);
                bcis.push(scope.bci);
            }
            ranges.push((blob.code.start + u64::from(end), first..inlined.len()));
            Some(())
        })?;
        let described = DescribedMethod {
            method,
            code: blob.code.clone(),
            is_native_wrapper: is_wrapper,
            scopes: ranges.iter().map(|(end, frames)| InlineScope {
                end: *end,
                methods: &inlined[frames.clone()],
                bcis: &bcis[frames.clone()],
            }),
        };
        let translator = &mut self.translator;
        let translation =
            translator.translate(&self.read, session, hotspot, described, live_methods)?;
        let header = hotspot.method_header(&blob.code);

        self.pace.wait_for_room(session);
        let result = state.record(|recorder, mut times| {
            // A method that is still alive proves that all we have read is its own. Under the
            // recorder's lock, the check also proves that no event for a successor has been
            // recorded, which we would wrongly end.
            if !hotspot.is_alive(nmethod) {
                return ReadResult::TooLate;
            }
            times.not_before = self.not_before;
            let compilation = Compilation::found_by_walk(nmethod.compile_id);
            let lines = translation.lines();
            recorder.add_method(&translation.method, lines, compilation, header, times);
            if recorder.is_dropping() {
                ReadResult::Dropped
            } else {
                ReadResult::Recorded
            }
        });
        Some(result.unwrap_or(ReadResult::TooLate))
    }

    /// `address` is a `Method*` that `holder` refers to.
    fn read_method(&mut self, address: Address, holder: Nmethod) -> Option<ReadId> {
        if let Some(known) = self.witnessed.get_mut(&address)
            && (known.witness == holder || self.context.hotspot.is_alive(known.witness))
        {
            known.witness = holder;
            return Some(known.id);
        }
        let (metadata, mut method) = (&self.layout.metadata, RawMethod::default());
        metadata.read_method(self.memory, address.to_usize(), &mut method)?;
        let class = metadata.read_class(
            self.memory,
            metadata.holder_of(self.memory, address.to_usize())?,
        )?;
        let id = self.read.add(&class, &method);
        let witnessed = WitnessedMethod {
            id,
            witness: holder,
        };
        self.witnessed.insert(address, witnessed);
        Some(id)
    }
}

/// A method's position among those that this walk has read. It stands in for a `jmethodID`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ReadId(usize);

struct ReadMethod {
    info: MethodInfo,
    lines: LineSpan,
}

/// The methods that this walk has read. It answers the translator in place of the JVM.
#[derive(Default)]
struct ReadMethods {
    methods: Vec<ReadMethod>,
    lines: LineBuffer,
}

impl ReadMethods {
    fn add(&mut self, class: &RawClass, method: &RawMethod) -> ReadId {
        let mut info = MethodInfo::default();
        class.copy_name_and_file(&mut info);
        method.copy_name_and_descriptor(&mut info);
        let lines = self.lines.add_table(method.lines());

        let id = ReadId(self.methods.len());
        self.methods.push(ReadMethod { info, lines });
        id
    }
}

impl MethodSource for ReadMethods {
    type Id = ReadId;

    fn add_line_table(&self, method: ReadId, buffer: &mut LineBuffer) -> LineSpan {
        let table = self.methods[method.0].lines;
        buffer.add_table(self.lines.entries(table).iter().copied())
    }

    fn fill_in(&self, method: ReadId, info: &mut MethodInfo) -> Option<()> {
        info.clone_from(&self.methods[method.0].info);
        Some(())
    }
}
