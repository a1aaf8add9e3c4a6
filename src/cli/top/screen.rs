//! Taking the terminal over, and giving it back however the command ends.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Once};
use std::{env, panic, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, killpg, raise};
use nix::unistd::getpgrp;
use parking_lot::ReentrantMutex;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};

use super::POLL_INTERVAL;
use crate::cli::record::Interrupts;
use crate::cli::{held_messages, say};
use crate::sys::limits::cannot_start_thread;

/// Beside those of [`Interrupts`], these would end the process with the terminal still taken.
const OTHER_FATAL_SIGNALS: [libc::c_int; 4] =
    [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU];
const MOST_WAITING_KEYS: usize = 64;

/// Whether we have the terminal.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// Keeps a panic on another thread from giving the terminal back in the middle of a frame.
static WRITING: ReentrantMutex<()> = ReentrantMutex::new(());

pub enum Input {
    Key(KeyCode),
    /// Nothing has come for a moment.
    None,
    /// The screen must be drawn again.
    Damage,
    Quit,
}

/// The terminal's keys, and the signals that are about it.
pub struct Keyboard {
    /// `None` until there is a screen.
    events: Option<Receiver<Event>>,
    should_suspend: Arc<AtomicBool>,
    should_quit: Arc<AtomicBool>,
}

impl Keyboard {
    /// `None` unless a user sits at a terminal that can show a live view.
    pub fn if_interactive() -> Result<Option<Self>> {
        let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Ok(None);
        }
        let keyboard = Self {
            events: None,
            should_suspend: Arc::default(),
            should_quit: Arc::default(),
        };
        signal_hook::flag::register(libc::SIGTSTP, Arc::clone(&keyboard.should_suspend))?;
        for signal in OTHER_FATAL_SIGNALS {
            signal_hook::flag::register(signal, Arc::clone(&keyboard.should_quit))?;
        }
        Ok(Some(keyboard))
    }
}

/// crossterm never returns from reading a terminal that has hung up, so it gets a thread that nobody waits for.
fn read_in_background() -> Result<Receiver<Event>> {
    let (sender, events) = sync_channel(MOST_WAITING_KEYS);
    let pass_on = move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {};
    let spawned = thread::Builder::new()
        .name("jitprof-keys".into())
        .spawn(pass_on);
    spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
    Ok(events)
}

/// Messages are held for as long as this exists.
pub struct Screen<'a> {
    /// Its destructor panics if the terminal has hung up, and [`give_back`] does all that it would.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keyboard: &'a mut Keyboard,
    interrupts: &'a mut Interrupts,
}

impl<'a> Screen<'a> {
    pub fn open(keyboard: &'a mut Keyboard, interrupts: &'a mut Interrupts) -> Result<Self> {
        static PANIC_HOOK: Once = Once::new();
        PANIC_HOOK.call_once(|| {
            let usual_hook = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                give_back();
                usual_hook(panic);
            }));
        });
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(backend)?),
            keyboard,
            interrupts,
        };
        take().context("cannot use the terminal. Pipe the output through cat for plain tables")?;
        if screen.keyboard.events.is_none() {
            screen.keyboard.events = Some(read_in_background()?);
        }
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        let _writing = WRITING.lock();
        ensure!(
            IS_TAKEN.load(Ordering::Relaxed),
            "one of jitprof's threads has failed"
        );
        self.terminal
            .draw(draw)
            .context("cannot write to the terminal")?;
        Ok(())
    }

    /// Waits a moment for a key or a signal.
    pub fn next_input(&mut self) -> Result<Input> {
        let should_quit = self.keyboard.should_quit.load(Ordering::Relaxed);
        if should_quit || self.interrupts.take_pending().is_some() {
            return Ok(Input::Quit);
        }
        if self.keyboard.should_suspend.load(Ordering::Relaxed) {
            return self.suspend(false);
        }
        let events = self.keyboard.events.as_ref();
        let key = match events.map(|events| events.recv_timeout(POLL_INTERVAL)) {
            Some(Ok(Event::Key(key))) => key,
            Some(Ok(_)) => return Ok(Input::Damage),
            Some(Err(RecvTimeoutError::Timeout)) => return Ok(Input::None),
            Some(Err(RecvTimeoutError::Disconnected)) | None => return Ok(Input::Quit),
        };
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) | (KeyCode::Char('q'), false) => Ok(Input::Quit),
            (KeyCode::Char('z'), true) => self.suspend(true),
            (KeyCode::Char('l'), true) => self.clear(),
            (_, true) => Ok(Input::None),
            (code, false) => Ok(Input::Key(code)),
        }
    }

    /// Returns once the shell has let us go on. Ctrl-Z is for the whole job, such as a script that has started us.
    fn suspend(&mut self, is_for_job: bool) -> Result<Input> {
        give_back();
        if is_for_job {
            killpg(getpgrp(), Signal::SIGTSTP)?;
        }
        raise(Signal::SIGSTOP)?;
        self.keyboard.should_suspend.store(false, Ordering::Relaxed);
        take()?;
        self.clear()
    }

    /// The next frame is then drawn in full.
    fn clear(&mut self) -> Result<Input> {
        self.draw(|_| {})?;
        execute!(io::stdout(), Clear(ClearType::All))?;
        Ok(Input::Damage)
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    let _writing = WRITING.lock();
    enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::Relaxed);
    held_messages::start_holding();
    execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))
}

/// Also prints the messages that have been held. A failure means that the terminal is gone.
fn give_back() {
    let _writing = WRITING.lock();
    if IS_TAKEN.swap(false, Ordering::Relaxed) {
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
        held_messages::stop_holding().for_each(|message| say(&message));
    }
}
