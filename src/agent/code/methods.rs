//! Recording a compiled method that the JVM reports, in an event of its own or in a replay.

use std::ops::Range;

use super::state::CodeState;
use super::translate::{DescribedMethod, Translator};
use crate::agent::jvmti::{JMethodId, MethodLoad};
use crate::agent::session::Session;
use crate::agent::sink::Compilation;
use crate::base::Address;
use crate::reader::CompileId;

pub fn record_reported_method(
    state: &CodeState,
    load: &MethodLoad,
    translator: &mut Translator<JMethodId>,
) {
    let (session, jvm, hotspot) = (&*state.session, state.context.jvm, &state.context.hotspot);
    let code = hotspot.whole_method(&load.code);
    let header = hotspot.method_header(&code);
    let compilation = Compilation {
        method: Some(load.method),
        compile_id: header.map_or(CompileId::UNKNOWN, |header| header.compile_id),
    };
    // On JDK 8 another agent's replay reaches us too, with nothing to keep the classes of its ids
    // alive. Such a replay brings only methods that are on record, so this check keeps us from
    // asking the JVM about those ids.
    let Some(live_methods) = live_methods_if_new(session, &code, compilation) else {
        return;
    };
    let has_scopes = load.scopes().next().is_some();
    let described = DescribedMethod {
        method: load.method,
        code,
        is_native_wrapper: !has_scopes && jvm.is_native(load.method),
        scopes: load.scopes(),
    };
    let translation = translator.translate(&jvm, session, hotspot, described, live_methods);
    let Some(translation) = translation else {
        return;
    };
    let is_dropped = state.record(|recorder, times| {
        let lines = translation.lines();
        recorder.add_method(&translation.method, lines, compilation, header, times);
        recorder.is_dropping()
    });
    if is_dropped == Some(true) {
        translator.forget_methods();
    }
}

/// How many compiled methods are alive, which is what bounds a translator's cache. The result is
/// `None` if this method is on record already, or if nothing is recorded any more.
pub fn live_methods_if_new(
    session: &Session,
    code: &Range<Address>,
    compilation: Compilation,
) -> Option<usize> {
    session.ask_recorder(|recorder| {
        if recorder.knows_method(code, compilation) {
            None
        } else {
            Some(recorder.live_methods())
        }
    })?
}
