//! The types of our flight recordings. A type that other writers also have gets the same fields, in
//! the same order.

use super::declare::{Declaration, FieldSpec, Meaning, Role};
use super::vocabulary::{
    ACTIVE_SETTING, ALLOCATION_SAMPLE, CLASS, CLASS_LOADER, EXECUTION_SAMPLE, FRAME_TYPE,
    LIVE_OBJECT, METHOD, MONITOR_ENTER, OWN_AMOUNT, OWN_METHOD, OWN_METRIC, OWN_STRETCH,
    OWN_THREAD, OWN_WARNING, PACKAGE, STACK_FRAME, STACK_TRACE, STRING, SYMBOL, THREAD,
    THREAD_PARK, THREAD_STATE, WALL_CLOCK_SAMPLE,
};
use crate::formats::jfr::vocabulary::{
    FREE, MALLOC, OWN_HELD_OBJECT, OWN_HOLDER, OWN_JVM, OWN_SPAN_IDS, OWN_TIME_TO_SAFEPOINT,
    OWN_UNFREED, SPAN,
};

const fn plain(name: &'static str, kind: &'static str) -> FieldSpec {
    FieldSpec {
        name,
        kind,
        meaning: Meaning::Plain,
    }
}

const fn constant(name: &'static str, kind: &'static str) -> FieldSpec {
    FieldSpec {
        name,
        kind,
        meaning: Meaning::Constant,
    }
}

const fn long(name: &'static str, meaning: Meaning) -> FieldSpec {
    FieldSpec {
        name,
        kind: "long",
        meaning,
    }
}

const START: FieldSpec = long("startTime", Meaning::Moment);
const DURATION: FieldSpec = long("duration", Meaning::Duration);
const EVENT_THREAD: FieldSpec = constant("eventThread", THREAD);
const SAMPLED_THREAD: FieldSpec = constant("sampledThread", THREAD);
const STACK: FieldSpec = constant("stackTrace", STACK_TRACE);
const STATE: FieldSpec = constant("state", THREAD_STATE);
const OBJECT_CLASS: FieldSpec = constant("objectClass", CLASS);
const ADDRESS: FieldSpec = plain("address", "long");
const NAME_SYMBOL: FieldSpec = constant("name", SYMBOL);
const MODIFIERS: FieldSpec = plain("modifiers", "int");

pub fn all() -> Vec<Declaration> {
    [
        constants(),
        usual_events(),
        native_memory_events(),
        own_events(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The types of a file that has spans. Its `jitprof.Amount` also tells which spans a sample is in.
pub fn all_with_spans() -> Vec<Declaration> {
    let mut declarations = all();
    for amount in declarations
        .iter_mut()
        .filter(|declared| declared.name == OWN_AMOUNT)
    {
        amount
            .fields
            .extend([plain("scopeSpanId", "long"), plain("callSpanId", "long")]);
    }
    let span = [START, DURATION, EVENT_THREAD, constant("tag", STRING)];
    let ids = [
        START,
        plain("spanId", "long"),
        plain("parentId", "long"),
        plain("traceId", STRING),
    ];
    declarations.extend([
        Declaration::new(SPAN, "Span", Role::Event("Profiling"), &span),
        Declaration::new(
            OWN_SPAN_IDS,
            "Ids of the Next Span",
            Role::Event("jitprof"),
            &ids,
        ),
    ]);
    declarations
}

/// An event with the fields of an execution sample.
pub fn sample(name: &str, label: &str) -> Declaration {
    Declaration::new(
        name,
        label,
        Role::Event("Profiling"),
        &[START, SAMPLED_THREAD, STACK, STATE],
    )
}

fn constants() -> Vec<Declaration> {
    let value = |name, fields| Declaration::new(name, "", Role::Value, fields);
    let wrapper = |name, field| Declaration::new(name, "", Role::Wrapper, &[plain(field, STRING)]);
    let thread = [
        plain("osName", STRING),
        plain("osThreadId", "long"),
        plain("javaName", STRING),
        plain("javaThreadId", "long"),
    ];
    let class = [
        constant("classLoader", CLASS_LOADER),
        NAME_SYMBOL,
        constant("package", PACKAGE),
        MODIFIERS,
    ];
    let class_loader = [constant("type", CLASS), NAME_SYMBOL];
    let method = [
        constant("type", CLASS),
        NAME_SYMBOL,
        constant("descriptor", SYMBOL),
        MODIFIERS,
        plain("hidden", "boolean"),
    ];
    let frame = [
        constant("method", METHOD),
        plain("lineNumber", "int"),
        plain("bytecodeIndex", "int"),
        constant("type", FRAME_TYPE),
    ];
    let stack = [
        plain("truncated", "boolean"),
        FieldSpec {
            name: "frames",
            kind: STACK_FRAME,
            meaning: Meaning::Array,
        },
    ];
    vec![
        value(THREAD, &thread),
        value(CLASS, &class),
        value(CLASS_LOADER, &class_loader),
        value(PACKAGE, &[NAME_SYMBOL]),
        value(METHOD, &method),
        value(STACK_FRAME, &frame),
        value(STACK_TRACE, &stack),
        wrapper(SYMBOL, "string"),
        wrapper(FRAME_TYPE, "description"),
        wrapper(THREAD_STATE, "name"),
    ]
}

fn usual_events() -> Vec<Declaration> {
    let event = |name, label, fields| {
        Declaration::new(name, label, Role::Event("Java Application"), fields)
    };
    let wall = [
        START,
        SAMPLED_THREAD,
        STACK,
        STATE,
        plain("samples", "int"),
        long("timeSpan", Meaning::Duration),
    ];
    let allocation = [
        START,
        EVENT_THREAD,
        STACK,
        OBJECT_CLASS,
        long("weight", Meaning::Bytes),
    ];
    let live = [
        START,
        EVENT_THREAD,
        STACK,
        OBJECT_CLASS,
        long("allocationSize", Meaning::Bytes),
        long("allocationTime", Meaning::Moment),
    ];
    let monitor = [
        START,
        DURATION,
        EVENT_THREAD,
        STACK,
        constant("monitorClass", CLASS),
        constant("previousOwner", THREAD),
        ADDRESS,
    ];
    let park = [
        START,
        DURATION,
        EVENT_THREAD,
        STACK,
        constant("parkedClass", CLASS),
        long("timeout", Meaning::Duration),
        long("until", Meaning::Moment),
        ADDRESS,
    ];
    let setting = [
        START,
        plain("id", "long"),
        plain("name", STRING),
        plain("value", STRING),
    ];
    vec![
        sample(EXECUTION_SAMPLE, "Method Profiling Sample"),
        Declaration::new(
            WALL_CLOCK_SAMPLE,
            "Wall Clock Sample",
            Role::Event("Profiling"),
            &wall,
        ),
        event(ALLOCATION_SAMPLE, "Object Allocation Sample", &allocation),
        event(LIVE_OBJECT, "Live Object", &live),
        event(MONITOR_ENTER, "Java Monitor Blocked", &monitor),
        event(THREAD_PARK, "Java Thread Park", &park),
        Declaration::new(
            ACTIVE_SETTING,
            "Recording Setting",
            Role::Event("Flight Recorder"),
            &setting,
        ),
    ]
}

fn native_memory_events() -> Vec<Declaration> {
    let event =
        |name, label, fields| Declaration::new(name, label, Role::Event("Native Memory"), fields);
    let block = [
        START,
        EVENT_THREAD,
        STACK,
        ADDRESS,
        long("size", Meaning::Bytes),
    ];
    vec![
        event(MALLOC, "malloc", &block[..]),
        event(FREE, "free", &block[..4]),
        event(OWN_UNFREED, "Block That Was Not Freed", &block[..]),
    ]
}

/// Its stack trace is the path from a root.
const HELD_OBJECT: [FieldSpec; 5] = [
    START,
    EVENT_THREAD,
    STACK,
    OBJECT_CLASS,
    long("weight", Meaning::Bytes),
];

fn own_events() -> Vec<Declaration> {
    let event = |name, label, fields| Declaration::new(name, label, Role::Event("jitprof"), fields);
    let metric = [
        START,
        plain("eventType", "long"),
        long("interval", Meaning::Duration),
        plain("cpuTime", "boolean"),
        plain("name", STRING),
        plain("unit", STRING),
        plain("reach", STRING),
    ];
    let amount = [
        START,
        plain("samples", "long"),
        plain("weight", "long"),
        plain("thousandths", "long"),
    ];
    let method = [
        START,
        constant("method", METHOD),
        plain("sourceFile", STRING),
        plain("kind", STRING),
        plain("module", STRING),
    ];
    let thread = [
        START,
        constant("thread", THREAD),
        plain("pid", "long"),
        plain("tid", "long"),
    ];
    let holder = [
        START,
        EVENT_THREAD,
        STACK,
        OBJECT_CLASS,
        long("delay", Meaning::Duration),
    ];
    let time_to_safepoint = [
        START,
        SAMPLED_THREAD,
        STACK,
        STATE,
        long("timeSpan", Meaning::Duration),
    ];
    let jvm = [
        START,
        plain("pid", "long"),
        plain("summary", STRING),
        plain("facts", STRING),
    ];
    let warning = [START, plain("message", STRING)];
    vec![
        event(OWN_METRIC, "What a Type of Event Measures", &metric),
        event(OWN_AMOUNT, "What the Next Sample Stands For", &amount),
        event(OWN_METHOD, "More on a Method", &method),
        event(OWN_THREAD, "More on a Thread", &thread),
        event(OWN_HOLDER, "Holder of a Lock", &holder),
        event(OWN_HELD_OBJECT, "Live Object by Its Holders", &HELD_OBJECT),
        event(
            OWN_TIME_TO_SAFEPOINT,
            "Time to Safepoint",
            &time_to_safepoint,
        ),
        event(OWN_JVM, "Facts of the JVM", &jvm),
        event(OWN_WARNING, "Flaw of the Profile", &warning),
        event(
            OWN_STRETCH,
            "Stretch of a Running Program",
            &[START, DURATION],
        ),
    ]
}
