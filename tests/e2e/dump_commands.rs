//! `jitprof dump` and `map`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::args;
use crate::support::churn::{Churn, ChurnLog, SMALL_CODE_CACHE};
use crate::support::dumps::loads;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, hex, jitprof};

/// The size of a jitdump's file header.
const HEADER_SIZE: usize = 40;

#[test]
fn dump_lists_and_checks() {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 3,
        microseconds_each: 100_000,
        unload_every: 1,
        log: ChurnLog::Never,
    };
    sandbox.run(args![java(Jdk::V25), agent(""), "-Xbatch", churn]);
    let dump = sandbox.only_dump();

    let json = sandbox.run(args![jitprof(), "dump --json", dump]).stdout;
    let records: Vec<Value> = json
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let listed: Vec<_> = records
        .iter()
        .filter(|record| record["type"] == "load")
        .collect();
    let listed_names = listed.iter().map(|load| load["name"].as_str().unwrap());
    assert!(listed_names.eq(loads(&dump).iter().map(|load| &load.name)));
    // Tier 0 is a native wrapper, 3 is C1 with profiling, and 4 is C2.
    let tiers: BTreeSet<_> = listed
        .iter()
        .filter_map(|load| load["tier"].as_u64())
        .collect();
    assert!(tiers.is_superset(&[0, 3, 4].into()), "{tiers:?}");
    assert!(listed.iter().any(|load| load["osr"] == true));
    let text = sandbox.run(args![jitprof(), "dump", dump]).stdout;
    assert_eq!(text.lines().count(), records.len());

    sandbox.check_dump(&dump);
    let bytes = fs::read(&dump).unwrap();
    let check = |file: PathBuf| sandbox.try_run(args![jitprof(), "dump --check", file]);
    let each_record_twice = [&bytes[..], &bytes[HEADER_SIZE..]].concat();
    check(sandbox.write("twice", each_record_twice)).says(1, &["twice", "used again at offset"]);
    let last_record_cut = &bytes[..bytes.len() - 9];
    check(sandbox.write("cut", last_record_cut)).says(0, &["unfinished record"]);
}

#[test]
fn map_gives_each_address_to_its_last_occupant() {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 60,
        microseconds_each: 2000,
        unload_every: 10,
        log: ChurnLog::Never,
    };
    sandbox.run(args![java(Jdk::V25), agent(""), SMALL_CODE_CACHE, churn]);
    let loads = sandbox.loads();
    let map = sandbox
        .run(args![jitprof(), "map", sandbox.only_dump()])
        .stdout;
    assert!(map.lines().count() > 500);

    let mut previous_end = 0;
    for line in map.lines() {
        let [start, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let start = hex(start);
        assert!(start >= previous_end);
        previous_end = start + hex(size);
        let last_occupant = loads
            .iter()
            .rfind(|load| (load.address..load.end()).contains(&start));
        assert_eq!(last_occupant.unwrap().name, name);
    }
}
