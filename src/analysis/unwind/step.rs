//! One frame of a sample, before it has a name.

use smallvec::{SmallVec, smallvec};

use crate::analysis::codemap::{CodeMap, DumpId, DumpMethod, Place};
use crate::base::Address;
use crate::formats::meta::MethodId;
use crate::model::Cut;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// As a call chain holds it: for a caller, the return address.
    pub address: Address,
    /// For a caller, this is the last byte of its call.
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    At(Place),
    /// A frame of the interpreter, and what it was running.
    Interpreted(MethodLine),
    /// A frame that the JVM itself has told of.
    Java(MethodLine),
    /// Frames are missing here.
    Cut(Cut),
}

/// A line of a Java method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MethodLine {
    pub dump: DumpId,
    pub method: MethodId,
    /// 0 if unknown.
    pub line: u32,
}

impl MethodLine {
    pub fn dump_method(self) -> DumpMethod {
        DumpMethod {
            dump: self.dump,
            method: self.method,
        }
    }
}

impl Step {
    pub(super) fn at(address: Address, place: Place) -> Self {
        Self {
            address,
            site: Site::At(place),
        }
    }

    pub fn java(line: MethodLine) -> Self {
        Self {
            address: Address::NULL,
            site: Site::Java(line),
        }
    }

    /// The Java methods that the step stands for, innermost first.
    pub fn methods(self, map: &CodeMap) -> SmallVec<[DumpMethod; 4]> {
        match self.site {
            Site::Interpreted(at) | Site::Java(at) => smallvec![at.dump_method()],
            Site::At(Place::Code { id, offset }) => {
                let code = map.code(id);
                let in_dump = |method| DumpMethod {
                    dump: code.dump,
                    method,
                };
                let mut methods: SmallVec<_> = code
                    .frames_at(offset)
                    .map(|scope| in_dump(scope.method))
                    .collect();
                if methods.is_empty() {
                    methods.extend(code.compiled().map(|compiled| in_dump(compiled.method)));
                }
                methods
            }
            Site::At(_) | Site::Cut(_) => SmallVec::new(),
        }
    }

    pub fn cut(cut: Cut) -> Self {
        Self {
            address: Address::NULL,
            site: Site::Cut(cut),
        }
    }

    pub fn is_cut(&self) -> bool {
        matches!(self.site, Site::Cut(_))
    }
}
