//! Having the JVM give up its compiled code.
//!
//! At a redefinition, the JVM discards all its code unless it takes its compilers to have noted which methods
//! each piece depends on. So we have it forget that, and retransform a class that no code uses, to the same bytes.

use super::feature::Context;
use super::jvmti::{Capability, JvmtiError};

pub fn discard_compiled_code(
    context: &Context,
    dependency_flag: Option<u64>,
) -> Result<(), String> {
    if !dependency_flag.is_some_and(|address| context.hotspot.forget_dependencies(address as usize))
    {
        return Err(
            "its libjvm.so lacks a symbol that this needs. Start the JVM with \
                    -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
                .to_owned(),
        );
    }
    let describe = |error: JvmtiError| format!("{error}. Record from the JVM's start instead");
    context
        .jvm
        .add_capabilities(&[Capability::RetransformClasses])
        .map_err(describe)?;
    context
        .jvm
        .retransform_boot_class(c"java/lang/Void")
        .map_err(describe)
}
