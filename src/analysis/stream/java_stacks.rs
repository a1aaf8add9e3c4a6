//! The stacks that the JVM itself has told of.

use crate::analysis::codemap::{CodeMap, DumpId, ProcessId};
use crate::analysis::unwind::{MethodLine, Step};
use crate::base::Time;
use crate::model::{Cut, DEEPEST_JAVA_STACK, JavaFrame};

/// Fills `steps`, leaf first. A method that the dump lacks leaves a gap, and so does a stack
/// without any.
pub fn find_steps(
    map: &CodeMap,
    process: ProcessId,
    time: Time,
    frames: &[JavaFrame],
    steps: &mut Vec<Step>,
) {
    steps.clear();
    let dump = map.agent_dump_at(process, time);
    for &frame in frames {
        match dump.and_then(|dump| line_of(map, dump, time, frame)) {
            Some(line) => steps.push(Step::java(line)),
            None if steps.last().is_some_and(Step::is_cut) => {}
            None => steps.push(Step::cut(Cut::Broken)),
        }
    }

    if frames.len() >= DEEPEST_JAVA_STACK {
        steps.pop_if(|step| step.is_cut());
        steps.push(Step::cut(Cut::TooDeep));
    }
    if steps.is_empty() {
        steps.push(Step::cut(Cut::Broken));
    }
}

fn line_of(map: &CodeMap, dump: DumpId, time: Time, frame: JavaFrame) -> Option<MethodLine> {
    let method = map.dump(dump).interpreted_at(frame.method, time)?;
    let line = frame.bci.map_or(0, |bci| {
        method.line_at(method.bytecodes().start + u64::from(bci))
    });
    Some(MethodLine {
        dump,
        method: method.id,
        line,
    })
}
