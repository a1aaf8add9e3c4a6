//! A profile: stacks, and how often each was seen.

use super::tree::Tree;
use crate::codemap::Thread;
use crate::image::CodeKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    C2,
    C1,
    Compiled,
    Inlined,
    Interpreted,
    Native,
    Jvm,
    Kernel,
    Other,
}

impl Kind {
    /// In the order of their numbers.
    pub const ALL: [Self; 9] = [
        Self::C2,
        Self::C1,
        Self::Compiled,
        Self::Inlined,
        Self::Interpreted,
        Self::Native,
        Self::Jvm,
        Self::Kernel,
        Self::Other,
    ];

    pub fn is_java(self) -> bool {
        matches!(
            self,
            Self::C2 | Self::C1 | Self::Compiled | Self::Inlined | Self::Interpreted
        )
    }

    /// The suffixes that flame graph tools know.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::C2 | Self::Compiled => "_[j]",
            Self::C1 => "_[1]",
            Self::Inlined => "_[i]",
            Self::Interpreted => "_[0]",
            Self::Kernel => "_[k]",
            Self::Native | Self::Jvm | Self::Other => "",
        }
    }
}

impl From<CodeKind> for Kind {
    fn from(kind: CodeKind) -> Self {
        match kind {
            CodeKind::Compiled => Self::Compiled,
            CodeKind::C1 => Self::C1,
            CodeKind::C2 => Self::C2,
            CodeKind::Inlined => Self::Inlined,
            CodeKind::Interpreted => Self::Interpreted,
            CodeKind::Trampoline => Self::Native,
            CodeKind::Stub => Self::Jvm,
            CodeKind::Marker => Self::Other,
        }
    }
}

/// Functions are told apart by name. Names and files hold no control characters.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// Empty if unknown.
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u32,
    /// 0 if unknown.
    pub line: u32,
    pub kind: Kind,
}

/// The samples that share a thread, a stack and a time.
#[derive(Clone, Copy, Debug)]
pub struct Bin {
    pub thread: u32,
    pub node: u32,
    /// Since the profile's start: nanoseconds, a slice's number, or 0, as the `Timing` asked.
    pub time: u64,
    /// In a comparison, 0 is before and 1 is after.
    pub side: usize,
    pub count: u64,
    pub weight: u64,
}

#[derive(Debug, Default)]
pub struct Profile {
    pub title: String,
    pub event: String,
    /// Whether weights count events rather than samples.
    pub is_weighted: bool,
    pub is_comparison: bool,
    /// In nanoseconds, or 0 if unknown.
    pub duration: u64,
    pub interval: u64,
    pub functions: Vec<Function>,
    pub frames: Vec<Frame>,
    /// Its items are frames.
    pub stacks: Tree,
    pub threads: Vec<Thread>,
    pub bins: Vec<Bin>,
    /// What a reader should know about how complete it is.
    pub notes: Vec<String>,
}

impl Profile {
    pub fn unit(&self) -> &str {
        if self.is_weighted {
            &self.event
        } else {
            "samples"
        }
    }

    pub fn samples(&self) -> u64 {
        self.bins.iter().map(|bin| bin.count).sum()
    }

    pub fn function_of(&self, frame: u32) -> &Function {
        &self.functions[self.frames[frame as usize].function as usize]
    }

    /// For each side.
    pub fn total_weights(&self) -> [u64; 2] {
        let mut totals = [0; 2];
        self.bins
            .iter()
            .for_each(|bin| totals[bin.side] += bin.weight);
        totals
    }

    /// The stacks with functions for items, each node's own weight on each side, and where each
    /// frame node went.
    pub fn by_function(&self) -> (Tree, Vec<[u64; 2]>, Vec<u32>) {
        let (tree, places) = self
            .stacks
            .merged(|frame| self.frames[frame as usize].function);
        let mut weights = vec![[0; 2]; tree.nodes().len()];
        self.bins
            .iter()
            .for_each(|bin| weights[places[bin.node as usize] as usize][bin.side] += bin.weight);
        (tree, weights, places)
    }
}
