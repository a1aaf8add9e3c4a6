//! What the live view shows, and how the keys change it.

use ratatui::crossterm::event::KeyCode;

use super::window::{MOST_PERIODS, Sum, Window};
use crate::output::report::{Glance, GlanceRow, GlanceTable, Measure, Question};
use crate::output::store::Period;

/// How many periods are added up, in the order in which the key goes through them.
const LENGTHS: [usize; 3] = [5, MOST_PERIODS, 1];
const ROWS_OF_PAGE: usize = 10;
const ALL_THREADS: &str = "(all)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Threads,
    Methods,
    Callers,
}

/// Rows change places with each period, so what the user has chosen is kept by name.
pub struct Board {
    window: Window,
    /// The window as it was when the user paused.
    paused: Option<Window>,
    length_position: usize,
    measure: Measure,
    pub only_java: bool,
    /// `None` for all threads.
    thread: Option<String>,
    /// `None` for whichever method is first.
    method: Option<String>,
    caller: Option<String>,
    pub focus: Pane,
    /// `None` until the first period.
    sum: Option<Sum>,
    pub glance: Glance,
    pub callers: GlanceTable,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            window: Window::default(),
            paused: None,
            length_position: 0,
            measure: Measure::Own,
            only_java: false,
            thread: None,
            method: None,
            caller: None,
            focus: Pane::Methods,
            sum: None,
            glance: Glance::default(),
            callers: GlanceTable::default(),
        }
    }
}

/// What is shown.
impl Board {
    pub fn has_periods(&self) -> bool {
        self.sum.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub fn length(&self) -> usize {
        LENGTHS[self.length_position]
    }

    pub fn thread(&self) -> Option<&str> {
        self.thread.as_deref()
    }

    /// The method whose callers are shown.
    pub fn method(&self) -> Option<&str> {
        let first = self.glance.methods.rows.first().map(|row| &*row.name);
        self.method.as_deref().or(first)
    }

    fn question(&self) -> Option<Question<'_>> {
        Some(Question {
            thread: self.thread(),
            only_java: self.only_java,
            ..self.sum.as_ref()?.whole()
        })
    }

    pub fn table(&self, pane: Pane) -> &GlanceTable {
        match pane {
            Pane::Threads => &self.glance.threads,
            Pane::Methods => &self.glance.methods,
            Pane::Callers => &self.callers,
        }
    }

    /// `None` if the pane has no row for what is chosen.
    pub fn chosen_row(&self, pane: Pane) -> Option<usize> {
        let (name, rows_for_all) = match pane {
            Pane::Threads => (&self.thread, 1),
            Pane::Methods => (&self.method, 0),
            Pane::Callers => (&self.caller, 0),
        };
        let mut rows = self.table(pane).rows.iter().enumerate();
        let found = match name {
            Some(name) => rows.skip(rows_for_all).find(|(_, row)| row.name == *name),
            None => rows.next(),
        };
        found.map(|(position, _)| position)
    }
}

/// What changes it.
impl Board {
    pub fn add(&mut self, period: Period) {
        self.window.add(period);
        if !self.is_paused() {
            self.add_up();
        }
    }

    /// The figures are out of date. Those that the user has paused stay.
    pub fn forget_periods(&mut self) {
        self.window = Window::default();
        self.add_up();
    }

    /// The chosen thread is as much of interest in another event.
    pub fn start_another_event(&mut self) {
        (self.paused, self.method, self.caller) = (None, None, None);
        self.forget_periods();
    }

    pub fn press(&mut self, key: KeyCode) {
        match (key, self.focus) {
            (KeyCode::Tab, Pane::Threads) | (KeyCode::BackTab, Pane::Callers) => {
                self.focus = Pane::Methods;
            }
            (KeyCode::Tab, Pane::Methods) | (KeyCode::BackTab, Pane::Threads) => {
                self.enter_callers();
            }
            (KeyCode::Tab | KeyCode::BackTab | KeyCode::Char('t'), _) => self.focus = Pane::Threads,
            (KeyCode::Enter, Pane::Threads) => self.focus = Pane::Methods,
            (KeyCode::Enter, Pane::Methods) => self.enter_callers(),
            (KeyCode::Enter, Pane::Callers) => self.follow_caller(),
            (KeyCode::Esc, _) => {
                (self.thread, self.method, self.caller) = (None, None, None);
                self.focus = Pane::Methods;
                self.fill_tables();
            }
            (KeyCode::Char('s'), _) => {
                self.measure = match self.measure {
                    Measure::Own => Measure::Total,
                    Measure::Total => Measure::Own,
                };
                self.fill_tables();
            }
            (KeyCode::Char('j'), _) => {
                self.only_java = !self.only_java;
                self.fill_tables();
            }
            (KeyCode::Char('w'), _) => {
                self.length_position = (self.length_position + 1) % LENGTHS.len();
                self.add_up();
            }
            (KeyCode::Char('p' | ' '), _) => {
                self.paused = (!self.is_paused()).then(|| self.window.clone());
                self.add_up();
            }
            _ => self.move_by(key),
        }
    }

    fn enter_callers(&mut self) {
        self.method = self.method().map(str::to_owned);
        self.focus = Pane::Callers;
    }

    fn follow_caller(&mut self) {
        let Some(position) = self.chosen_row(Pane::Callers) else {
            return;
        };
        let caller = self.callers.rows[position].name.clone();
        // The row for having no caller is no method.
        let has_callers = |question: Question| !question.callers_of(&caller).rows.is_empty();
        if self.question().is_some_and(has_callers) {
            (self.method, self.caller) = (Some(caller), None);
            self.fill_callers();
        }
    }

    fn move_by(&mut self, key: KeyCode) {
        let rows = &self.table(self.focus).rows;
        let Some(position) = row_after(key, self.chosen_row(self.focus), rows.len()) else {
            return;
        };
        let name = Some(rows[position].name.clone());
        match self.focus {
            Pane::Threads => {
                self.thread = name.filter(|_| position > 0);
                (self.method, self.caller) = (None, None);
                self.fill_tables();
            }
            Pane::Methods => {
                (self.method, self.caller) = (name, None);
                self.fill_callers();
            }
            Pane::Callers => self.caller = name,
        }
    }

    fn add_up(&mut self) {
        let window = self.paused.as_ref().unwrap_or(&self.window);
        self.sum = window.sum_of_latest(self.length());
        self.fill_tables();
    }

    fn fill_tables(&mut self) {
        let glance = self
            .question()
            .map(|question| question.glance(self.measure));
        self.glance = glance.unwrap_or_default();
        let threads = &mut self.glance.threads;
        let all = GlanceRow {
            figures: " ".repeat(threads.headings.len()),
            name: ALL_THREADS.to_owned(),
        };
        threads.rows.insert(0, all);
        self.fill_callers();
    }

    fn fill_callers(&mut self) {
        let asked = self.question().zip(self.method());
        let callers = asked.map(|(question, method)| question.callers_of(method));
        self.callers = callers.unwrap_or_default();
    }
}

/// The row that a key moves to. `None` if it is no such key, or there are no rows.
pub fn row_after(key: KeyCode, current: Option<usize>, row_count: usize) -> Option<usize> {
    let last = row_count.checked_sub(1)?;
    let up = |rows| current.map_or(0, |current| current.saturating_sub(rows));
    let down = |rows| current.map_or(0, |current| last.min(current + rows));
    match key {
        KeyCode::Up => Some(up(1)),
        KeyCode::Down => Some(down(1)),
        KeyCode::PageUp => Some(up(ROWS_OF_PAGE)),
        KeyCode::PageDown => Some(down(ROWS_OF_PAGE)),
        KeyCode::Home => Some(0),
        KeyCode::End => Some(last),
        _ => None,
    }
}
