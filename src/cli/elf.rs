//! `jitprof elf`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::open_dump;
use super::{say, warn_all};
use crate::image::{Function, Image};
use crate::sys::files::Output;

#[derive(clap::Args)]
pub struct ElfArguments {
    /// A jit-PID.dump of any runtime
    file: PathBuf,
    /// The folder for the files, jitted-PID-INDEX.so
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

impl ElfArguments {
    pub fn run(self) -> Result<()> {
        let dump = open_dump(&self.file)?;
        let machine = dump.machine().with_context(|| {
            format!(
                "{} holds code for a processor other than x86-64 or AArch64",
                self.file.display()
            )
        })?;
        let cannot = || {
            format!(
                "cannot write to {}; name a writable folder with -o",
                self.output.display()
            )
        };
        std::fs::create_dir_all(&self.output).with_context(cannot)?;
        let codes: Vec<_> = dump
            .codes
            .iter()
            .filter(|code| !code.bytes.is_empty())
            .collect();
        for code in &codes {
            let image = Image::new(machine, vec![Function::of_code(&dump, code)]);
            let path = self
                .output
                .join(format!("jitted-{}-{}.so", dump.header.pid, code.index));
            Output::staged(&path, 0o600)
                .and_then(|output| output.fill(|out| image.write(out)))
                .with_context(cannot)?;
        }
        warn_all(&dump.faults.clone().into());
        say(&format!(
            "wrote {} files to {}",
            codes.len(),
            self.output.display()
        ));
        Ok(())
    }
}
