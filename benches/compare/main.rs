//! Measures jitprof beside its peers, in one run. `scripts/bench.sh [SECTION...]` installs them and
//! runs this.

#[path = "../../tests/support/mod.rs"]
mod support;

mod agent;
mod attach;
mod measure;
mod offline;

const SECTIONS: [(&str, fn()); 10] = [
    ("agent", agent::cost),
    ("latency", agent::latency),
    ("startup", agent::start_up),
    ("accuracy", agent::accuracy),
    ("jni", agent::native_calls),
    ("unseen", agent::unseen_costs),
    ("offline", offline::inject_and_report),
    ("scale", offline::scale),
    ("stacks", offline::stack_modes),
    ("attach", attach::attach),
];

fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with("--"))
        .collect();
    let names = SECTIONS.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the sections are {names:?}"
    );
    for (name, run) in SECTIONS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n== {name}");
        run();
    }
}
