//! Meta files, read by `docs/meta-format.md` alone.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

fn number(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|&byte| byte < 0x80).unwrap() + 1;
    bytes
        .split_off(..length)
        .unwrap()
        .iter()
        .rev()
        .fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
}

fn list<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = number(bytes) as usize;
    bytes.split_off(..length).unwrap()
}

/// Calls `visit` with the kind and the fields of each record that is all there.
fn for_each_record(path: &Path, mut visit: impl FnMut(u64, &mut &[u8])) {
    let file = std::fs::read(path.with_extension("meta")).unwrap();
    let mut rest = file.strip_prefix(b"JITPMETA\x01\0\0\0").unwrap();
    // The agent may be in the middle of a write, so the last record may be cut off anywhere.
    while rest.iter().filter(|&&byte| byte < 0x80).nth(1).is_some() {
        let kind = number(&mut rest);
        let length = number(&mut rest) as usize;
        let Some(mut fields) = rest.split_off(..length) else {
            return;
        };
        visit(kind, &mut fields);
    }
}

/// For each class, name, descriptor and file: the size of the bytecodes, and the packed line table.
pub fn interpreted_methods(path: &Path) -> BTreeMap<[String; 4], (u64, Vec<u8>)> {
    let (mut names, mut methods) = (HashMap::new(), BTreeMap::new());
    for_each_record(path, |kind, fields| match kind {
        1 => {
            names.insert(
                number(fields),
                [(); 4].map(|()| String::from_utf8(list(fields).to_vec()).unwrap()),
            );
        }
        8 => {
            let [id, _time, _address, _bytecodes, size] = [(); 5].map(|()| number(fields));
            methods.insert(names[&id].clone(), (size, list(fields).to_vec()));
        }
        _ => {}
    });
    methods
}

#[derive(Debug)]
pub struct Watermark {
    pub time: u64,
    pub dump_size: u64,
}

/// Those of the meta file beside `dump`.
pub fn watermarks(dump: &Path) -> Vec<Watermark> {
    let mut found = Vec::new();
    for_each_record(dump, |kind, fields| {
        if kind == 9 {
            found.push(Watermark {
                time: number(fields),
                dump_size: number(fields),
            });
        }
    });
    found
}

/// The code index of each compiled method and the time of its event, in the meta file beside
/// `dump`.
pub fn event_times(dump: &Path) -> Vec<(usize, u64)> {
    let mut times = Vec::new();
    for_each_record(dump, |kind, fields| {
        if kind == 2 {
            let [index, time] = [(); 2].map(|()| number(fields));
            times.push((index as usize, time));
        }
    });
    times
}
