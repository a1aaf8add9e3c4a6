//! Stacks of Java frames and stubs. Each test builds one as the JVM would, and so knows the true
//! answer.

use super::process::{CALL, LINK_FRAME, METHOD_SLOT, NOP, frame_of};
use super::thread::{CopyLimit, FakeThread};
use crate::analysis::unwind::rules_of;
use crate::analysis::unwind::x86_64::{
    PERF_REG_X86_AX as RAX, PERF_REG_X86_BX as RBX, PERF_REG_X86_R13 as R13,
};
use crate::base::machine::Machine;
use crate::formats::meta::FrameLayout;

/// `add rsp, 32`, and a jump back to the main path.
const LEAVE_SLOW_PATH: [u8; 6] = [0x48, 0x83, 0xc4, 32, 0xeb, 0xf0];

/// A thread in the compiled method `outer`, which the interpreted `main` has called.
fn in_outer() -> FakeThread {
    let mut thread = FakeThread::new();
    thread.enter_interpreted("main").enter_compiled("outer");
    thread
}

#[test]
fn interpreted_and_compiled_frames_in_any_order() {
    let mut thread = in_outer();
    thread
        .enter_compiled("a")
        .enter_interpreted("b")
        .enter_interpreted("c")
        .enter_compiled("d");
    assert_eq!(thread.stack(), "main > outer > a > b > c > d");
}

/// Interpreted frames have the same slots on both processors.
#[test]
fn interpreted_frames_overlap_only_on_aarch64() {
    let mut thread = FakeThread::new();
    thread.enter_interpreted("a").enter_interpreted("b");
    let below_the_frame = thread.at.fp - 32;
    thread
        .write_slot(-1, below_the_frame)
        .enter_interpreted("c");
    assert_eq!(thread.stack(), "[Broken] > b > c");

    thread.process.machine = Machine::Aarch64;
    let stack = thread.stack();
    assert!(stack.ends_with("call_stub > a > b > c"), "{stack}");
}

#[test]
fn an_adapter_on_aarch64_has_its_interpreted_caller_in_the_link_register() {
    let mut thread = FakeThread::new();
    thread.process.machine = Machine::Aarch64;
    let adapter = thread.process.define_stub("I2C/C2I adapters", &[NOP; 8], 0);
    let in_caller = thread.enter_interpreted("a").at.pc;
    // The room for the method's operands holds whatever was there before.
    thread.push(thread.process.call_stub_return).push(0);
    thread.set_register(rules_of(Machine::Aarch64).link.unwrap(), in_caller);
    thread.at.pc = adapter;
    let stack = thread.stack();
    assert!(
        stack.ends_with("call_stub > a > I2C/C2I adapters"),
        "{stack}"
    );
}

#[test]
fn a_compiled_method_that_has_only_its_return_address() {
    let mut thread = in_outer();
    let inner = thread
        .process
        .define_compiled("inner", &[0x55, NOP], frame_of(64));
    assert_eq!(thread.call(inner).stack(), "main > outer > inner");
}

#[test]
fn a_word_that_follows_no_call_is_no_return_address() {
    let mut thread = in_outer();
    thread.at.pc += 1;
    assert_eq!(
        thread
            .enter_compiled("a")
            .enter_compiled("b")
            .enter_compiled("c")
            .stack(),
        "[Broken] > a > b > c"
    );
}

#[test]
fn a_guess_about_the_top_frame_must_hold_one_frame_further_up() {
    let mut thread = in_outer();
    let stale = thread.stale_return_address(32);
    let stub = thread.process.define_stub("pushes", &[NOP; 8], 0);
    assert_eq!(
        thread.call(stub).push(stale).stack(),
        "main > outer > pushes"
    );
}

#[test]
fn a_deoptimised_frame_is_at_the_pc_that_it_keeps() {
    let deoptimised = |keeps_its_pc: bool| {
        let mut thread = in_outer();
        let code = [&CALL[..], &[NOP; 11]].concat();
        let address = thread.process.define_compiled(
            "old",
            &code,
            FrameLayout {
                deopt_handler: 12,
                original_pc: 8,
                ..frame_of(48)
            },
        );
        thread.call(address + 12).push_frame(48);
        thread.write(thread.at.sp + 8, if keeps_its_pc { address + 5 } else { 0 });
        thread.enter_compiled("inner").stack()
    };
    assert_eq!(deoptimised(true), "main > outer > old > inner");
    assert_eq!(deoptimised(false), "[Broken] > old > inner");
}

#[test]
fn a_methods_own_call_stub_is_no_frame_of_it() {
    let mut thread = in_outer();
    let code = [&CALL[..], &[NOP; 11]].concat();
    let address = thread.process.define_compiled(
        "a",
        &code,
        FrameLayout {
            stubs: 8,
            ..frame_of(48)
        },
    );
    assert_eq!(
        thread
            .call(address + 5)
            .push_frame(48)
            .call(address + 10)
            .stack(),
        "main > outer > a"
    );
}

#[test]
fn a_wrapper_goes_by_its_frame_pointer() {
    assert_eq!(
        in_outer()
            .enter_wrapper("wrapper")
            .reserve(64)
            .enter_jvm()
            .stack(),
        "main > outer > wrapper > libjvm"
    );
}

#[test]
fn a_barrier_slow_path_has_lowered_the_stack_pointer() {
    let mut thread = in_outer();
    // Where the frame's own size would look for the return address, an earlier call has left a
    // credible one.
    let stale = thread.stale_return_address(80);
    thread
        .enter_compiled_before("loads", &LEAVE_SLOW_PATH)
        .reserve(32);
    thread.write(thread.at.sp + 40, stale);
    assert_eq!(thread.stack(), "main > outer > loads");
    assert_eq!(thread.enter_jvm().stack(), "main > outer > loads > libjvm");
}

#[test]
fn after_a_call_out_of_java_the_frames_size_must_hold_one_frame_further_up() {
    let mut thread = in_outer();
    let stale = thread.stale_return_address(64);
    thread.enter_compiled("moved").reserve(32);
    assert_eq!(
        thread.write(thread.at.sp + 40, stale).enter_jvm().stack(),
        "[Broken] > moved > libjvm"
    );
}

#[test]
fn the_interpreter_before_it_has_a_frame() {
    let mut thread = in_outer();
    let method = thread.process.define_interpreted("callee");
    let caller = thread.at;
    thread.begin_interpreted();
    thread.at.sp = caller.sp - 16;
    thread.at.fp = caller.fp;
    thread
        .set_register(RAX, caller.pc)
        .set_register(R13, caller.sp)
        .set_register(RBX, method.address);
    assert_eq!(thread.stack(), "main > outer > callee");
}

#[test]
fn the_interpreter_while_it_fills_in_its_frame() {
    let mut thread = in_outer();
    let method = thread.process.define_interpreted("callee");
    let sender_sp = thread.begin_interpreted();
    thread
        .set_register(R13, sender_sp)
        .set_register(RBX, method.address);
    assert_eq!(thread.stack(), "main > outer > callee");

    thread
        .push(sender_sp)
        .push(0)
        .set_register(R13, method.bytecodes);
    assert_eq!(thread.stack(), "main > outer > callee");
    assert_eq!(
        thread.push(method.address).set_register(RBX, 0).stack(),
        "main > outer > callee"
    );
}

#[test]
fn a_method_whose_bytecodes_are_not_running_is_not_named() {
    let mut thread = in_outer();
    let other = thread.process.define_interpreted("other");
    thread
        .enter_interpreted("replaced")
        .write_slot(METHOD_SLOT, other.address);
    assert_eq!(
        thread.enter_compiled("leaf").stack(),
        "main > outer > Interpreter > leaf"
    );
}

#[test]
fn an_adapter_holds_the_return_address_in_a_register() {
    let mut thread = in_outer();
    let adapter = thread.process.define_stub("I2C/C2I adapters", &[NOP; 8], 0);
    thread.set_register(RAX, thread.at.pc);
    thread.set_register(R13, thread.at.sp).reserve(80).at.pc = adapter;
    assert_eq!(thread.stack(), "main > outer > I2C/C2I adapters");
}

#[test]
fn a_safepoint_returns_to_a_poll_and_not_to_a_call() {
    let mut thread = in_outer();
    let blob = thread.process.define_stub("SafepointBlob", &[NOP; 8], 128);
    thread.enter_compiled_before("polls", &[NOP; 4]).at.pc += 2;
    assert_eq!(
        thread.call(blob + 4).push_frame(128).enter_jvm().stack(),
        "main > outer > polls > SafepointBlob > libjvm"
    );
}

#[test]
fn c2s_stubs_have_the_frames_of_methods_under_each_of_their_names() {
    for name in [
        "_new_instance_Java",
        "new_instance_blob (C2 runtime)",
        "C2 Runtime new_instance",
    ] {
        let mut thread = in_outer();
        let stub = thread.process.define_stub(name, &[NOP; 8], 96);
        assert_eq!(
            thread.call(stub + 4).push_frame(96).stack(),
            format!("main > outer > {name}")
        );
    }
}

#[test]
fn an_upcall_stub_may_call_java_and_other_stubs_may_not() {
    let called_by = |stub| {
        let mut thread = in_outer();
        thread
            .enter_wrapper("sort")
            .enter_jvm()
            .enter_linked_stub(stub);
        let mut compiled = String::new();
        let mut interpreted = String::new();
        thread.leave_behind(|thread| compiled = thread.enter_compiled("compare").stack());
        thread.leave_behind(|thread| interpreted = thread.enter_interpreted("compare").stack());
        assert_eq!(compiled, interpreted);
        compiled
    };
    assert_eq!(
        called_by("upcall_stub"),
        "main > outer > sort > libjvm > upcall_stub > compare"
    );
    assert_eq!(called_by("method_entry_barrier"), "[Broken] > compare");
}

#[test]
fn a_resumed_virtual_thread_has_a_gap_above_its_carrier() {
    for is_compiled in [true, false] {
        let mut thread = in_outer();
        thread.enter_wrapper("enterSpecial");
        thread
            .process
            .define_stub("cont_thaw", &[&LINK_FRAME[..], &[NOP]].concat(), 0);
        thread.at.pc = thread
            .process
            .define_stub("cont_returnBarrier", &[NOP; 8], 0);
        let thread = if is_compiled {
            thread.enter_compiled("thawed")
        } else {
            thread.enter_interpreted("thawed")
        };
        assert_eq!(
            thread.enter_compiled("leaf").stack(),
            "main > outer > [Frozen] > thawed > leaf"
        );
    }
}

#[test]
fn a_copy_that_ends_says_why() {
    let mut thread = in_outer();
    thread.enter_compiled("a").enter_compiled("b").limit = CopyLimit::Size(64);
    assert_eq!(thread.stack(), "[TooDeep] > a > b");
    thread.limit = CopyLimit::MissingPage(64);
    assert_eq!(thread.stack(), "[Unreadable] > a > b");
}

#[test]
fn a_stale_return_address_below_a_call_into_the_jvm_is_no_caller() {
    let mut thread = in_outer();
    let stale = thread.stale_return_address(32);
    thread
        .enter_interpreted("a")
        .call_no_method()
        .push(stale)
        .push(0);
    assert_eq!(thread.enter_jvm().stack(), "main > outer > a > libjvm");
}

#[test]
fn a_caller_must_lie_further_up_the_stack() {
    let mut thread = in_outer();
    thread.enter_interpreted("a");
    let own_frame = thread.at;
    thread.enter_interpreted("b");
    // This link leads to the frame itself, and so round and round.
    thread
        .write_slot(0, thread.at.fp)
        .write_slot(-1, own_frame.sp);
    let stack = thread.enter_compiled("c").stack();
    assert!(
        stack.starts_with("[Broken] > ") && stack.len() < 40,
        "{stack}"
    );
}
