//! Choosing a sampler.

use std::env;
use std::path::Path;

use anyhow::{Result, bail};

use super::{RecordSettings, SamplerName, Say, StackMode, warn};
use crate::base::{Pid, Warnings};
use crate::control::timer::LARGEST_TIMER_COPY;
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::sampler::{DirectSampler, Refusal, SamplingPlan, StackCapture, UnknownEvent};

/// This is prime, so that sampling does not lock on to periodic work.
pub const USUAL_FREQUENCY: u32 = 997;

pub const AGENT_TOO_OLD: &str =
    "the agent is of an earlier release, which works only with --sampler perf";

pub enum ChosenSampler {
    Perf,
    Direct(Box<DirectSampler>),
    Timer(SamplingPlan),
}

/// Why these settings cannot go together, if so.
pub fn contradiction_in(settings: &RecordSettings) -> Option<String> {
    if matches!(settings.sampler, SamplerName::Auto | SamplerName::Perf) {
        return None;
    }
    if !settings.perf_arguments.is_empty() {
        return Some("--perf-arg is for perf. Drop it, or --sampler".to_owned());
    }
    match plan_for(settings) {
        Err(UnknownEvent(name)) => Some(format!(
            "only perf may know the event '{name}'. Check its name, or drop --sampler"
        )),
        Ok(plan) if settings.sampler == SamplerName::Timer && !suits_timer(&plan) => {
            Some("--sampler timer has only the event cpu-clock. Drop -e, or --sampler".to_owned())
        }
        Ok(_) => None,
    }
}

/// `running` is the process to be sampled, if it exists already.
pub fn choose_sampler(
    settings: &RecordSettings,
    running: Option<Pid>,
    say: Say,
) -> Result<ChosenSampler> {
    let Ok(plan) = plan_for(settings) else {
        return Ok(ChosenSampler::Perf);
    };
    match settings.sampler {
        SamplerName::Perf => return Ok(ChosenSampler::Perf),
        SamplerName::Auto if calls_for_perf(settings, &plan) => return Ok(ChosenSampler::Perf),
        SamplerName::Timer => return Ok(timer_for(settings, plan)),
        SamplerName::Auto | SamplerName::Direct => {}
    }

    let mut warnings = Warnings::default();
    match DirectSampler::prepare(plan.clone(), running, &mut warnings) {
        Ok(sampler) => {
            for warning in warnings.iter() {
                warn(say, warning);
            }
            Ok(ChosenSampler::Direct(Box::new(sampler)))
        }
        Err(refusal) => fall_back(settings, plan, &refusal, say),
    }
}

fn fall_back(
    settings: &RecordSettings,
    plan: SamplingPlan,
    refusal: &Refusal,
    say: Say,
) -> Result<ChosenSampler> {
    let remedy = refusal.remedy();
    if !refusal.is_about_access() || !suits_timer(&plan) {
        bail!("{refusal}. {remedy}");
    }
    if settings.sampler == SamplerName::Direct {
        bail!("{refusal}. {remedy}. Or use --sampler timer");
    }
    say(&format!(
        "{refusal}, so using --sampler timer: it has no kernel frames, sees only JVMs, and samples \
         no faster than the kernel's tick. {remedy}"
    ));
    Ok(timer_for(settings, plan))
}

fn calls_for_perf(settings: &RecordSettings, plan: &SamplingPlan) -> bool {
    // A processor with two kinds of core needs an event for each, which perf knows how to make.
    let is_hybrid = Path::new("/sys/bus/event_source/devices/cpu_atom").exists();
    let uses_hardware = plan.events.iter().any(|event| !event.counter.is_software());
    !settings.perf_arguments.is_empty() || is_perf_named() || (is_hybrid && uses_hardware)
}

/// Whether the user has named a perf in the environment.
pub fn is_perf_named() -> bool {
    env::var_os("PERF").is_some_and(|path| !path.is_empty())
}

fn plan_for(settings: &RecordSettings) -> Result<SamplingPlan, UnknownEvent> {
    let stacks = match settings.stacks_for_own_sampler() {
        StackMode::FramePointers => StackCapture::Chains,
        StackMode::Full => StackCapture::Copies(settings.stack_size.unwrap_or(LARGEST_STACK_COPY)),
    };
    SamplingPlan::new(
        &settings.events,
        settings.frequency.unwrap_or(USUAL_FREQUENCY),
        stacks,
    )
}

fn suits_timer(plan: &SamplingPlan) -> bool {
    matches!(&plan.events[..], [only] if only.is_cpu_time())
}

/// No kernel follows frame pointers for the timer, so it always copies the stack.
fn timer_for(settings: &RecordSettings, plan: SamplingPlan) -> ChosenSampler {
    let stacks = StackCapture::Copies(settings.stack_size.unwrap_or(LARGEST_TIMER_COPY));
    ChosenSampler::Timer(SamplingPlan { stacks, ..plan })
}
