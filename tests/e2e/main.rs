//! End-to-end tests, on real JVMs and real perf. `scripts/test.sh` installs those and runs this, by
//! the file `schedule`.

#[path = "../support/mod.rs"]
mod support;

mod aarch64;
mod agent;
mod agent_faults;
mod agent_options;
mod allocations;
mod answers;
mod attach;
mod call_tree;
mod collected_profile;
mod containers;
mod deleted_libraries;
mod dump_commands;
mod findings;
mod full_stacks;
mod gaps;
mod growth;
mod heap_holders;
mod housekeeping;
mod images;
mod inject;
mod inject_faults;
mod input_limits;
mod java_events;
mod jfr;
mod jit;
mod jit_causes;
mod jmh;
mod layers;
mod leases;
mod library;
mod lock_holders;
mod locks;
#[cfg(target_arch = "x86_64")]
mod musl;
mod native_formats;
mod native_memory;
mod newer_jvms;
mod newer_perf;
mod old_jvms;
mod other_inputs;
mod other_profilers;
mod other_readers;
mod page;
mod reading;
mod record;
mod record_files;
mod remedies;
mod report;
mod rights;
mod sampler_faults;
mod samplers;
mod short_threads;
mod signal;
mod signatures;
mod span_formats;
mod spans;
mod stalls;
mod start_stop;
mod stretches;
mod top;
mod trampolines;
mod unload_race;
mod virtual_threads;
mod wall;
mod watch;
mod writer;

/// Makes a test for each JDK out of a function that takes the JDK.
#[macro_export]
macro_rules! on_every_jdk {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            $crate::on_every_jdk!(
                @tests $test: jdk8 V8, jdk11 V11, jdk17 V17, jdk21 V21, jdk25 V25
            );
        }
    )*};
    (@tests $test:ident: $($name:ident $jdk:ident),*) => {$(
        #[test]
        fn $name() {
            super::$test($crate::support::jdks::Jdk::$jdk);
        }
    )*};
}
