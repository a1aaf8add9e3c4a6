//! The feature that gives native methods their Java names.
//!
//! When the JVM binds a native method to its function, `binding` has it bind to a stub of ours
//! instead. That stub, a `trampoline`, calls the function and shows in stacks under the method's
//! name.

mod binding;
mod trampoline;

use binding::Bindings;
use parking_lot::Mutex;
use parking_lot::RwLock;

use super::feature::{Context, Feature};
use super::jvmti::{Capability, EntryPoint, JMethodId, JvmtiError, JvmtiEvent};
use super::session::Session;
use crate::base::{Address, Warnings};
use crate::formats::protocol::options::{Options, Trampolines};

pub struct Natives {
    context: &'static Context,
    /// Stubs last as long as the process: a thread may be in one at any time, and a method stays
    /// bound after a detach. This lock is taken before the recorder's, and never across a JVM call.
    bindings: Mutex<Bindings>,
    /// Which methods get a trampoline, by the latest options.
    wanted: RwLock<Trampolines>,
}

impl Feature for Natives {
    fn enable_events(&self, options: &Options, _: EntryPoint) -> Result<(), JvmtiError> {
        self.wanted.write().clone_from(&options.trampolines);
        if options.trampolines == Trampolines::None {
            // An earlier `-agentpath` may have turned the event on.
            self.disable_events();
            return Ok(());
        }
        let jvm = self.context.jvm;
        jvm.add_capabilities(&[Capability::GenerateNativeMethodBindEvents])?;
        jvm.enable(JvmtiEvent::NativeMethodBind)
    }

    fn record_existing(&self, session: &Session, _: &mut Warnings) -> Result<(), JvmtiError> {
        self.record_all_stubs(session);
        Ok(())
    }

    fn disable_events(&self) {
        self.context.jvm.disable(JvmtiEvent::NativeMethodBind);
    }
}

impl Natives {
    pub fn new(context: &'static Context) -> Self {
        let bindings = Mutex::default();
        Self {
            context,
            bindings,
            wanted: RwLock::new(Trampolines::None),
        }
    }

    /// The address to bind `method` to. `None` if it is to be bound to `target` itself.
    pub fn trampoline_for(
        &self,
        session: Option<&Session>,
        method: JMethodId,
        target: Address,
    ) -> Option<Address> {
        let stub = if self.context.jvm.is_primordial() {
            self.early_stub_for(method, target)?
        } else {
            self.named_stub_for(session, method, target)?
        };
        Some(stub.address)
    }
}
