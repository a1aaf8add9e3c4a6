//! What `scripts/fuzz.sh` feeds with arbitrary bytes. None of it may panic, hang or take unbounded
//! memory.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::base::machine::Machine;
use crate::codemap::{CodeMap, Dump, Sources};
use crate::formats::perfdata::Recording;
use crate::image::{Function, Image};
use crate::java::names::{self, Style};
use crate::report::Format;
use crate::stacks::{self, Builder, Filter, Labels, Modules, Selection, Walker};
use crate::sys::files::Output;

/// The entry point for the parser of that name.
pub fn target(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "jitdump" => |data| dump(data, None),
        "meta" => |data| dump(&SEED_DUMP, Some(data)),
        "perfdata" => perf_data,
        "perfmap" => |data| {
            crate::perfmap::parse(data).for_each(|(.., name)| {
                drop(names::restyle(&String::from_utf8_lossy(name), Style::Short))
            })
        },
        "collapsed" => |data| report(|builder| stacks::read_collapsed(data, builder)),
        "options" => |data| options(&String::from_utf8_lossy(data)),
        "signatures" => |data| signature(&String::from_utf8_lossy(data)),
        "unwinder" => unwinder,
        _ => return None,
    })
}

/// Real files that the script has made, for the parsers whose input refers to another file.
fn seed(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("JITPROF_FUZZ_SEEDS").expect("run this through scripts/fuzz.sh"))
        .join(name)
}

static SEED_DUMP: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(seed("small.dump")).expect("no seed dump"));

fn dump(bytes: &[u8], meta: Option<&[u8]>) {
    let Ok(dump) = Dump::parse(bytes, meta) else {
        return;
    };
    dump.interpreted
        .iter()
        .for_each(|method| _ = method.lines.line_at(method.size));
    let image = Image::new(
        Machine::X86_64,
        dump.codes
            .iter()
            .map(|code| Function::of_code(&dump, code))
            .collect(),
    );
    image
        .write(&mut io::sink())
        .expect("every dump that parses makes an image");
}

fn in_memory(data: &[u8]) -> File {
    let mut file = File::from(
        nix::sys::memfd::memfd_create(c"fuzz", nix::sys::memfd::MFdFlags::empty())
            .expect("no memfd"),
    );
    file.write_all(data).expect("no memory");
    file
}

fn perf_data(data: &[u8]) {
    let Ok(recording) = Recording::open(in_memory(data)) else {
        return;
    };
    report(|builder| stacks::collect(&recording, &Selection::default(), builder));
    let settings = crate::inject::Settings {
        sources: Sources::default(),
        inline: true,
        write_images: false,
        image_folder: PathBuf::new(),
    };
    let _ = crate::inject::inject(
        &recording,
        Output::Stream(in_memory(&[])),
        &settings,
        &mut Vec::new(),
    );
}

fn report(read: impl FnOnce(&mut Builder) -> anyhow::Result<()>) {
    let mut builder = Builder::new(
        Filter::default(),
        Labels {
            threads: true,
            lines: false,
            kinds: true,
        },
        Format::Html.detail(),
    );
    if read(&mut builder).is_ok() {
        for (_, format) in Format::EXTENSIONS {
            format
                .write(&builder.profile, 5, &mut io::sink())
                .expect("a sink takes anything");
        }
    }
}

fn options(text: &str) {
    let _ = crate::control::options::Options::default().apply(text);
    let _ = (
        crate::base::units::parse_duration(text),
        crate::control::reply::Reply::parse(text),
    );
}

fn signature(text: &str) {
    let (class, mut path) = (&*names::stable_class_name(text), String::new());
    names::set_source_path(&mut path, class, text);
    for (_, style) in Style::BY_NAME {
        let name =
            names::restyle(&names::method_name(style, class, text, text), Style::Short) + &path;
        assert!(!name.contains(char::is_control));
    }
}

/// The data is one record of the seed recording, unwound against its real dump and libraries, by
/// both processors' rules.
fn unwinder(data: &[u8]) {
    thread_local! {
        static REAL: (&'static Recording, [(&'static CodeMap, &'static Modules); 2]) = {
            let recording = &*Box::leak(Box::new(Recording::open(File::open(seed("full.data")).expect("no seed")).expect("bad seed")));
            (recording, [Machine::X86_64, Machine::Aarch64].map(|machine| {
                let map = Box::leak(Box::new(CodeMap::build(recording, &Sources::default(), &mut Vec::new()).expect("bad seed")));
                map.machine = Some(machine);
                (&*map, &*Box::leak(Box::new(Modules::new(&map.survey, None, true))))
            }))
        };
    }
    REAL.with(|&(recording, maps)| {
        let Some(sample) = crate::formats::perfdata::Record::frame(data)
            .ok()
            .flatten()
            .and_then(|record| recording.sample(&record).ok()?)
        else {
            return;
        };
        for (map, modules) in maps {
            Walker::new(recording, map, Some(modules)).walk(
                &sample,
                map.dumps[0].process,
                &mut Vec::new(),
            );
        }
    });
}
