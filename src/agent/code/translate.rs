//! From a compiled method as the JVM describes it to what the recorder takes.

use std::hash::Hash;
use std::ops::Range;

use super::method_cache::{MethodCache, MethodSlot, MethodSource};
use crate::agent::hotspot::Hotspot;
use crate::agent::jvmti::InlineScope;
use crate::agent::session::Session;
use crate::agent::sink::MethodCode;
use crate::base::Address;
use crate::formats::meta::MethodId;
use crate::jitdump::{Function, Line};
use crate::reader::{ScopeMethods, ScopeTranslator};

/// A compiled method as an event or a walk describes it.
pub struct DescribedMethod<Id, S> {
    pub method: Id,
    pub code: Range<Address>,
    pub is_native_wrapper: bool,
    /// `InlineScope`s, in ascending order of address.
    pub scopes: S,
}

/// A compiled method as the recorder takes it. It borrows the translator's buffers.
pub struct Translation<'a, Id> {
    pub method: MethodCode<'a>,
    translator: &'a Translator<Id>,
}

impl<Id: Copy + Default + Eq + Hash> Translation<'_, Id> {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let Translator { cache, scopes, .. } = self.translator;
        scopes.lines(self.method.function.address, |slot| cache.source_file(slot))
    }
}

/// Translates one method at a time, and keeps its buffers from each to the next.
#[derive(Default)]
pub struct Translator<Id> {
    cache: MethodCache<Id>,
    scopes: ScopeTranslator<Id, MethodSlot>,
    name: String,
}

/// A cache, with where it gets what it lacks.
struct CachedMethods<'a, Source: MethodSource> {
    cache: &'a mut MethodCache<Source::Id>,
    source: &'a Source,
    session: &'a Session,
}

impl<Source: MethodSource<Id: Default>> ScopeMethods for CachedMethods<'_, Source> {
    type Key = Source::Id;
    type Slot = MethodSlot;

    fn slot_for(&mut self, key: Source::Id) -> Option<MethodSlot> {
        Some(self.cache.slot_for(key, self.source, self.session))
    }

    fn id_in(&self, slot: MethodSlot) -> MethodId {
        self.cache.meta_id(slot)
    }

    fn line_in(&self, slot: MethodSlot, bci: u32) -> u32 {
        self.cache.line_at(slot, bci)
    }
}

impl<Id: Copy + Default + Eq + Hash> Translator<Id> {
    /// Call this when a translation was not recorded. Later translations would otherwise refer to
    /// methods that only the lost one has defined.
    pub fn forget_methods(&mut self) {
        self.cache = MethodCache::default();
    }

    /// `None` if the method's range is not code. `live_methods` counts the compiled methods that
    /// are alive.
    pub fn translate<'event>(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        hotspot: &Hotspot,
        described: DescribedMethod<Id, impl Iterator<Item = InlineScope<'event, Id>>>,
        live_methods: usize,
    ) -> Option<Translation<'_, Id>>
    where
        Id: 'event,
    {
        let start = described.code.start;
        hotspot.copy_code(&described.code, &mut self.scopes.code)?;
        self.cache.begin_load(live_methods);
        self.scopes.begin(session.options.inlines);

        let mut methods = CachedMethods {
            cache: &mut self.cache,
            source,
            session,
        };
        if session.options.wants_scopes() {
            for scope in described.scopes {
                let innermost_first = scope
                    .methods
                    .iter()
                    .copied()
                    .zip(scope.bcis.iter().copied());
                let end = scope.end.max(start).offset_from(start);
                self.scopes
                    .add_range(&mut methods, end, innermost_first.rev())?;
            }
        }
        self.scopes.finish(&mut methods, described.method)?;

        let slot = methods.slot_for(described.method)?;
        self.cache
            .spell(slot, session.options.names, &mut self.name);
        Some(Translation {
            method: MethodCode {
                function: Function::new(&self.name, start.0, &self.scopes.code),
                id: self.cache.meta_id(slot),
                is_native_wrapper: described.is_native_wrapper,
                scopes: self.scopes.scopes(),
                definitions: self.cache.definitions(),
            },
            translator: self,
        })
    }
}
