//! Measures jitprof beside its peers, in one run. `scripts/bench.sh [SECTION...]` installs them and
//! runs this.

#[path = "../../tests/support/mod.rs"]
mod support;

mod accuracy;
mod agent;
mod async_profiler;
mod attach;
mod flight_recordings;
mod gate;
mod heap_holders;
mod java_events;
mod measure;
mod native_memory;
mod offline;
mod programs;
mod release;
mod samplers;
mod spans;
mod together;
mod tomcat;
mod virtual_threads;
mod watch;
mod whole_stacks;
mod workload;

struct Section {
    name: &'static str,
    run: fn(),
}

const fn section(name: &'static str, run: fn()) -> Section {
    Section { name, run }
}

const SECTIONS: &[Section] = &[
    section("agent", agent::cost),
    section("latency", agent::latency),
    section("startup", agent::start_up),
    section("accuracy", accuracy::accuracy),
    section("jni", agent::native_calls),
    section("unseen", agent::unseen_costs),
    section("offline", offline::inject_and_report),
    section("scale", offline::scale),
    section("jfr", flight_recordings::reading),
    section("gate", gate::alarms),
    section("samplers", samplers::costs),
    section("together", together::javac),
    section("programs", together::other_programs),
    section("shares", samplers::shares),
    section("stacks", whole_stacks::completeness),
    section("tomcat", tomcat::beside_jfr),
    section("truth", java_events::truth),
    section("peer", async_profiler::truth),
    section("events", java_events::costs),
    section("holders", heap_holders::beside_heap_dump),
    section("virtual", virtual_threads::all),
    section("spans", spans::all),
    section("nativemem", native_memory::costs),
    section("throughput", tomcat::throughput),
    section("capacity", tomcat::capacity),
    section("watch", watch::costs),
    section("memory", watch::memory),
    section("sums", watch::accuracy),
    section("watched", tomcat::under_watch),
    section("top", tomcat::under_top),
    section("attach", attach::attach),
    section("release", release::against_last_release),
];

fn main() {
    // Cargo adds flags of its own, such as `--bench`.
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with("--"))
        .collect();
    let names: Vec<_> = SECTIONS.iter().map(|section| section.name).collect();
    for name in &wanted {
        assert!(names.contains(&name.as_str()), "the sections are {names:?}");
    }
    for section in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|name| name == section.name) {
            println!("\n== {}", section.name);
            (section.run)();
        }
    }
}
