//! The stubs of the JVM that an unwinder must treat in a way of their own. Only their names tell
//! them apart.

pub const INTERPRETER: &str = "Interpreter";
#[cfg(feature = "cli")]
pub const ITABLE_STUB: &str = "itable stub";
#[cfg(feature = "cli")]
pub const VTABLE_STUB: &str = "vtable stub";
/// The blobs that those two kinds of stubs share.
#[cfg(feature = "cli")]
pub const VTABLE_CHUNK: &str = "vtable chunks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StubKind {
    Interpreter,
    /// Moves arguments between the interpreter's and the compilers' conventions, without a frame.
    Adapter,
    /// A virtual thread that has been resumed returns here, to fetch more of its frames from the
    /// heap.
    ReturnBarrier,
    /// A compiled method calls this on its first entry after a collection.
    EntryBarrier,
    /// Stops a compiled method at a poll.
    Safepoint,
    /// A call into the JVM that C2 has compiled like a method.
    C2Runtime,
    /// Native code calls Java through this one when it uses java.lang.foreign.
    Upcall,
    Other,
}

impl StubKind {
    pub fn of(name: &str) -> Self {
        if name == INTERPRETER {
            Self::Interpreter
        } else if name.contains("adapters") {
            Self::Adapter
        } else if name.contains("return barrier") || name.contains("returnBarrier") {
            Self::ReturnBarrier
        } else if name.contains("entry_barrier") {
            Self::EntryBarrier
        } else if name.contains("SafepointBlob") {
            Self::Safepoint
        } else if is_c2_runtime(name) {
            Self::C2Runtime
        } else if is_upcall(name) {
            Self::Upcall
        } else {
            Self::Other
        }
    }
}

/// Whether the stub looks up the method of a virtual or an interface call.
#[cfg(feature = "cli")]
pub fn is_dispatch_stub(name: &str) -> bool {
    [ITABLE_STUB, VTABLE_STUB, VTABLE_CHUNK].contains(&name)
}

/// Each of these spellings is that of some releases. Other stubs start with an underscore too, but
/// declare no frame, and the unwinder asks for this kind only together with a frame.
fn is_c2_runtime(name: &str) -> bool {
    name.starts_with("C2 Runtime ") || name.ends_with("(C2 runtime)") || name.starts_with('_')
}

fn is_upcall(name: &str) -> bool {
    match name.strip_prefix("upcall_stub") {
        // The handler and the loader of targets only serve the upcall stubs, and call no Java code
        // themselves.
        Some(rest) => !rest.starts_with("_exception") && !rest.starts_with("_load"),
        None => name == "UpcallStub",
    }
}

#[cfg(test)]
mod tests {
    use super::StubKind;

    #[test]
    fn names_from_jdk_8_to_26() {
        for (name, kind) in [
            ("Interpreter", StubKind::Interpreter),
            ("I2C/C2I adapters(0xba)", StubKind::Adapter),
            ("Cont thaw return barrier", StubKind::ReturnBarrier),
            ("cont_returnBarrier", StubKind::ReturnBarrier),
            (
                "Stub Generator cont_returnBarrier_stub",
                StubKind::ReturnBarrier,
            ),
            ("nmethod_entry_barrier", StubKind::EntryBarrier),
            ("g1_pre_barrier_slow", StubKind::Other),
            ("SafepointBlob", StubKind::Safepoint),
            ("_new_instance_Java", StubKind::C2Runtime),
            ("C2 Runtime new_instance", StubKind::C2Runtime),
            ("C1 Runtime new_instance_blob", StubKind::Other),
            ("upcall_stub_(Ljava/lang/Object;JJ)I", StubKind::Upcall),
            ("upcall_stub_load_target", StubKind::Other),
        ] {
            assert_eq!(StubKind::of(name), kind, "{name}");
        }
    }
}
