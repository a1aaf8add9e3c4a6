//! Writing recordings and dumps that this machine cannot make. The layouts are those of
//! `linux/perf_event.h` and of the jitdump specification.

use crate::support::sandbox::Sandbox;

pub const SECOND: u64 = 1_000_000_000;
/// When the process starts and announces its dump.
pub const START: u64 = 1000 * SECOND;
pub const PID: u32 = 4_000_000;
/// The process has one anonymous mapping of code, from here on.
pub const CODE: u64 = 0x10_0000;

pub const CONTEXT_USER: u64 = -512i64 as u64;
pub const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;
pub const RECORD_SAMPLE: u32 = 9;
pub const RECORD_LOST_SAMPLES: u32 = 13;
pub const RECORD_CALLCHAIN_DEFERRED: u32 = 22;
pub const MISC_USER: u16 = 2;
const RECORD_MMAP2: u32 = 10;
const RECORD_HEADER_ATTR: u32 = 64;
const RECORD_HEADER_FEATURE: u32 = 80;
const FEATURE_EVENT_DESC: u64 = 12;

/// IP, TID, TIME, CALLCHAIN, PERIOD and IDENTIFIER.
const USUAL_FIELDS: u64 = 1 | 1 << 1 | 1 << 2 | 1 << 5 | 1 << 8 | 1 << 16;
pub const FIELD_RAW: u64 = 1 << 10;
const FLAG_FREQ: u64 = 1 << 10;
const FLAG_SAMPLE_ID_ALL: u64 = 1 << 18;
const FLAG_USE_CLOCKID: u64 = 1 << 25;
const ATTR_SIZE: u32 = 96;

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Two 32-bit fields as one word.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = 8 + body.len() as u16;
    [
        &kind.to_le_bytes()[..],
        &misc.to_le_bytes(),
        &size.to_le_bytes(),
        body,
    ]
    .concat()
}

#[derive(Clone, Copy)]
pub struct Event {
    pub name: &'static str,
    pub kind: u32,
    pub config: u64,
    pub has_frequency: bool,
    pub more_fields: u64,
}

pub const CPU_CLOCK: Event = Event {
    name: "cpu-clock",
    kind: 1,
    config: 0,
    has_frequency: true,
    more_fields: 0,
};

impl Event {
    fn attr(self) -> Vec<u8> {
        let mut flags = FLAG_SAMPLE_ID_ALL | FLAG_USE_CLOCKID;
        let mut rate = 1;
        if self.has_frequency {
            flags |= FLAG_FREQ;
            rate = 1000;
        }
        let fields = USUAL_FIELDS | self.more_fields;
        let read_format = 0;
        let mut attr = words(&[
            pair(self.kind, ATTR_SIZE),
            self.config,
            rate,
            fields,
            read_format,
            flags,
        ]);
        // The clock is the last field.
        attr.resize(ATTR_SIZE as usize - 4, 0);
        attr.extend(libc::CLOCK_MONOTONIC.to_le_bytes());
        attr
    }
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The position of its event.
    pub event: u64,
    pub tid: u32,
    pub time: u64,
    pub period: u64,
    pub ip: u64,
    pub chain: &'a [u64],
    pub raw: &'a [u64],
}

impl Sample<'_> {
    /// One of the first event, without callers.
    pub fn at(ip: u64, time: u64) -> Self {
        Self {
            event: 0,
            tid: PID,
            time,
            period: 1,
            ip,
            chain: &[],
            raw: &[],
        }
    }
}

/// A recording as perf writes it to a pipe, with `-k mono`.
pub struct Recording(Vec<u8>);

impl Recording {
    /// Its process has mapped its code, and has announced the dump that [`Dump::write`] writes.
    pub fn new(sandbox: &Sandbox, events: &[Event]) -> Self {
        let mut bytes = [b"PERFILE2", &words(&[16])[..]].concat();
        let mut names = words(&[FEATURE_EVENT_DESC, pair(events.len() as u32, ATTR_SIZE)]);
        for (id, event) in (1..).zip(events) {
            let attr_and_id = [event.attr(), words(&[id])].concat();
            bytes.extend(record(RECORD_HEADER_ATTR, 0, &attr_and_id));
            let name = padded(event.name);
            let id_count_and_name_size = words(&[pair(1, name.len() as u32)]);
            names.extend([event.attr(), id_count_and_name_size, name, words(&[id])].concat());
        }
        bytes.extend(record(RECORD_HEADER_FEATURE, 0, &names));

        let mut recording = Self(bytes);
        recording.map(CODE, "//anon");
        recording.map(0x1000, sandbox.path(&dump_name()).to_str().unwrap());
        recording
    }

    fn map(&mut self, address: u64, path: &str) {
        // The offset, the device, the inode and its generation, the protection and the flags.
        let unused = [0; 5];
        let body = [
            words(&[pair(PID, PID), address, 0x1000]),
            words(&unused),
            padded(path),
        ];
        self.add(RECORD_MMAP2, MISC_USER, &body.concat(), PID, START);
    }

    /// Adds a record that is not a sample.
    pub fn add(&mut self, kind: u32, misc: u16, body: &[u8], tid: u32, time: u64) {
        let first_event = 1;
        let sample_id = words(&[pair(PID, tid), time, first_event]);
        self.0
            .extend(record(kind, misc, &[body, &sample_id].concat()));
    }

    pub fn sample(&mut self, sample: Sample) {
        let Sample {
            event,
            tid,
            time,
            period,
            ip,
            chain,
            raw,
        } = sample;
        let mut body = words(&[
            event + 1,
            ip,
            pair(PID, tid),
            time,
            period,
            chain.len() as u64,
        ]);
        body.extend(words(chain));
        if !raw.is_empty() {
            let padding = [0; 4];
            let data = [&words(raw)[..], &padding].concat();
            body.extend((data.len() as u32).to_le_bytes());
            body.extend(data);
        }
        self.0.extend(record(RECORD_SAMPLE, MISC_USER, &body));
    }

    pub fn write(&self, sandbox: &Sandbox) {
        sandbox.write("perf.data", &self.0);
    }
}

pub fn dump_name() -> String {
    format!("jit-{PID}.dump")
}

/// The dump of another runtime.
pub struct Dump(Vec<u8>);

impl Dump {
    const CODE_SIZE: u64 = 0x40;

    pub fn new(time: u64, claims_cycles: bool) -> Self {
        let magic_and_version = pair(0x4A69_5444, 1);
        let size_and_machine = pair(40, libc::EM_X86_64.into());
        Self(words(&[
            magic_and_version,
            size_and_machine,
            pair(0, PID),
            time,
            claims_cycles.into(),
        ]))
    }

    pub fn load(mut self, name: &str, address: u64, time: u64) -> Self {
        const CODE_LOAD: u32 = 0;

        let index = self.0.len() as u64;
        let mut body = words(&[
            time,
            pair(PID, PID),
            address,
            address,
            Self::CODE_SIZE,
            index,
        ]);
        body.extend(name.bytes().chain([0]));
        body.extend([0; Self::CODE_SIZE as usize]);
        self.0
            .extend(words(&[pair(CODE_LOAD, 8 + body.len() as u32)]));
        self.0.extend(body);
        self
    }

    pub fn write(&self, sandbox: &Sandbox) {
        sandbox.write(&dump_name(), &self.0);
    }
}
