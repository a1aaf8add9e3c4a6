//! `jitprof elf`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::input::{open_dump, warn_of_faults};
use super::say;
use crate::output::image::{Image, ImageFunction};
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
        let lone = open_dump(&self.file)?;
        let machine = lone.dump.machine().with_context(|| {
            let file = self.file.display();
            format!("{file} holds code for a processor other than x86-64 or AArch64")
        })?;
        let folder = self.output.display();
        let cannot_write = || format!("cannot write to {folder}; name a writable folder with -o");
        std::fs::create_dir_all(&self.output).with_context(cannot_write)?;

        let mut files = 0;
        for code in lone.loads().filter(|code| !code.bytes.is_empty()) {
            let image = Image::new(
                machine,
                vec![ImageFunction::of_code(&lone.dump, code)].into(),
            );
            let name = format!("jitted-{}-{}.so", lone.dump.header.pid, code.index.0);
            let output =
                Output::staged(&self.output.join(name), 0o600).with_context(cannot_write)?;
            output
                .fill(|out| image.write(out))
                .with_context(cannot_write)?;
            files += 1;
        }
        warn_of_faults(&lone);
        say(&format!("wrote {files} files to {folder}"));
        Ok(())
    }
}
