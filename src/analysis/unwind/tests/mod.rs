//! The unwinder's rules, on single pieces of code and on whole stacks.

mod chains;
mod native_code;
mod process;
mod shapes;
mod stacks;
mod thread;

use super::rules_of;
use crate::base::machine::Machine;

#[test]
fn our_samplers_take_every_register_that_a_rule_reads() {
    for machine in [Machine::X86_64, Machine::Aarch64] {
        let rules = rules_of(machine);
        let mut read = vec![rules.pc, rules.sp, rules.fp, rules.bytecode, rules.method];
        read.extend(
            rules
                .link
                .iter()
                .chain(rules.sender_sp)
                .chain(rules.held_return),
        );
        let mut numbers: Vec<u8> = read.iter().map(|register| register.0).collect();
        numbers.sort_unstable();
        numbers.dedup();
        assert_eq!(numbers, machine.sampled_registers());
    }
}
