//! The programs `Chains` and `Barriers`, whose call chains are known.

/// The N of a method `stepN` of `Chains` or `Barriers`, where `main` counts as step 0.
fn step_of(frame: &str) -> Option<u32> {
    let in_program = frame
        .strip_prefix("Chains")
        .or(frame.strip_prefix("Barriers"))?;
    let (_nested_class, method) = in_program.split_once('.')?;
    if method.starts_with("main(") {
        return Some(0);
    }
    method.strip_prefix("step")?[..1].parse().ok()
}

/// Whether each step of a stack is called by the step before it, and the first is `main`. Steps may
/// be missing only where a frame admits that.
pub fn is_possible(root_first: &[impl AsRef<str>]) -> bool {
    const ADMISSIONS: [&str; 3] = ["[unknown caller]", "[truncated]", "Interpreter"];

    let mut expected_step = Some(0);
    for frame in root_first.iter().map(AsRef::as_ref) {
        if ADMISSIONS.contains(&frame) {
            expected_step = None;
        } else if let Some(step) = step_of(frame) {
            if expected_step.is_some_and(|expected| step != expected) {
                return false;
            }
            expected_step = Some(step + 1);
        }
    }
    true
}
