//! Names for kernel addresses. The kernel is slow to list its symbols, so a thread fetches them
//! ahead of need.

use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};

type Names = Vec<Option<String>>;

pub struct KernelSymbols {
    question: Sender<(Vec<u64>, u64)>,
    answer: JoinHandle<Option<Names>>,
}

impl KernelSymbols {
    pub fn fetch() -> Option<Self> {
        let (question, asked) = channel::<(Vec<u64>, u64)>();
        let answer = thread::Builder::new().spawn(move || {
            let symbolizer = Symbolizer::builder().enable_code_info(false).build();
            let source = Source::Kernel(Kernel {
                vmlinux: MaybeDefault::None,
                debug_syms: false,
                ..Kernel::default()
            });
            let find = |address| {
                symbolizer
                    .symbolize_single(&source, Input::AbsAddr(address))
                    .ok()
            };
            // The first look-up does the fetching.
            find(u64::MAX)?;
            let (addresses, recorded_start) = asked.recv().ok()?;
            // A reboot moves the kernel.
            let start = find(recorded_start)?.into_sym()?;
            let before = find(start.addr.wrapping_sub(1))?.into_sym();
            (start.offset == 0 && before.is_none_or(|before| before.offset > 1 << 20))
                .then_some(())?;
            let found = symbolizer
                .symbolize(&source, Input::AbsAddr(&addresses))
                .ok()?;
            Some(
                found
                    .into_iter()
                    .map(|found| found.into_sym().map(|symbol| symbol.name.into_owned()))
                    .collect(),
            )
        });
        Some(Self {
            question,
            answer: answer.ok()?,
        })
    }

    /// `None` unless the running kernel lies where the recorded one did.
    pub fn names(self, addresses: &[u64], recorded_start: u64) -> Option<Names> {
        self.question
            .send((addresses.to_vec(), recorded_start))
            .ok()?;
        self.answer.join().ok()?
    }
}
