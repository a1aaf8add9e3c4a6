//! The code that is added to a traced method, to our Java library, and to OpenTelemetry.
//!
//! OpenTelemetry drops a listener that is added after its first use, so a recording that attaches could not have one. Its
//! default storage changes a thread's scope in two methods, and its SDK ends a span in one. Its Java agent has the same
//! classes, with the API in another package.

use crate::agent::jvmti::{HOOK_CLASS, Hook};
use crate::formats::class_file::opcode::{
    ALOAD_0, ALOAD_2, INVOKEINTERFACE, INVOKESTATIC, INVOKEVIRTUAL, LLOAD_0, POP2, SIPUSH,
};
use crate::formats::class_file::{ClassFile, Insertion, Placement, Pool, Refusal};

const LIBRARY: &str = "jitprof/SpanHooks";
const STORAGE: &str = "io/opentelemetry/context/ThreadLocalContextStorage";
const SCOPE: &str = "io/opentelemetry/context/ThreadLocalContextStorage$ScopeImpl";
const SDK_SPAN: &str = "io/opentelemetry/sdk/trace/SdkSpan";
const SPAN: &str = "io/opentelemetry/api/trace/Span";
const SPAN_CONTEXT: &str = "io/opentelemetry/api/trace/SpanContext";

const UNKNOWN_VERSION: Refusal = "it is of a version that jitprof does not know";

/// A class that `--spans` changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KnownClass<'a> {
    Library,
    // Each has the package into which OpenTelemetry has been moved, if any.
    Storage(&'a str),
    Scope(&'a str),
    SdkSpan(&'a str),
}

impl<'a> KnownClass<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        let library = name.strip_suffix(LIBRARY).map(|_| Self::Library);
        library
            .or_else(|| name.strip_suffix(STORAGE).map(Self::Storage))
            .or_else(|| name.strip_suffix(SCOPE).map(Self::Scope))
            .or_else(|| name.strip_suffix(SDK_SPAN).map(Self::SdkSpan))
    }

    pub fn add_hooks(self, class: &mut ClassFile) -> Result<(), Refusal> {
        match self {
            Self::Library => hook_library(class),
            Self::Storage(package) => hook_scope(class, package, "attach"),
            Self::Scope(package) => hook_scope(class, package, "close"),
            Self::SdkSpan(package) => hook_end(class, &format!("{package}{SDK_SPAN}")),
        }
    }
}

/// `number` is at most `i16::MAX`.
pub fn for_traced_method(pool: &mut Pool, number: u16) -> Insertion {
    let mut with_number = |hook| [&[SIPUSH], &number.to_be_bytes()[..], &call(pool, hook)].concat();
    Insertion {
        placement: Placement::Around(with_number(Hook::CALL)),
        at_exit: with_number(Hook::RETURN),
        stack: 1,
    }
}

fn call(pool: &mut Pool, hook: Hook) -> Vec<u8> {
    pool.call(
        INVOKESTATIC,
        false,
        HOOK_CLASS.to_bytes(),
        hook.name.to_bytes(),
        hook.descriptor.to_bytes(),
    )
}

/// The library has an empty method for each of these hooks.
fn hook_library(class: &mut ClassFile) -> Result<(), Refusal> {
    let hooks: [(_, &[u8]); 4] = [
        (Hook::OPEN, &[POP2]),
        (Hook::CLOSE, &[LLOAD_0, ALOAD_2]),
        (Hook::ENTER, &[LLOAD_0]),
        (Hook::LEAVE, &[LLOAD_0]),
    ];
    for (hook, arguments) in hooks {
        let found = class.methods.iter().find(|method| {
            method.name == hook.name.to_bytes() && method.descriptor == hook.descriptor.to_bytes()
        });
        let method = found.cloned().ok_or(UNKNOWN_VERSION)?;
        let at_exit = [arguments, &call(&mut class.pool, hook)].concat();
        class.insert(
            &method,
            &Insertion {
                placement: Placement::Plain,
                at_exit,
                stack: 3,
            },
        )?;
    }
    Ok(())
}

/// A call of a method without parameters.
fn get(pool: &mut Pool, instruction: u8, class: &str, name: &str, result: &str) -> Vec<u8> {
    let descriptor = format!("(){result}");
    pool.call(
        instruction,
        instruction != INVOKEVIRTUAL,
        class.as_bytes(),
        name.as_bytes(),
        descriptor.as_bytes(),
    )
}

const STRING: &str = "Ljava/lang/String;";

fn hook_scope(class: &mut ClassFile, package: &str, method: &str) -> Result<(), Refusal> {
    let (span, context, pool) = (
        format!("{package}{SPAN}"),
        format!("{package}{SPAN_CONTEXT}"),
        &mut class.pool,
    );
    let code = [
        get(pool, INVOKESTATIC, &span, "current", &format!("L{span};")),
        get(
            pool,
            INVOKEINTERFACE,
            &span,
            "getSpanContext",
            &format!("L{context};"),
        ),
        get(pool, INVOKEINTERFACE, &context, "getSpanId", STRING),
        call(pool, Hook::SCOPE),
    ];
    insert_guarded(class, method, code.concat(), 1)
}

fn hook_end(class: &mut ClassFile, name: &str) -> Result<(), Refusal> {
    // The Java agent moves the API, and not the SDK.
    let getter = class
        .methods
        .iter()
        .find(|method| method.name == b"getSpanContext");
    let result = getter
        .and_then(|getter| str::from_utf8(getter.descriptor).ok()?.strip_prefix("()"))
        .ok_or(UNKNOWN_VERSION)?;
    let context = result
        .strip_prefix('L')
        .and_then(|name| name.strip_suffix(';'))
        .ok_or(UNKNOWN_VERSION)?;
    let pool = &mut class.pool;
    let of_span = |pool: &mut Pool, method, result| {
        [
            vec![ALOAD_0],
            get(pool, INVOKEVIRTUAL, name, method, result),
        ]
        .concat()
    };
    let mut code = of_span(pool, "getName", STRING);
    for (getter, part, kind) in [
        ("getSpanContext", "getSpanId", STRING),
        ("getSpanContext", "getTraceId", STRING),
        ("getParentSpanContext", "getSpanId", STRING),
        ("getParentSpanContext", "isRemote", "Z"),
    ] {
        code.extend(of_span(pool, getter, result));
        code.extend(get(pool, INVOKEINTERFACE, context, part, kind));
    }
    code.extend(of_span(pool, "getLatencyNanos", "J"));
    code.extend(call(pool, Hook::END));
    insert_guarded(class, "endInternal", code, 7)
}

/// The API may be missing, or lack a method that we call, and the application must not hear of that.
fn insert_guarded(
    class: &mut ClassFile,
    name: &str,
    at_exit: Vec<u8>,
    stack: u16,
) -> Result<(), Refusal> {
    let found = class.methods.iter().find(|method| {
        method.name == name.as_bytes() && method.is_ordinary() && !method.is_static()
    });
    let method = found.cloned().ok_or(UNKNOWN_VERSION)?;
    class.insert(
        &method,
        &Insertion {
            placement: Placement::Guarded,
            at_exit,
            stack,
        },
    )
}
