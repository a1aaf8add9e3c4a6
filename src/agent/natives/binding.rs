//! Which native methods get a trampoline, and under what name.

use rustc_hash::FxHashMap;

use super::Natives;
use super::trampoline::{StubPool, TrampolineStub};
use crate::agent::hotspot::has_critical_twin;
use crate::agent::jvmti::JMethodId;
use crate::agent::log;
use crate::agent::session::Session;
use crate::agent::sink::MetaBuffer;
use crate::base::Address;
use crate::formats::protocol::options::Trampolines;
use crate::hotspot::descriptor;
use crate::hotspot::names::{NATIVE_MARK, Style};
use crate::reader::MethodInfo;

#[derive(Default)]
pub struct Bindings {
    pool: StubPool,
    named: FxHashMap<BindingKey, TrampolineStub>,
    early: Vec<EarlyBinding>,
    /// The pool has failed once, and is not asked again.
    is_exhausted: bool,
}

/// What a stub stands for.
#[derive(PartialEq, Eq, Hash)]
struct BindingKey {
    /// A name rather than an id, so that a class that is loaded again and again reuses its stubs.
    method: MethodInfo,
    /// A stub never changes its target, because another agent may hold it as the original function.
    target: Address,
}

/// A method that was bound before the JVM could tell names. Its stub only jumps to the target until
/// we learn the method's signature.
struct EarlyBinding {
    /// The id is safe to keep, since only the boot loader exists that early, and its classes are
    /// never unloaded.
    method: JMethodId,
    target: Address,
    stub: TrampolineStub,
}

impl Bindings {
    fn new_stub(&mut self, target: Address) -> Option<TrampolineStub> {
        if self.is_exhausted {
            return None;
        }
        match self.pool.take(target) {
            Ok(stub) => Some(stub),
            Err(error) => {
                log::warn(format_args!(
                    "native methods bound from now on get no trampoline: {error}. The option \
                     trampolines=off silences this"
                ));
                self.is_exhausted = true;
                None
            }
        }
    }
}

impl Natives {
    /// The stub for a method that is bound before the JVM can tell names.
    pub fn early_stub_for(&self, method: JMethodId, target: Address) -> Option<TrampolineStub> {
        let mut bindings = self.bindings.lock();
        let stub = bindings.new_stub(target)?;
        bindings.early.push(EarlyBinding {
            method,
            target,
            stub,
        });
        Some(stub)
    }

    /// The stub for any other method. `None` if the method is to be bound to `target` itself.
    pub fn named_stub_for(
        &self,
        session: Option<&Session>,
        method: JMethodId,
        target: Address,
    ) -> Option<TrampolineStub> {
        let info = self.context.jvm.describe_method(method).ok()?;
        let parameters = descriptor::parameters(&info.descriptor)?;
        if !self.is_wanted(&info) {
            return None;
        }
        let may_be_critical = self.context.hotspot.uses_critical_natives
            && parameters.iter().all(|parameter| parameter.is_primitive);
        if may_be_critical && has_critical_twin(target) {
            return None;
        }

        let key = BindingKey {
            method: info.clone(),
            target,
        };
        let mut bindings = self.bindings.lock();
        if let Some(&stub) = bindings.named.get(&key) {
            return Some(stub);
        }
        let stub = bindings.new_stub(target)?;
        stub.start_calling_with(&parameters);
        stub.publish_names(&info);
        if let Some(session) = session {
            record_stub(session, &info, stub, &mut MetaBuffer::default());
        }
        bindings.named.insert(key, stub);
        Some(stub)
    }

    /// Names the early stubs, once the JVM is up.
    pub fn name_early_stubs(&self) {
        let early = std::mem::take(&mut self.bindings.lock().early);
        let mut named = Vec::new();
        for binding in early {
            if let Ok(method) = self.context.jvm.describe_method(binding.method) {
                let target = binding.target;
                named.push((BindingKey { method, target }, binding.stub));
            }
        }
        for (key, stub) in &named {
            stub.publish_names(&key.method);
            if self.is_wanted(&key.method)
                && let Some(parameters) = descriptor::parameters(&key.method.descriptor)
            {
                stub.start_calling_with(&parameters);
            }
        }
        self.bindings.lock().named.extend(named);
    }

    fn is_wanted(&self, info: &MethodInfo) -> bool {
        match &*self.wanted.read() {
            Trampolines::All => true,
            Trampolines::None => false,
            Trampolines::Matching(glob) => {
                let full = info.display_name(Style::Java);
                let without_parameters = full.rsplit_once('(').map_or(&*full, |(name, _)| name);
                let short = info.display_name(Style::Short);
                glob.matches(&full) || glob.matches(without_parameters) || glob.matches(&short)
            }
        }
    }

    /// Gives a new session the stubs that exist.
    pub fn record_all_stubs(&self, session: &Session) {
        let bindings = self.bindings.lock();
        let mut scratch = MetaBuffer::default();
        for (key, &stub) in &bindings.named {
            record_stub(session, &key.method, stub, &mut scratch);
        }
    }
}

fn record_stub(
    session: &Session,
    info: &MethodInfo,
    stub: TrampolineStub,
    scratch: &mut MetaBuffer,
) {
    scratch.clear();
    let method = session.method_ids.define(info, scratch);
    let name = info.display_name(session.options.names) + NATIVE_MARK;
    let function = stub.as_function(&name, session.start_time);
    session.record(|recorder, _| recorder.add_trampoline(&function, method, scratch));
}
