//! End-to-end tests, on real JVMs and real perf. `scripts/test.sh` installs those and runs this.

#[path = "../support/mod.rs"]
mod support;

mod aarch64;
mod agent;
mod agent_faults;
mod attach;
mod full_stacks;
mod gaps;
mod images;
mod inject;
mod leases;
mod library;
mod old_jvms;
mod record;
mod report;
mod signal;
mod signatures;
mod trampolines;
mod writer;

/// Makes a test for each JDK out of a function that takes the release.
#[macro_export]
macro_rules! on_every_jdk {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            $crate::on_every_jdk!(@tests $test: jdk8 8, jdk11 11, jdk17 17, jdk21 21, jdk25 25);
        }
    )*};
    (@tests $test:ident: $($name:ident $release:literal),*) => {$(
        #[test]
        fn $name() {
            super::$test($release);
        }
    )*};
}
