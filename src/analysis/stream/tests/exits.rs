//! When a JVM that waits for us may exit.

use std::path::Path;

use crate::analysis::aggregate::ProfileSink;
use crate::analysis::codemap::{ReadingOptions, RunningJvms, SearchPaths};
use crate::analysis::stream::Stream;
use crate::base::Time;
use crate::dev::fakes::{self, TASK};
use crate::formats::protocol::options::Options;
use crate::model::profile::Timing;
use crate::model::{AgentNews, Batch, JvmUpdate, ResidentMemory, UpdateContent};

#[test]
fn an_exit_waits_for_the_round_that_probes_the_last_reading_of_memory() {
    let info = fakes::info();
    let code = RunningJvms::new(ReadingOptions {
        dump: Options::default(),
        place: None,
    });
    let sink = ProfileSink::open_ended(&info, Timing::None);
    let mut stream = Stream::new(&info, &SearchPaths::default(), code, sink);
    let library = fakes::map_region(0x10_0000, Some(Path::new("/absent/libjvm.so")));
    let reading = ResidentMemory {
        time: Time(20),
        total: 2,
        java_heap: 1,
        kept_by_allocator: None,
    };
    let last_of_the_jvm = Batch {
        changes: vec![(Time::ORIGIN, library)],
        updates: vec![JvmUpdate {
            task: TASK,
            time: reading.time,
            content: UpdateContent::Resident(reading),
        }],
        agents: vec![(TASK.pid, AgentNews::Exiting)],
        complete_until: Time(10),
        ..Batch::default()
    };
    stream.run_round(last_of_the_jvm).unwrap();
    assert!(stream.code.holds_exit());

    let later = Batch {
        complete_until: Time(30),
        ..Batch::default()
    };
    stream.run_round(later).unwrap();
    assert!(!stream.code.holds_exit());
}
