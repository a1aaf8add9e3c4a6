//! What a command that has ended left on its streams.

#[derive(Debug)]
pub struct Output {
    /// This is `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts that the exit code is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Asserts the exit code, and that stderr holds all of `parts`.
    #[track_caller]
    pub fn says(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in {self:#?}");
        }
        self
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| line.starts_with("jitprof: warning"))
            .collect()
    }

    #[track_caller]
    pub fn assert_no_warnings(&self) {
        assert!(self.warnings().is_empty(), "{}", self.stderr);
    }

    /// Code that was compiled before an attach may bring one warning.
    #[track_caller]
    pub fn assert_no_warnings_after_attach(&self) {
        assert!(
            self.warnings()
                .iter()
                .all(|line| line.contains("--recompile")),
            "{}",
            self.stderr
        );
    }

    /// Asserts that there is just one warning, and that it holds `part`.
    #[track_caller]
    pub fn assert_one_warning(&self, part: &str) {
        let warnings = self.warnings();
        assert_eq!(warnings.len(), 1, "{}", self.stderr);
        assert!(warnings[0].contains(part), "{}", self.stderr);
    }
}
