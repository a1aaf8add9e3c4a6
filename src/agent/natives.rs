//! Which native methods get a trampoline, and under what name.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::hotspot::has_critical_twin;
use super::jvmti::{Jvmti, MethodId, MethodInfo};
use super::log;
use super::session::Session;
use super::trampoline::{Pool, Stub};
use crate::control::options::Trampolines;
use crate::java::descriptor;
use crate::java::names::{NATIVE_MARK, Style};

/// Stubs last as long as the process: a thread may be in one at any time, and a method stays bound
/// after a detach.
#[derive(Default)]
pub struct Natives(Mutex<Bindings>);

#[derive(Default)]
struct Bindings {
    pool: Pool,
    /// By name rather than id, so that a class that is loaded again and again reuses its stubs. A
    /// stub never changes its target, because another agent may hold it as the original function.
    named: FxHashMap<(MethodInfo, u64), Stub>,
    /// Bound before the JVM can tell names. These stubs only jump until they learn their signature.
    /// Their ids are safe to keep, since only the boot loader exists that early, and its classes
    /// are never unloaded.
    early: Vec<(MethodId, u64, Stub)>,
    exhausted: bool,
}

impl Natives {
    /// The address to bind the method to instead of `target`.
    pub fn bind(
        &self,
        jvm: Jvmti,
        session: &Session,
        critical_natives: bool,
        method: MethodId,
        target: u64,
    ) -> Option<u64> {
        if jvm.is_primordial() {
            let mut bindings = self.0.lock();
            let stub = bindings.new_stub(target)?;
            bindings.early.push((method, target, stub));
            return Some(stub.address);
        }
        let info = jvm.describe(method).ok()?;
        let parameters =
            descriptor::parameters(&info.descriptor).filter(|_| is_wanted(session, &info))?;
        if critical_natives
            && parameters.iter().all(|parameter| parameter.is_primitive)
            && has_critical_twin(target)
        {
            return None;
        }
        let key = (info.clone(), target);
        let mut bindings = self.0.lock();
        if let Some(stub) = bindings.named.get(&key) {
            return Some(stub.address);
        }
        let stub = bindings.new_stub(target)?;
        stub.call_with(&parameters);
        record(session, [(&info, stub)]);
        bindings.named.insert(key, stub);
        Some(stub.address)
    }

    /// Names the early stubs, once the JVM is up.
    pub fn name_early(&self, jvm: Jvmti, session: &Session) {
        let early = std::mem::take(&mut self.0.lock().early);
        let named: Vec<_> = (early.into_iter())
            .filter_map(|(method, target, stub)| Some(((jvm.describe(method).ok()?, target), stub)))
            .collect();
        for ((info, _), stub) in named
            .iter()
            .filter(|((info, _), _)| is_wanted(session, info))
        {
            descriptor::parameters(&info.descriptor)
                .inspect(|parameters| stub.call_with(parameters));
        }
        record(session, named.iter().map(|((info, _), stub)| (info, *stub)));
        self.0.lock().named.extend(named);
    }

    /// Gives a new session the stubs that earlier ones made.
    pub fn record_all(&self, session: &Session) {
        record(
            session,
            self.0
                .lock()
                .named
                .iter()
                .map(|((info, _), stub)| (info, *stub)),
        );
    }
}

impl Bindings {
    fn new_stub(&mut self, target: u64) -> Option<Stub> {
        if self.exhausted {
            return None;
        }
        let stub = self.pool.take(target).inspect_err(|error| {
            log::warn(format_args!(
                "native methods bound from now on get no trampoline: {error}. The option trampolines=off silences this"
            ));
        });
        self.exhausted = stub.is_err();
        stub.ok()
    }
}

fn is_wanted(session: &Session, info: &MethodInfo) -> bool {
    match &session.options.trampolines {
        Trampolines::All => true,
        Trampolines::None => false,
        Trampolines::Matching(glob) => {
            let full = info.display_name(Style::Java);
            let qualified = full.rsplit_once('(').map_or(&*full, |(name, _)| name);
            [&*full, qualified, &info.display_name(Style::Short)]
                .iter()
                .any(|name| glob.matches(name))
        }
    }
}

fn record<'a>(session: &Session, stubs: impl IntoIterator<Item = (&'a MethodInfo, Stub)>) {
    let mut definition = Vec::new();
    for (info, stub) in stubs {
        definition.clear();
        let method = session.method_ids.define(info, &mut definition);
        let name = info.display_name(session.options.names) + NATIVE_MARK;
        stub.with_function(&name, session.start_time, |function| {
            session.record(|recorder, _| recorder.trampoline(function, method, &definition));
        });
    }
}
