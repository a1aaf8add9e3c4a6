//! A terminal of the test's own, which tmux emulates and reads back.

use std::time::{Duration, Instant};

use super::sandbox::Sandbox;
use super::sleep_ms;
use super::words::one_word;
use crate::args;

/// Runs its arguments, and notes their pid, their status, and the terminal's settings before and after.
const WRAPPER: &str = r#"
    stty -g >before
    sh -c 'echo $$ >pid; exec "$@"' - "$@"
    status=$?
    stty -g >after
    echo "status $status."
    exec sleep 600
"#;

/// Dropping this closes it.
pub struct Terminal<'a> {
    sandbox: &'a Sandbox,
}

impl Sandbox {
    /// The terminal has 100 columns and 40 lines.
    pub fn in_terminal(&self, command: Vec<String>) -> Terminal<'_> {
        let terminal = Terminal { sandbox: self };
        let session = "-f /dev/null new-session -d -x 100 -y 40 bash -c";
        terminal.tmux(args![session, one_word(WRAPPER), "-", command]);
        terminal
    }
}

impl Terminal<'_> {
    #[track_caller]
    pub fn tmux(&self, words: Vec<String>) -> String {
        self.sandbox
            .run(args!["tmux -u -S tmux.socket", words])
            .stdout
    }

    pub fn pid(&self) -> u32 {
        self.sandbox.read("pid").trim().parse().unwrap()
    }

    /// `keys` are tmux's names for them, with spaces between.
    pub fn press(&self, keys: &str) {
        self.tmux(args!["send-keys", keys]);
    }

    pub fn screen(&self) -> String {
        self.tmux(args!["capture-pane -p -J"])
    }

    /// One of tmux's variables, such as `pane_title`.
    pub fn state(&self, name: &str) -> String {
        let format = format!("#{{{name}}}");
        self.tmux(args!["display-message -p", format])
            .trim()
            .to_owned()
    }

    /// Returns the first screen that passes.
    #[track_caller]
    pub fn wait_until(&self, passes: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.screen();
            if passes(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "gave up waiting:\n{screen}");
            sleep_ms(50);
        }
    }

    #[track_caller]
    pub fn wait_for(&self, parts: &[&str]) -> String {
        self.wait_until(|screen| parts.iter().all(|part| screen.contains(part)))
    }

    /// Waits for the command to end with this status, and checks that it has left the terminal as it was.
    #[track_caller]
    pub fn wait_for_end(&self, status: i32) -> String {
        let screen = self.wait_for(&["status "]);
        assert!(screen.contains(&format!("status {status}.")), "{screen}");
        assert_eq!(self.sandbox.read("before"), self.sandbox.read("after"));
        assert_eq!(self.state("alternate_on"), "0");
        assert_eq!(self.state("cursor_flag"), "1");
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let mut close = self
            .sandbox
            .command(&args!["tmux -S tmux.socket kill-server"]);
        let _ = close.output();
        let _ = std::fs::remove_file(self.sandbox.path("tmux.socket"));
    }
}
