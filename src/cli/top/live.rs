//! The loop of the live view: keys and periods in, frames out.

use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::crossterm::event::KeyCode;

use super::board::{Board, row_after};
use super::draw::{Menu, Page, Scrolling};
use super::feed::Feed;
use super::screen::{Input, Keyboard, Screen};
use super::{Subject, TopArguments};
use crate::cli::record::Interrupts;
use crate::cli::{held_messages, warn};
use crate::model::{Event, Unit};

const PERIOD: Duration = Duration::from_secs(1);
/// Figures are out of date if no period has come for this long, as after `jitprof detach`.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const MESSAGE_LIFETIME: Duration = Duration::from_secs(10);

/// `table` has a line of headings, and one for each JVM. Returns which JVM the user has chosen, if any.
pub fn choose_jvm(
    mut table: Vec<String>,
    keyboard: &mut Keyboard,
    interrupts: &mut Interrupts,
) -> Result<Option<usize>> {
    let mut menu = Menu {
        title: "Choose a JVM",
        headings: table.remove(0),
        rows: table,
        chosen: 0,
    };
    let mut screen = Screen::open(keyboard, interrupts)?;
    let mut input = Input::Damage;
    loop {
        match input {
            Input::Quit | Input::Key(KeyCode::Esc) => return Ok(None),
            Input::Key(KeyCode::Enter) => return Ok(Some(menu.chosen)),
            Input::Key(key) => move_in(&mut menu, key),
            Input::None | Input::Damage => {}
        }
        screen.draw(|frame| menu.draw(frame))?;
        input = screen.next_input()?;
    }
}

fn move_in(menu: &mut Menu, key: KeyCode) {
    menu.chosen = row_after(key, Some(menu.chosen), menu.rows.len()).unwrap_or(menu.chosen);
}

pub fn show(
    subject: &Subject,
    flags: &TopArguments,
    keyboard: &mut Keyboard,
    interrupts: &mut Interrupts,
) -> Result<()> {
    let mut screen = Screen::open(keyboard, interrupts)?;
    let mut view = LiveView {
        subject,
        events: Event::watched()
            .filter(|event| subject.has(event))
            .collect(),
        feed: Feed::start(subject, flags.event, PERIOD, None)?,
        last_shown_event: None,
        last_period: Instant::now(),
        board: Board::default(),
        scrolling: Scrolling::default(),
        event_menu: None,
    };
    let result = view.run(&mut screen, flags.duration);
    // Letting go of a JVM that does not answer takes seconds, for which the user gets the terminal back.
    drop(screen);
    result.and(view.feed.finish().map(|_| ()))
}

struct LiveView<'a> {
    subject: &'a Subject<'a>,
    /// Those that the user can switch to.
    events: Vec<&'static Event>,
    feed: Feed,
    /// The event to go back to, if the JVM refuses another.
    last_shown_event: Option<&'static Event>,
    last_period: Instant,
    board: Board,
    scrolling: Scrolling,
    event_menu: Option<Menu>,
}

impl LiveView<'_> {
    fn run(&mut self, screen: &mut Screen, duration: Option<Duration>) -> Result<()> {
        let start = Instant::now();
        let mut last_frame: Option<Instant> = None;
        while duration.is_none_or(|duration| start.elapsed() < duration) {
            if last_frame.is_none_or(|time| time.elapsed() >= PERIOD) {
                self.draw(screen)?;
                last_frame = Some(Instant::now());
            }
            match screen.next_input()? {
                Input::Quit => break,
                Input::Key(key) => {
                    self.press(key)?;
                    last_frame = None;
                }
                Input::Damage => last_frame = None,
                Input::None => {}
            }
            match self.feed.periods.try_recv() {
                Ok(period) => {
                    self.board.add(period);
                    self.last_shown_event = Some(self.feed.event);
                    self.last_period = Instant::now();
                    last_frame = None;
                }
                Err(TryRecvError::Disconnected) if !self.go_back()? => break,
                Err(_) if self.last_period.elapsed() > LONGEST_SILENCE => {
                    self.board.forget_periods();
                    self.last_period = Instant::now();
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn draw(&mut self, screen: &mut Screen) -> Result<()> {
        if let Some(menu) = &self.event_menu {
            return screen.draw(|frame| menu.draw(frame));
        }
        let page = Page {
            heading: self.subject.heading(),
            event: self.feed.event,
            board: &self.board,
            messages: held_messages::recent(MESSAGE_LIFETIME),
        };
        screen.draw(|frame| page.draw(frame, &mut self.scrolling))
    }

    fn press(&mut self, key: KeyCode) -> Result<()> {
        match (&mut self.event_menu, key) {
            (None, KeyCode::Char('e')) => self.event_menu = Some(self.menu_of_events()),
            (None, _) => self.board.press(key),
            (Some(_), KeyCode::Esc | KeyCode::Char('e')) => self.event_menu = None,
            (Some(menu), KeyCode::Enter) => {
                let event = self.events[menu.chosen];
                self.event_menu = None;
                if event != self.feed.event {
                    self.switch_to(event)?;
                }
            }
            (Some(menu), _) => move_in(menu, key),
        }
        Ok(())
    }

    /// A menu, and not a key that goes round, since each event on the way would be turned on in the JVM.
    fn menu_of_events(&self) -> Menu {
        let row = |event: &&Event| format!("{:<11}{}", event.name, summary_of(event));
        let current = self
            .events
            .iter()
            .position(|&event| event == self.feed.event);
        Menu {
            title: "Choose an event",
            headings: format!("{:<11}what it measures", "event"),
            rows: self.events.iter().map(row).collect(),
            chosen: current.unwrap_or(0),
        }
    }

    /// The JVM pays for only the event that is shown.
    fn switch_to(&mut self, event: &'static Event) -> Result<()> {
        self.feed.finish()?;
        self.feed = Feed::start(self.subject, event, PERIOD, None)?;
        self.board.start_another_event();
        Ok(())
    }

    /// The feed has ended by itself. Says whether another has taken its place.
    fn go_back(&mut self) -> Result<bool> {
        let (event, earlier) = (self.feed.event, self.last_shown_event.take());
        let ending = self.feed.finish();
        let checked =
            ending.and_then(|ending| ending.check(self.subject, event, earlier.is_some()));
        match (checked, earlier) {
            (Err(error), Some(earlier)) if earlier != event => {
                warn(&format!("{error:#}. Going back to {}", earlier.name));
                self.switch_to(earlier).map(|()| true)
            }
            (checked, _) => checked.map(|()| false),
        }
    }
}

fn summary_of(event: &Event) -> String {
    match event.unit {
        Unit::Samples => "CPU time".to_owned(),
        Unit::Bytes => format!("bytes {}", event.meaning),
        Unit::Microseconds | Unit::Counts => format!("time {}", event.meaning),
    }
}
