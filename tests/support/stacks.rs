//! Collapsed stacks, as `jitprof report` writes them.

#[derive(Debug, PartialEq)]
pub struct Stack {
    /// The root comes first.
    pub frames: Vec<String>,
    pub count: u64,
}

impl Stack {
    fn parse(line: &str) -> Self {
        let (frames, count) = line.rsplit_once(' ').unwrap();
        Self {
            frames: frames.split(';').map(String::from).collect(),
            count: count.parse().unwrap(),
        }
    }

    pub fn root(&self) -> &str {
        &self.frames[0]
    }

    /// The frames, with semicolons between them.
    pub fn text(&self) -> String {
        self.frames.join(";")
    }

    pub fn has_frame_with(&self, part: &str) -> bool {
        self.frames.iter().any(|frame| frame.contains(part))
    }
}

#[derive(Debug)]
pub struct Stacks(Vec<Stack>);

impl Stacks {
    pub fn parse(text: &str) -> Self {
        Self(text.lines().map(Stack::parse).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stack> {
        self.0.iter()
    }

    /// The frames of all stacks, with repeats.
    pub fn frames(&self) -> impl Iterator<Item = &str> {
        self.iter()
            .flat_map(|stack| &stack.frames)
            .map(String::as_str)
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|stack| stack.count).sum()
    }

    /// The number of samples whose stack's [text](Stack::text) is accepted.
    pub fn count(&self, accepts: impl Fn(&str) -> bool) -> u64 {
        self.iter()
            .filter(|stack| accepts(&stack.text()))
            .map(|stack| stack.count)
            .sum()
    }

    pub fn count_with(&self, part: &str) -> u64 {
        self.count(|stack| stack.contains(part))
    }

    pub fn count_ending_in(&self, suffix: &str) -> u64 {
        self.count(|stack| stack.ends_with(suffix))
    }

    /// Asserts that at least `percent` of the samples pass, and that there are enough samples for
    /// that to mean something.
    #[track_caller]
    pub fn assert_percent(&self, percent: u64, passes: impl Fn(&str) -> bool) {
        const FEWEST_SAMPLES: u64 = 50;

        let total = self.total();
        assert!(total >= FEWEST_SAMPLES, "only {total} samples");
        let passing = self.count(&passes);
        let failing = self.iter().filter(|stack| !passes(&stack.text()));
        let commonest_failure = failing.max_by_key(|stack| stack.count);
        assert!(
            passing * 100 >= total * percent,
            "{passing} of {total}: {commonest_failure:#?}"
        );
    }
}
