//! Recording the compiled methods that one walk finds, with the same names, lines and scopes as
//! their events would give.

use rustc_hash::FxHashMap;

use crate::agent::hotspot::{
    BlobLayout, CodeCache, FoundBlob, Hotspot, Nmethod, NmethodLayout, ProcessMemory,
};
use crate::agent::jvmti::{InlineScope, MethodInfo, from_modified_utf8};
use crate::agent::methods::MethodSource;
use crate::agent::session::{Pace, Session};
use crate::agent::sink::{Compilation, Times};
use crate::agent::translate::{Load, Translator};

/// A method's position among those that this walk has read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ReadId(usize);

struct ReadMethod {
    info: MethodInfo,
    lines: Vec<(u32, u32)>,
}

#[derive(Default)]
struct ReadMethods(Vec<ReadMethod>);

/// What was read from a `Method*`. That address can pass to another method, but not while `witness`
/// is alive.
struct Known {
    id: ReadId,
    witness: Nmethod,
}

pub struct MethodReader<'a> {
    session: &'a Session,
    hotspot: &'a Hotspot,
    cache: &'a CodeCache,
    blobs: &'a BlobLayout,
    layout: &'a NmethodLayout,
    memory: &'a ProcessMemory,
    not_before: u64,
    read: ReadMethods,
    known: FxHashMap<usize, Known>,
    translator: Translator<ReadId>,
    pace: Pace,
}

impl<'a> MethodReader<'a> {
    pub fn new(
        session: &'a Session,
        hotspot: &'a Hotspot,
        memory: &'a ProcessMemory,
        not_before: u64,
    ) -> Option<Self> {
        Some(Self {
            session,
            hotspot,
            cache: hotspot.code_cache.as_ref().ok()?,
            blobs: hotspot.blobs.as_ref()?,
            layout: hotspot.nmethods.as_ref()?,
            memory,
            not_before,
            read: ReadMethods::default(),
            known: FxHashMap::default(),
            translator: Translator::default(),
            pace: session.pace(),
        })
    }

    /// `None` if the method is dead, unfinished, or on record already.
    pub fn record(&mut self, blob: &FoundBlob, is_native_wrapper: bool) -> Option<Nmethod> {
        let nmethod = self.layout.nmethod_at(self.cache, blob.header)?;
        // The blob was listed a while ago, and another method may have taken its header since.
        if self.blobs.blob_at(self.cache, blob.header)? != *blob {
            return None;
        }
        let compilation = Compilation {
            method: None,
            compile_id: nmethod.compile_id,
        };
        let live_loads = self
            .session
            .live_loads_unless_known(&blob.code, compilation)?;
        if !self.layout.is_installed(self.cache, self.memory, nmethod) {
            return None;
        }
        let method = self.read_method(nmethod.method, nmethod)?;
        let scopes = self.layout.read_scopes(self.cache, blob)?;
        let inlined: Vec<_> = scopes
            .methods
            .iter()
            .map(|&address| self.read_method(address, nmethod))
            .collect::<Option<_>>()?;
        let load = Load {
            method,
            code: blob.code.clone(),
            is_native_wrapper,
            scopes: scopes.ranges.iter().map(|(end, frames)| InlineScope {
                end: *end,
                methods: &inlined[frames.clone()],
                bcis: &scopes.bcis[frames.clone()],
            }),
        };
        let compiled =
            self.translator
                .translate(&self.read, self.session, self.hotspot, load, live_loads)?;
        let header = self.hotspot.method_blob(&blob.code);

        self.pace.wait_for_room(self.session);
        let mut is_recorded = false;
        let mut is_alive = false;
        self.session.record(|recorder, times| {
            // This proves that all we have read is this method's. Under the recorder's lock, it
            // also proves that no event for a successor has been recorded, which we would wrongly
            // end.
            is_alive = self.layout.is_alive(self.cache, nmethod);
            if is_alive {
                recorder.method(
                    &compiled,
                    compilation,
                    header,
                    Times {
                        not_before: self.not_before,
                        ..times
                    },
                );
                is_recorded = !recorder.is_dropping();
            }
        });
        if !is_recorded {
            self.translator.forget_methods();
        }
        is_alive.then_some(nmethod)
    }

    /// `address` is a `Method*` that `holder` refers to.
    fn read_method(&mut self, address: usize, holder: Nmethod) -> Option<ReadId> {
        if let Some(known) = self.known.get_mut(&address)
            && (known.witness == holder || self.layout.is_alive(self.cache, known.witness))
        {
            known.witness = holder;
            return Some(known.id);
        }
        let (class, method) = self.layout.read_method(self.memory, address)?;
        let mut info = MethodInfo {
            name: from_modified_utf8(&method.name).into_owned(),
            descriptor: from_modified_utf8(&method.descriptor).into_owned(),
            ..MethodInfo::default()
        };
        info.set_class(
            &from_modified_utf8(&class.name),
            &from_modified_utf8(&class.source_file),
        );
        let mut lines = Vec::new();
        method.append_lines(&mut lines);

        let id = ReadId(self.read.0.len());
        self.read.0.push(ReadMethod { info, lines });
        self.known.insert(
            address,
            Known {
                id,
                witness: holder,
            },
        );
        Some(id)
    }
}

impl MethodSource for ReadMethods {
    type Id = ReadId;

    fn append_lines(&self, method: ReadId, table: &mut Vec<(u32, u32)>) {
        table.extend_from_slice(&self.0[method.0].lines);
    }

    fn fill_in(&self, method: ReadId, info: &mut MethodInfo) -> Option<()> {
        info.clone_from(&self.0[method.0].info);
        Some(())
    }
}
