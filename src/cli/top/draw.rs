//! Where everything goes on the screen. It uses no colours, so it reads the same in every theme.

use std::borrow::Cow;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{HighlightSpacing, List, ListState, Paragraph, Wrap};

use super::board::{Board, Pane};
use crate::base::text::{shortened, single_line};
use crate::hotspot::names::{self, restyle};
use crate::model::Event;
use crate::output::report::GlanceTable;

const MARK: &str = ">";
const GAP: &str = "  ";
const MENU_KEYS: [(&str, &str); 4] = [
    ("↑↓", "move"),
    ("Enter", "choose"),
    ("Esc", "cancel"),
    ("q", "quit"),
];
/// With fewer lines than this, only the pane with the focus is shown.
const LEAST_HEIGHT_FOR_ALL_PANES: u16 = 11;
const MOST_MESSAGE_LINES: u16 = 6;

/// A list of which the user is to choose one row.
pub struct Menu {
    pub title: &'static str,
    pub headings: String,
    pub rows: Vec<String>,
    pub chosen: usize,
}

/// All that the live view shows at one time.
pub struct Page<'a> {
    pub heading: String,
    pub event: &'static Event,
    pub board: &'a Board,
    /// Oldest first.
    pub messages: Vec<String>,
}

/// How far each [`Pane`] is scrolled.
#[derive(Default)]
pub struct Scrolling([ListState; 3]);

impl Menu {
    pub fn draw(&self, frame: &mut Frame) {
        let heights = [
            Constraint::Length(2),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [title, list, keys] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(text(self.title).bold(), title);
        let rows = Rows {
            headings: &format!(" {}", self.headings),
            lines: self.rows.iter().map(|row| format!(" {row}")).collect(),
            has_focus: true,
        };
        let mut state = ListState::default().with_selected(Some(self.chosen));
        rows.draw(frame, list, &mut state);
        frame.render_widget(line_of_keys(&MENU_KEYS), keys);
    }
}

impl Page<'_> {
    pub fn draw(&self, frame: &mut Frame, scrolling: &mut Scrolling) {
        let area = frame.area();
        let (messages, message_height) = self.latest_messages(area);
        let heights = [
            Constraint::Length(4),
            Constraint::Fill(1),
            Constraint::Length(message_height),
            Constraint::Length(1),
        ];
        let [header, body, notes, keys] = Layout::vertical(heights).areas(area);
        frame.render_widget(self.header(), header);
        if self.board.has_periods() {
            self.draw_panes(frame, body, scrolling);
        }
        frame.render_widget(messages, notes);
        frame.render_widget(self.keys(), keys);
    }

    fn header(&self) -> Paragraph<'static> {
        let glance = &self.board.glance;
        let mut total = if self.board.has_periods() {
            glance.total.clone()
        } else {
            format!("{}: waiting for samples", self.event.name)
        };
        if self.board.is_paused() {
            total.insert_str(0, "PAUSED  ");
        }
        let scope = match (self.board.thread(), self.board.only_java) {
            (Some(name), _) => format!("only the thread {name}"),
            (None, true) => "only threads that run Java code".to_owned(),
            (None, false) => String::new(),
        };
        Paragraph::new(vec![
            text(&self.heading).bold(),
            text(&glance.facts),
            text(&total).bold(),
            text(&scope).bold(),
        ])
    }

    /// The messages, newest first, and the lines that they get.
    fn latest_messages(&self, area: Rect) -> (Paragraph<'static>, u16) {
        let width = usize::from(area.width.max(1));
        let lines = Vec::from_iter(self.messages.iter().rev().map(|line| text(line).italic()));
        // Wrapping at words leaves the end of each line empty.
        let height_of = |line: &Line| match line.width() {
            short if short <= width => 1,
            long => (long + long / 7).div_ceil(width),
        };
        let height: usize = lines.iter().map(height_of).sum();
        let most_lines = MOST_MESSAGE_LINES.min(area.height / 5);
        let paragraph = Paragraph::new(lines).wrap(Wrap { trim: true });
        (paragraph, height.min(most_lines.into()) as u16)
    }

    fn keys(&self) -> Line<'static> {
        let pause = if self.board.is_paused() {
            "go on"
        } else {
            "pause"
        };
        let window = format!("{}s", self.board.length());
        let enter = match self.board.focus {
            Pane::Threads => "methods",
            Pane::Methods => "callers",
            Pane::Callers => "follow",
        };
        line_of_keys(&[
            ("q", "quit"),
            ("↑↓", "move"),
            ("t", "thread"),
            ("Enter", enter),
            ("Esc", "all"),
            ("s", "sort"),
            ("e", "event"),
            ("p", pause),
            ("j", "Java"),
            ("w", &window),
        ])
    }

    fn draw_panes(&self, frame: &mut Frame, area: Rect, scrolling: &mut Scrolling) {
        if area.height < LEAST_HEIGHT_FOR_ALL_PANES {
            return self.draw_pane(frame, area, self.board.focus, scrolling);
        }
        let heights = [
            Constraint::Fill(3),
            Constraint::Fill(4),
            Constraint::Fill(2),
        ];
        let [mut threads, methods, callers] = Layout::vertical(heights).spacing(1).areas(area);
        let labels = &self.board.glance.labels;
        if !labels.rows.is_empty() {
            let halves = Layout::horizontal([Constraint::Fill(1); 2]).spacing(1);
            let [left, right] = halves.areas(threads);
            threads = left;
            let headings = &format!("{}{GAP}{}", labels.headings, labels.subject);
            let rows = Rows {
                headings,
                lines: lines_of(labels, right.width, tail_of),
                has_focus: false,
            };
            rows.draw(frame, right, &mut ListState::default());
        }
        self.draw_pane(frame, threads, Pane::Threads, scrolling);
        self.draw_pane(frame, methods, Pane::Methods, scrolling);
        self.draw_pane(frame, callers, Pane::Callers, scrolling);
    }

    fn draw_pane(&self, frame: &mut Frame, area: Rect, pane: Pane, scrolling: &mut Scrolling) {
        let table = self.board.table(pane);
        let room = room_for_names(table, area.width);
        let subject = match (pane, self.board.method()) {
            (Pane::Callers, None) => return,
            (Pane::Callers, Some(method)) => {
                let start = "caller of ";
                format!(
                    "{start}{}",
                    method_within(method, room.saturating_sub(start.len()))
                )
            }
            _ => table.subject.to_owned(),
        };
        let fit = if pane == Pane::Threads {
            tail_of
        } else {
            method_within
        };
        let rows = Rows {
            headings: &format!("{}{GAP}{subject}", table.headings),
            lines: lines_of(table, area.width, fit),
            has_focus: self.board.focus == pane,
        };
        let is_marked = rows.has_focus || pane != Pane::Callers;
        let state = &mut scrolling.0[pane as usize];
        state.select(self.board.chosen_row(pane).filter(|_| is_marked));
        // A list that has shrunk, or a pane that has grown, must not hide rows that would fit.
        let visible = usize::from(area.height.saturating_sub(1));
        *state.offset_mut() = state.offset().min(table.rows.len().saturating_sub(visible));
        rows.draw(frame, area, state);
    }
}

struct Rows<'a> {
    headings: &'a str,
    lines: Vec<String>,
    has_focus: bool,
}

impl Rows<'_> {
    fn draw(self, frame: &mut Frame, area: Rect, state: &mut ListState) {
        let heights = [Constraint::Length(1), Constraint::Fill(1)];
        let [headings, rows] = Layout::vertical(heights).areas(area);
        let indented = format!("{:1$}{2}", "", MARK.len(), self.headings);
        frame.render_widget(text(&indented).bold().underlined(), headings);
        let chosen = if self.has_focus {
            Style::new().reversed()
        } else {
            Style::new().bold()
        };
        let list = List::new(self.lines.iter().map(|line| text(line)))
            .highlight_symbol(MARK)
            .highlight_spacing(HighlightSpacing::Always)
            .highlight_style(chosen);
        frame.render_stateful_widget(list, rows, state);
    }
}

/// Every text that may be the JVM's reaches the screen through this, so none holds an escape sequence.
fn text(text: &str) -> Line<'static> {
    Line::raw(single_line(text).into_owned())
}

fn line_of_keys(keys: &[(&str, &str)]) -> Line<'static> {
    let spans = keys.iter().flat_map(|&(key, action)| {
        [
            Span::raw(key.to_owned()).reversed(),
            Span::raw(format!(" {action} ")),
        ]
    });
    Line::from_iter(spans)
}

fn room_for_names(table: &GlanceTable, width: u16) -> usize {
    usize::from(width).saturating_sub(MARK.len() + table.headings.len() + GAP.len())
}

fn lines_of(table: &GlanceTable, width: u16, fit: fn(&str, usize) -> Cow<str>) -> Vec<String> {
    let room = room_for_names(table, width);
    let rows = table.rows.iter();
    rows.map(|row| format!("{}{GAP}{}", row.figures, fit(&row.name, room)))
        .collect()
}

/// A method that is too long loses its package and its parameters, and only then its end.
fn method_within(name: &str, room: usize) -> Cow<'_, str> {
    if name.len() <= room {
        return name.into();
    }
    shortened(&restyle(name, names::Style::Short), room)
        .into_owned()
        .into()
}

/// Threads and classes differ at their ends, so one that is too long loses its start.
fn tail_of(name: &str, room: usize) -> Cow<'_, str> {
    let length = name.chars().count();
    if length <= room {
        return name.into();
    }
    let tail = name.chars().skip(length + 1 - room.max(1));
    String::from_iter(['…'].into_iter().chain(tail)).into()
}
