//! The stubs of the JVM that an unwinder must treat in a way of their own. Only their names tell
//! them apart.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StubKind {
    /// Moves arguments between the interpreter's and the compilers' conventions, without a frame.
    Adapter,
    /// A virtual thread that has been resumed returns here, to fetch more of its frames from the
    /// heap.
    ReturnBarrier,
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
        let is_upcall_helper =
            name.starts_with("upcall_stub_exception") || name.starts_with("upcall_stub_load");
        if name.contains("adapters") {
            Self::Adapter
        } else if name.contains("return barrier") || name.contains("returnBarrier") {
            Self::ReturnBarrier
        } else if name.contains("SafepointBlob") {
            Self::Safepoint
        } else if name.starts_with("C2 Runtime ")
            || name.ends_with("(C2 runtime)")
            || name.starts_with('_')
        {
            // Other stubs start with an underscore too, but declare no frame.
            Self::C2Runtime
        } else if (name.starts_with("upcall_stub") && !is_upcall_helper) || name == "UpcallStub" {
            Self::Upcall
        } else {
            Self::Other
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StubKind::{self, *};

    #[test]
    fn names_from_jdk_8_to_25() {
        for (name, kind) in [
            ("I2C/C2I adapters(0xba)", Adapter),
            ("Cont thaw return barrier", ReturnBarrier),
            ("cont_returnBarrier", ReturnBarrier),
            ("nmethod_entry_barrier", Other),
            ("g1_pre_barrier_slow", Other),
            ("SafepointBlob", Safepoint),
            ("_new_instance_Java", C2Runtime),
            ("C2 Runtime new_instance", C2Runtime),
            ("C1 Runtime new_instance_blob", Other),
            ("upcall_stub_(Ljava/lang/Object;JJ)I", Upcall),
            ("upcall_stub_load_target", Other),
        ] {
            assert_eq!(StubKind::of(name), kind, "{name}");
        }
    }
}
