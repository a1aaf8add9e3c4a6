//! Keeping our hook in front of `Unsafe.park`, which other profilers bind to their own functions.

use std::ffi::CStr;

use crate::agent::feature::Context;
use crate::agent::jvmti::JMethodId;
use crate::base::Address;

/// Each new binding of a native method leaks some of the code cache, so the hook is never removed.
#[derive(Default)]
pub struct ParkHook {
    method: Option<JMethodId>,
    /// What the method was bound to after our last try. Another agent may have wrapped our hook, so
    /// the function need not be one of ours.
    bound_to: Option<Address>,
    /// Why the last try failed.
    failure: Option<String>,
    pub has_told_of_failure: bool,
}

impl ParkHook {
    /// Binds the hook, unless it is still in place. A failure is returned only once.
    pub fn ensure_bound(&mut self, context: &Context) -> Result<(), String> {
        match self.bind_if_replaced(context) {
            Err(cause) if !std::mem::replace(&mut self.has_told_of_failure, true) => Err(format!(
                "waits for the locks of java.util.concurrent are not recorded: {cause}"
            )),
            _ => Ok(()),
        }
    }

    fn bind_if_replaced(&mut self, context: &Context) -> Result<(), String> {
        let layout = context.hotspot.methods.as_ref();
        let layout = layout.map_err(ToString::to_string)?;
        let class = unsafe_class(context.version.release);
        let method = match self.method {
            Some(method) => method,
            None => context
                .jvm
                .park_method(class)
                .map_err(|error| error.to_string())?,
        };
        self.method = Some(method);

        let function = layout.park_function(context.jvm, method);
        let is_replaced = function.is_some() && function != self.bound_to;
        if is_replaced || self.bound_to.is_none() {
            self.failure = layout.hook_park(context.jvm, class).err();
            self.bound_to = layout.park_function(context.jvm, method);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

fn unsafe_class(release: u32) -> &'static CStr {
    if release == 8 {
        c"sun/misc/Unsafe"
    } else {
        c"jdk/internal/misc/Unsafe"
    }
}
