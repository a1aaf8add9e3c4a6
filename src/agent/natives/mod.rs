//! The feature that gives native methods their Java names.
//!
//! When the JVM binds a native method to its function, `binding` has it bind to a stub of ours
//! instead. That stub, a `trampoline`, calls the function and shows in stacks under the method's
//! name.

mod binding;
mod trampoline;

use super::feature::Feature;
use super::jvmti::{
    Arrival, Capability, JMethodId, Jvmti, JvmtiError, JvmtiEvent, NativeBindListener, is_park_hook,
};
use super::lifecycle::Agent;
use super::session::{Session, SessionPlan};
use crate::base::Address;
use crate::formats::protocol::options::Trampolines;

pub struct NativesFeature;

impl Feature for NativesFeature {
    fn enable_events(&self, jvm: Jvmti, plan: &SessionPlan) -> Result<(), JvmtiError> {
        if plan.options.trampolines == Trampolines::None {
            // An earlier `-agentpath` may have turned it on.
            jvm.disable(JvmtiEvent::NativeMethodBind);
            return Ok(());
        }
        jvm.add_capabilities(&[Capability::GenerateNativeMethodBindEvents])?;
        jvm.enable(JvmtiEvent::NativeMethodBind)
    }

    fn record_kept(&self, agent: &Agent, session: &Session, arrival: Arrival) {
        match arrival {
            Arrival::StartUp => binding::name_early_stubs(agent.jvm, session),
            Arrival::Attach => binding::record_earlier_stubs(session),
        }
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[JvmtiEvent::NativeMethodBind]
    }
}

impl NativeBindListener for Agent {
    fn on_native_bind(&self, method: JMethodId, target: Address) -> Option<Address> {
        // That calls the trampoline which the method has had, if any.
        if is_park_hook(target) {
            return None;
        }
        let session = self.session_for_event()?;
        let stub = if self.jvm.is_primordial() {
            binding::early_stub_for(method, target)?
        } else {
            binding::named_stub_for(self, &session, method, target)?
        };
        Some(stub.address)
    }
}
