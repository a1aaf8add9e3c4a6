//! Meta files, read by `docs/meta-format.md` alone.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

fn number(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|&byte| byte < 0x80).unwrap() + 1;
    bytes.split_off(..length).unwrap().iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
}

fn list<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = number(bytes) as usize;
    bytes.split_off(..length).unwrap()
}

/// For each class, name, descriptor and file: the size of the bytecodes, and the packed line table.
pub fn interpreted_methods(path: &Path) -> BTreeMap<[String; 4], (u64, Vec<u8>)> {
    let (file, mut names, mut methods) = (std::fs::read(path).unwrap(), HashMap::new(), BTreeMap::new());
    let mut rest = file.strip_prefix(b"JITPMETA\x01\0\0\0").unwrap();
    while !rest.is_empty() {
        match (number(&mut rest), &mut list(&mut rest)) {
            (1, fields) => {
                names.insert(number(fields), [(); 4].map(|()| String::from_utf8(list(fields).to_vec()).unwrap()));
            }
            (8, fields) => {
                let [id, _time, _address, _bytecodes, size] = [(); 5].map(|()| number(fields));
                methods.insert(names[&id].clone(), (size, list(fields).to_vec()));
            }
            _ => {}
        }
    }
    methods
}
