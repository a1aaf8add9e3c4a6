//! What a JVM was busy with when a sample was taken.

use crate::model::FrameKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compiled,
    Interpreted,
    Native,
    Gc,
    JitCompiler,
    JvmRuntime,
    Kernel,
    Other,
}

/// How the names of the threads that do nothing else start, and of the functions that only their
/// stacks hold. Old JVMs do not name their threads, and new ones put dots in long names.
struct Signs {
    activity: Activity,
    threads: &'static [&'static str],
    functions: &'static [&'static str],
}

const BACKGROUND_WORK: [Signs; 2] = [
    Signs {
        activity: Activity::Gc,
        threads: &[
            "GC Thread",
            "G1 ",
            "ZWorker",
            "ZDriver",
            "ZDirector",
            "XWorker",
            "Shenandoah",
            "Shenand..",
            "ParGC",
            "GC task",
        ],
        functions: &[
            "GCTaskThread::run",
            "ConcurrentGCThread::run",
            "GangWorker::",
            "VM_GenCollect",
            "VM_Serial",
            "VM_ParallelGC",
        ],
    },
    Signs {
        activity: Activity::JitCompiler,
        threads: &[
            "C1 Compiler",
            "C1 Comp..",
            "C2 Compiler",
            "C2 Comp..",
            "JVMCI",
        ],
        functions: &["CompileBroker::compiler_thread_loop"],
    },
];

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

impl Activity {
    /// In the order in which they are declared.
    pub const ALL: [Self; 8] = [
        Self::Compiled,
        Self::Interpreted,
        Self::Native,
        Self::Gc,
        Self::JitCompiler,
        Self::JvmRuntime,
        Self::Kernel,
        Self::Other,
    ];

    /// The background work that a thread of this name does, if any.
    pub fn of_thread(name: &str) -> Option<Self> {
        let signs = BACKGROUND_WORK
            .iter()
            .find(|signs| starts_with_any(name, signs.threads))?;
        Some(signs.activity)
    }

    /// The background work that a stack with this function in it does, if any.
    pub fn of_function(name: &str) -> Option<Self> {
        let signs = BACKGROUND_WORK
            .iter()
            .find(|signs| starts_with_any(name, signs.functions))?;
        Some(signs.activity)
    }

    /// `background` is what the sample's thread or stack has told.
    pub fn of_sample(leaf: FrameKind, background: Option<Self>) -> Self {
        let of_leaf = match leaf {
            FrameKind::Kernel => return Self::Kernel,
            FrameKind::C2 | FrameKind::C1 | FrameKind::Compiled | FrameKind::Inlined => {
                Self::Compiled
            }
            FrameKind::Interpreted => Self::Interpreted,
            FrameKind::Native => Self::Native,
            FrameKind::Jvm => Self::JvmRuntime,
            FrameKind::Other | FrameKind::Java | FrameKind::Label => Self::Other,
        };
        background.unwrap_or(of_leaf)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Compiled => "compiled",
            Self::Interpreted => "interpreted",
            Self::Native => "native",
            Self::Gc => "GC",
            Self::JitCompiler => "JIT compiler",
            Self::JvmRuntime => "JVM runtime",
            Self::Kernel => "kernel",
            Self::Other => "other",
        }
    }
}
