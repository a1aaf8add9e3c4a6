//! `jitprof doctor`

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::attach::AgentFile;
use crate::doctor::{Diagnosis, examine};

pub fn run(agent: Result<AgentFile>) -> Result<()> {
    let diagnoses = examine(agent);
    let mut faults = 0;
    for Diagnosis { subject, outcome } in &diagnoses {
        match outcome {
            Ok(finding) => writeln!(io::stdout(), "ok     {subject}: {finding}")?,
            Err(fault) => {
                faults += 1;
                writeln!(io::stdout(), "FAULT  {subject}: {fault:#}")?;
            }
        }
    }
    ensure!(faults == 0, "{faults} of {} checks failed", diagnoses.len());
    Ok(())
}
