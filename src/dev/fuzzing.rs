//! What `scripts/fuzz.sh` feeds with arbitrary bytes. None of it may panic, hang or take unbounded
//! memory.

use crate::analysis::codemap::{CodeSource, DumpPlace, FakeSource, Unread};
use crate::base::Time;
use crate::reader::fake_jvm::{self, FakeJvm};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::analysis::aggregate::{self, ProfileRequest};
use crate::analysis::codemap::{CodeMap, DumpBytes, LoneDump, SearchPaths};
use crate::analysis::import::{Budget, FlightRecording, PprofFile, ThreadRoots, read_collapsed};
use crate::analysis::perf_file::PerfFile;
use crate::analysis::symbols::{Kallsyms, KernelNamer, LinesWanted, Naming, Symbols};
use crate::analysis::unwind::Unwinder;
use crate::base::machine::Machine;
use crate::base::units::{parse_duration, parse_size};
use crate::base::{Address, Pid, Warnings};
use crate::capture::attach::NamedJvm;
use crate::capture::sampler::{JavaSettings, Samplers, SamplingPlan, StackCapture, batch_of};
use crate::cli::{TimeBound, stream_for};
use crate::formats::perfdata::{PerfRecord, Recording, sample_of};
use crate::formats::period_name::PeriodName;
use crate::formats::protocol::options::Options;
use crate::formats::protocol::reply::Reply;
use crate::formats::protocol::sampling::HELLO;
use crate::hotspot::known_bugs::JvmVersion;
use crate::hotspot::names::{self, Style};
use crate::model::profile::{Filter, Profile};
use crate::model::{EventName, MetricId, Processor};
use crate::output::image::{Image, ImageFunction};
use crate::output::inject::{InjectSettings, inject};
use crate::output::report::gate::Limit;
use crate::output::report::{Format, NameDetails, ShownProfile, View, write_jfr};
use crate::output::store::{JvmLabels, UserLabel, parse_retry_after};
use crate::sys::clock::monotonic_offset;
use crate::sys::files::{Output, rebuild_loaded_elf};
use crate::sys::procfs::{BlockedCall, Mapping};

/// The entry point for the parser of that name.
pub fn target(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "jitdump" => |data| fuzz_dump(Bytes::copy_from_slice(data), None),
        "meta" => |data| fuzz_dump(SEED_DUMP.clone(), Some(Bytes::copy_from_slice(data))),
        "perfdata" => fuzz_recording,
        "perfmap" => fuzz_perf_map,
        "collapsed" => |data| {
            write_reports(read_collapsed(
                data,
                Budget::for_input(0),
                Filter::default(),
                ThreadRoots::Kept,
            ));
        },
        "jfr" => |data| write_reports(profile_of_flight_recording(data)),
        "pprof" => |data| write_reports(profile_of_pprof(data)),
        "texts" => |data| fuzz_short_text(&String::from_utf8_lossy(data)),
        "messages" => fuzz_messages,
        "library" => |data| drop(rebuild_loaded_elf(&in_memory(data), Address::NULL)),
        "signatures" => |data| fuzz_signature(&String::from_utf8_lossy(data)),
        "unwinder" => fuzz_unwinder,
        "jvm" => fuzz_jvm_memory,
        _ => return None,
    })
}

/// A real file that the script has made, for the parsers whose input refers to another file.
fn seed_path(name: &str) -> PathBuf {
    let folder = std::env::var_os("JITPROF_FUZZ_SEEDS").expect("run this through scripts/fuzz.sh");
    PathBuf::from(folder).join(name)
}

static SEED_DUMP: LazyLock<Bytes> = LazyLock::new(|| {
    std::fs::read(seed_path("small.dump"))
        .expect("no seed dump")
        .into()
});

fn profile_of_pprof(data: &[u8]) -> Result<Profile> {
    let file = PprofFile::open(Bytes::copy_from_slice(data), Budget::for_input(0))?;
    let mut request = ProfileRequest::for_all(&file.metrics, &file.span, Format::Html.timing());
    request.metrics.push(MetricId::from(0));
    file.profile(&request, Naming::default())
}

fn fuzz_dump(dump: Bytes, meta: Option<Bytes>) {
    let Ok(lone) = LoneDump::read(DumpBytes { dump, meta }) else {
        return;
    };
    for method in lone.dump.methods.all_interpreted() {
        method.line_at(method.bytecodes().end - 1);
    }
    let functions = lone
        .loads()
        .map(|code| ImageFunction::of_code(&lone.dump, code));
    let image = Image::new(Machine::X86_64, functions.collect());
    image
        .write(&mut io::sink())
        .expect("every dump that parses makes an image");
}

fn in_memory(data: &[u8]) -> File {
    let mut file = File::from(memfd_create(c"fuzz", MFdFlags::empty()).expect("no memfd"));
    file.write_all(data).expect("no memory");
    file
}

fn fuzz_recording(data: &[u8]) {
    let Ok(recording) = Recording::open(in_memory(data)) else {
        return;
    };
    write_reports(profile_of(&recording));
    let settings = InjectSettings {
        paths: SearchPaths::default(),
        inlines: true,
        writes_images: false,
        image_folder: PathBuf::new(),
    };
    let _ = inject(
        &recording,
        Output::Stream(in_memory(&[])),
        &settings,
        &mut Warnings::default(),
    );
}

const NAMING: Naming = Naming {
    style: Style::Java,
    inlines: true,
    lines: LinesWanted::OfGeneratedCode,
};

fn profile_of(recording: &Recording) -> Result<Profile> {
    let file = PerfFile::open(recording, &mut Warnings::default())?;
    let info = &file.info;
    let request = ProfileRequest::for_all(&info.metrics, &info.span, Format::Html.timing());
    let symbols = Symbols::new(NAMING, KernelNamer::default(), info);
    aggregate::profile_of(file, &SearchPaths::default(), request, symbols)
        .map(|outcome| outcome.profile)
}

fn profile_of_flight_recording(data: &[u8]) -> Result<Profile> {
    let recording = FlightRecording::open(data, Budget::for_input(0), &mut Warnings::default())?;
    recording.profile(
        &ProfileRequest::for_all(&recording.metrics, &recording.span, Format::Jfr.timing()),
        NAMING,
    )
}

fn write_reports(profile: Result<Profile>) {
    let Ok(profile) = profile else {
        return;
    };
    if !profile.metrics.is_empty() {
        write_jfr(&profile, &mut io::sink()).expect("a sink takes anything");
    }
    let shown = ShownProfile::new(profile, MetricId::from(0));
    let view = View::new(
        "",
        vec![shown],
        NameDetails {
            threads: true,
            lines: false,
            kinds: true,
        },
    );
    for format in Format::ALL
        .into_iter()
        .filter(|&format| format != Format::Jfr)
    {
        format
            .write(&view, 5, &mut io::sink())
            .expect("a sink takes anything");
    }
}

fn fuzz_perf_map(data: &[u8]) {
    for (.., name) in crate::perfmap::parse(data) {
        names::restyle(&String::from_utf8_lossy(name), Style::Short);
    }
}

/// The parsers of short texts, from the user, the agent, the kernel, a store or a file's name.
fn fuzz_short_text(text: &str) {
    let _ = Options::default().apply(text);
    let _ = parse_duration(text);
    let _ = parse_size(text);
    let _ = text.parse::<Limit>();
    let _ = text.parse::<TimeBound>();
    let _ = text.parse::<UserLabel>();
    let _ = plan_for(text);
    let _ = Reply::parse(text);
    let _ = JvmVersion::parse(text);
    let _ = PeriodName::parse(text);
    let _ = EventName::parse(text).without_pmu();
    let _ = Mapping::parse(text);
    let _ = BlockedCall::parse(text);
    let _ = monotonic_offset(text);
    let _ = parse_retry_after(text);
    if let Ok(symbols) = Kallsyms::read(text.as_bytes()) {
        for address in [0, 1, u64::MAX].map(Address) {
            symbols.name_at(address);
            symbols.code_starts_at(address);
        }
    }
}

fn plan_for(events: &str) -> Option<SamplingPlan> {
    let java = JavaSettings {
        virtual_threads: true,
        ..JavaSettings::default()
    };
    SamplingPlan::new(&[events.to_owned()], java, 99, StackCapture::Copies(4096)).ok()
}

/// The data is an agent's messages, which go the whole way into the profiles of a watch.
fn fuzz_messages(data: &[u8]) {
    const SEPARATOR: u8 = b'\n';

    let plan = SamplingPlan {
        // Otherwise each run would read the kernel's symbols.
        is_for_timer: true,
        ..plan_for("cpu,wall,alloc,lock").expect("these events are known")
    };
    let samplers = Samplers::new(plan, None);
    let mut stream = stream_for(&samplers, Duration::from_secs(10), Options::default());
    let jvm = NamedJvm {
        pid: Pid(std::process::id()),
        main: "Main".to_owned(),
    };
    let labels = JvmLabels::of(&jvm, &[]);
    stream.sink.add_jvm(labels.into(), Vec::new());

    let mut messages = vec![&HELLO[..]];
    messages.extend(data.split(|&byte| byte == SEPARATOR));
    let batch = batch_of(&messages, &messages[1..]);
    stream.run_round(batch).expect("periods are in memory");
    stream.finish().expect("periods are in memory");
}

/// The data is changes to the memory of a JVM, each an offset and a byte. All its code and metadata is read
/// before them and after.
fn fuzz_jvm_memory(data: &[u8]) {
    let (jvm, pid) = (FakeJvm::default(), Pid(u32::MAX >> 1));
    for place in 0..fake_jvm::PLACES {
        jvm.compile(place, place + 1, "outer", "inlined");
        jvm.trap(place, place % 3);
    }
    let folder = tempfile::tempdir().expect("no folder");
    let mut source = FakeSource::new(
        pid,
        jvm.clone(),
        Some(DumpPlace::In(folder.path().to_owned())),
    );
    let info = plan_for("cpu").expect("this event is known").info();
    let mut map = CodeMap::new(&info, &SearchPaths::default());
    let process = map.processes.process_or_new(pid, Time::ORIGIN);

    for changes in data.split(|&byte| byte == 0xfe).take(4) {
        for &[low, high, byte] in changes.as_chunks().0 {
            jvm.put(
                fake_jvm::BASE + usize::from(u16::from_le_bytes([low, high])) % fake_jvm::SIZE,
                &[byte],
            );
        }
        source.update(&mut map).expect("no room");
        for address in (fake_jvm::BASE..fake_jvm::BASE + fake_jvm::SIZE)
            .step_by(32)
            .map(Address::from_usize)
        {
            source.read(&mut map, process, Unread::Code(address), Time::NEVER);
            source.read(&mut map, process, Unread::Method(address), Time::NEVER);
        }
        source.end_round(&mut map, Time::NEVER).expect("no room");
        jvm.collect(std::iter::empty());
    }
}

fn fuzz_signature(text: &str) {
    let class = &*names::stable_class_name(text);
    let mut path = String::new();
    names::set_source_path(&mut path, class, text);
    for (_, style) in Style::BY_NAME {
        let name = names::method_name(style, class, text, text);
        let shown = names::restyle(&name, Style::Short) + &path;
        assert!(!shown.contains(char::is_control));
    }
}

/// The seed recording, and its real dump and libraries as each processor would take them.
struct UnwinderSeed {
    recording: Recording,
    maps: [CodeMap; 2],
}

static UNWINDER_SEED: LazyLock<UnwinderSeed> = LazyLock::new(|| {
    let file = File::open(seed_path("full.data")).expect("no seed");
    let recording = Recording::open(file).expect("bad seed");
    let maps = [Machine::X86_64, Machine::Aarch64]
        .map(|machine| map_for(&recording, machine).expect("bad seed"));
    UnwinderSeed { recording, maps }
});

fn map_for(recording: &Recording, machine: Machine) -> Result<CodeMap> {
    let mut file = PerfFile::open(recording, &mut Warnings::default())?;
    file.info.processor = Processor::Known(machine);
    file.whole_map(&SearchPaths::default())
}

/// The data is one record of the seed recording.
fn fuzz_unwinder(data: &[u8]) {
    let UnwinderSeed { recording, maps } = &*UNWINDER_SEED;
    if let Ok(Some(record)) = PerfRecord::at_start_of(data)
        && record.is_sample()
        && let Ok(stored) = recording.sample(&record)
    {
        let sample = sample_of(&recording.events, &stored);
        for map in maps {
            let jvm = map
                .dumps()
                .next()
                .expect("no dump in the seed")
                .provenance
                .process;
            Unwinder::default().unwind(map, jvm, &sample, &mut Vec::new());
        }
    }
}
