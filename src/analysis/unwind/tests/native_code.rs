//! Stacks with native code in them, and most of all code that has no unwind tables.

use super::thread::FakeThread;

/// What a function may leave in the frame pointer when it uses that register for data.
const DATA: u64 = 42;

/// A thread in the JVM's wrapper for the native method `burn`.
fn in_wrapper() -> FakeThread {
    let mut thread = FakeThread::new();
    thread
        .enter_interpreted("main")
        .enter_compiled("work")
        .enter_wrapper("burn");
    thread
}

fn in_trampoline(erases_mark: bool) -> FakeThread {
    let mut thread = in_wrapper();
    thread.enter_trampoline("burn [native]", erases_mark);
    thread
}

#[test]
fn code_with_tables_is_unwound_by_them() {
    assert_eq!(
        in_trampoline(true).enter_jvm().enter_jvm().stack(),
        "main > work > burn > burn [native] > libjvm > libjvm"
    );
}

#[test]
fn an_assembly_routine_has_its_return_address_on_top() {
    assert_eq!(
        in_wrapper().enter_jvm().enter_jvm_routine().stack(),
        "main > work > burn > libjvm > libjvm"
    );
    // Once it has pushed something, we only have its caller's frame pointer, which skips that
    // caller.
    let stack = in_wrapper()
        .enter_jvm()
        .enter_jvm_routine()
        .push(DATA)
        .stack();
    assert_eq!(stack, "main > work > burn > [Broken] > libjvm");
}

#[test]
fn a_leaf_that_the_trampoline_called_has_no_gap() {
    assert_eq!(
        in_trampoline(true).enter_gone().stack(),
        "main > work > burn > burn [native] > libgone"
    );
}

#[test]
fn a_missing_library_that_leaves_the_frame_pointer_alone() {
    for erases_mark in [true, false] {
        let stack = in_trampoline(erases_mark)
            .enter_gone()
            .reserve(8)
            .enter_gone()
            .stack();
        assert_eq!(
            stack,
            "main > work > burn > burn [native] > [Broken] > libgone"
        );
    }
}

#[test]
fn a_missing_library_that_keeps_frame_pointers() {
    let stack = in_trampoline(true)
        .enter_gone()
        .link_frame()
        .enter_gone()
        .link_frame()
        .stack();
    assert_eq!(
        stack,
        "main > work > burn > burn [native] > [Broken] > libgone > libgone"
    );
}

#[test]
fn a_missing_library_that_uses_the_frame_pointer_for_data() {
    let lost = |erases_mark| {
        let mut thread = in_trampoline(erases_mark);
        thread.enter_gone().push_frame(64).at.fp = DATA;
        thread.stack()
    };
    assert_eq!(
        lost(true),
        "main > work > burn > burn [native] > [Broken] > libgone"
    );
    // A mark that is never erased could be that of a call which has long returned.
    assert_eq!(lost(false), "[Broken] > libgone");
}

#[test]
fn without_a_trampoline_the_frame_pointer_leads_past_the_wrapper() {
    assert_eq!(
        in_wrapper().enter_gone().stack(),
        "main > work > [Broken] > libgone"
    );
}

#[test]
fn frames_that_a_stale_frame_pointer_leads_to_are_taken_back() {
    let mut thread = in_trampoline(true);
    let mut stale_frame = 0;
    thread.enter_gone().push_frame(16).leave_behind(|thread| {
        thread.at.pc = DATA;
        stale_frame = thread.enter_jvm().enter_jvm().at.fp;
    });
    thread.reserve(256).at.fp = stale_frame;
    assert_eq!(
        thread.stack(),
        "main > work > burn > burn [native] > [Broken] > libgone"
    );
}

#[test]
fn java_that_native_code_has_called_resumes_at_the_frame_that_the_jvm_noted() {
    let mut thread = in_wrapper();
    thread.enter_gone().push_frame(64).at.fp = DATA;
    let stack = thread
        .enter_jvm()
        .enter_call_stub()
        .enter_compiled("callback")
        .stack();
    assert_eq!(
        stack,
        "main > work > burn > [Broken] > libgone > libjvm > call_stub > callback"
    );
}

#[test]
fn compiled_code_that_the_dump_lacks_hides_its_callers() {
    let mut thread = FakeThread::new();
    thread
        .enter_interpreted("main")
        .enter_interpreted("run")
        .enter_compiled("skipped")
        .enter_unknown_code();
    assert_eq!(thread.stack(), "main > [Broken] > [unknown code]");
}
