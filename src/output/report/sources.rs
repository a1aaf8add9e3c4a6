//! Finding the text of source lines, in the folders and archives that the user has named.
//!
//! A profile's file names are only looked up among the files that are there. They never become a
//! path, so they cannot lead elsewhere.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashMap;
use zip::ZipArchive;

use crate::base::text::single_line;
use crate::sys::folder::readable_entries;

/// The lines of a file beyond this many bytes have no text.
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 300;

struct Candidate {
    /// On disk, or else within the archive.
    path: PathBuf,
    /// A position among the archives.
    archive: Option<usize>,
}

#[derive(Default)]
pub struct Sources {
    archives: Vec<ZipArchive<File>>,
    /// By file name, in the order of the user's paths.
    candidates: FxHashMap<String, Vec<Candidate>>,
    /// The lines of each file, by the profile's name for it. Empty if the file was not found.
    files: FxHashMap<String, Vec<String>>,
}

impl Sources {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut sources = Self::default();
        for path in paths {
            let added = sources
                .add(path)
                .map_err(|error| anyhow!("{error}. Give --source a folder, a jar or a zip file"));
            added.with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(sources)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.add_folder(&path.canonicalize()?);
            return Ok(());
        }
        let archive = ZipArchive::new(File::open(path)?)?;
        for name in archive.file_names() {
            self.add_candidate(name.into(), Some(self.archives.len()));
        }
        self.archives.push(archive);
        Ok(())
    }

    /// Files nearer the top come first. Hidden folders and links to folders are left out.
    fn add_folder(&mut self, top: &Path) {
        let mut folders = std::collections::VecDeque::from([top.to_owned()]);
        while let Some(folder) = folders.pop_front() {
            let mut entries: Vec<_> = readable_entries(&folder).collect();
            entries.sort_by_key(std::fs::DirEntry::file_name);
            for entry in entries {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.add_candidate(entry.path(), None);
                } else if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                    folders.push_back(entry.path());
                }
            }
        }
    }

    fn add_candidate(&mut self, path: PathBuf, archive: Option<usize>) {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        self.candidates
            .entry(name)
            .or_default()
            .push(Candidate { path, archive });
    }

    /// Whether the user has named any place that has files.
    pub fn has_files(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// `file` is as the profile has it, such as `java/util/HashMap.java`.
    pub fn line(&mut self, file: &str, line: u32) -> Option<&str> {
        if !self.files.contains_key(file) {
            let lines = self.read(file).unwrap_or_default();
            self.files.insert(file.to_owned(), lines);
        }
        let position = (line as usize).checked_sub(1)?;
        self.files[file].get(position).map(String::as_str)
    }

    fn read(&mut self, file: &str) -> Option<Vec<String>> {
        let candidates = self.candidates.get(file.rsplit('/').next()?)?;
        let in_its_package = candidates
            .iter()
            .find(|candidate| candidate.path.ends_with(file));
        // Only Java wants a file in the folder of its package.
        let found = match (in_its_package, &candidates[..]) {
            (Some(found), _) => found,
            (None, [only]) if !file.ends_with(".java") => only,
            (None, _) => return None,
        };

        let reader: Box<dyn Read + '_> = match found.archive {
            Some(archive) => Box::new(self.archives[archive].by_name(found.path.to_str()?).ok()?),
            None if found.path.is_file() => Box::new(File::open(&found.path).ok()?),
            None => return None,
        };
        let mut bytes = Vec::new();
        reader.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let shown = |line: &str| {
            single_line(line.trim())
                .chars()
                .take(LONGEST_LINE)
                .collect()
        };
        Some(
            text.lines()
                .flat_map(|line| line.split('\r'))
                .map(shown)
                .collect(),
        )
    }
}
