//! Choosing a sampler.

use std::path::Path;

use anyhow::{Result, bail};

use super::perf::{is_perf_named, perf_knows, perf_version};
use super::{RecordSettings, SamplerName, StackMode};
use crate::base::{Pid, Warnings};
use crate::capture::sampler::{
    DirectSampler, RecordedEvent, Samplers, SamplingPlan, StackCapture, UnknownEvent,
};
use crate::cli::{say, warn, warn_all};
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::options::nearest;
use crate::formats::protocol::sampling::LARGEST_TIMER_COPY;
use crate::model::JavaMetric;
use crate::sys::kernel::KernelVersion;

/// The rate is prime, so that sampling does not lock on to periodic work.
pub const USUAL_FREQUENCY: u32 = 997;

/// A wall-clock profile takes only its stacks from CPU samples, and so needs fewer.
const FREQUENCY_FOR_WALL: u32 = 199;

/// On older kernels, a stream of signals can keep a thread from ever finishing a fork. The JDK
/// starts processes without one, and distributions have backported the fix.
const FIRST_KERNEL_WITH_SAFE_FORK: KernelVersion = KernelVersion {
    major: 4,
    minor: 19,
};

pub enum ChosenSampler {
    Perf,
    Own(OwnSampler),
}

pub struct OwnSampler {
    pub plan: SamplingPlan,
    /// Without a direct sampler, the timer sampler takes the plan's sampled events.
    direct: Option<Box<DirectSampler>>,
}

impl OwnSampler {
    pub fn stack_mode(&self) -> StackMode {
        match self.plan.stacks {
            StackCapture::Chains => StackMode::FramePointers,
            StackCapture::Copies(_) => StackMode::Full,
        }
    }

    pub fn into_samplers(self) -> Samplers {
        Samplers::new(self.plan, self.direct)
    }
}

/// Says which event neither we nor perf know, if any, and what the user may have meant.
pub fn misspelt_event(settings: &RecordSettings) -> Option<String> {
    let UnknownEvent(list) = plan_for(settings).err()?;
    // Tracepoints, modifiers and terms have punctuation, and perf says best what is wrong with those.
    let is_plain = |character: char| character.is_alphanumeric() || "-_.,".contains(character);
    if !list.chars().all(is_plain) {
        return None;
    }
    let is_unknown = |name: &&str| !SamplingPlan::knows(name) && !perf_knows(name);
    let name = list.split(',').find(is_unknown)?;
    let known = SamplingPlan::event_names();
    let nearest = match &*name.to_lowercase() {
        "malloc" | "mmap" | "native" => JavaMetric::NativeMemory.name(),
        name => nearest(name, known.iter().map(String::as_str)),
    };
    let of_perf = match perf_version() {
        Ok(_) => "perf list shows perf's",
        Err(_) => "perf, which knows more, is not installed",
    };
    Some(format!(
        "unknown event '{name}'; did you mean '{nearest}'? jitprof's own events are cpu, wall, \
         alloc, lock, ttsp and nativemem, and {of_perf}"
    ))
}

/// Why these settings cannot go together, if so.
pub fn conflict_in(settings: &RecordSettings) -> Option<String> {
    if let Some(conflict) = conflict_with_reading(settings) {
        return Some(conflict);
    }
    if settings.has_java_events()
        && let Some(conflict) = conflict_with_java_events(settings)
    {
        return Some(conflict);
    }
    let passes_kernels_limit = settings
        .stack_size
        .is_some_and(|size| size > LARGEST_STACK_COPY);
    if passes_kernels_limit && settings.sampler != SamplerName::Timer {
        return Some(
            "the kernel copies at most 64K of a stack. Lower --stack-size, or use --sampler timer"
                .to_owned(),
        );
    }
    if matches!(settings.sampler, SamplerName::Auto | SamplerName::Perf) {
        return None;
    }
    if !settings.perf_arg.is_empty() {
        return Some("--perf-arg is for perf. Drop it, or --sampler".to_owned());
    }
    match plan_for(settings) {
        Err(UnknownEvent(name)) => Some(format!(
            "only perf may know the event '{name}'. Check its name, or drop --sampler"
        )),
        Ok(plan) if settings.sampler == SamplerName::Timer && !suits_timer(&plan) => Some(
            "--sampler timer has only the event cpu-clock, beside those of the JVM. \
                  Drop -e, or --sampler"
                .to_owned(),
        ),
        Ok(_) => None,
    }
}

/// `--no-agent` and `--recompile` are for our own samplers, which read the JVM.
fn conflict_with_reading(settings: &RecordSettings) -> Option<String> {
    let plan = plan_for(settings)
        .ok()
        .filter(|_| settings.sampler != SamplerName::Perf && settings.perf_arg.is_empty());
    let conflict = match plan {
        None if settings.recompile => {
            "--recompile needs a sampler of ours. Drop --sampler perf, --perf-arg, and events that only perf knows"
        }
        _ if !settings.no_agent => return None,
        None => {
            "--no-agent needs the sampler direct. Drop --sampler perf, and events that only perf knows"
        }
        Some(_) if settings.sampler == SamplerName::Timer => {
            "the timer sampler is in the agent. Drop --sampler timer, or --no-agent"
        }
        Some(plan) if plan.needs_agent() => {
            "alloc, lock and nativemem need the agent. Drop them, or --no-agent"
        }
        Some(_) => return None,
    };
    Some(conflict.to_owned())
}

fn conflict_with_java_events(settings: &RecordSettings) -> Option<String> {
    const SUBJECT: &str = "wall, alloc, lock, nativemem, spans and --virtual-threads";
    if settings.sampler == SamplerName::Perf || !settings.perf_arg.is_empty() {
        return Some(format!(
            "{SUBJECT} need a sampler of ours. Drop --sampler perf and --perf-arg"
        ));
    }
    if let Err(UnknownEvent(name)) = plan_for(settings) {
        return Some(format!(
            "only perf may know the event '{name}', and it cannot record {SUBJECT}. Check its \
             name, or record it apart"
        ));
    }
    if !settings.has_dump() {
        return Some(format!("{SUBJECT} need the agent's dump. Drop jitdump=off"));
    }
    if settings.virtual_threads && settings.stacks == Some(StackMode::FramePointers) {
        return Some("--virtual-threads needs copies of the stack. Drop --stacks fp".to_owned());
    }
    None
}

/// `running` is the process to be sampled, if it exists already.
pub fn choose_sampler(settings: &RecordSettings, running: Option<Pid>) -> Result<ChosenSampler> {
    let Ok(plan) = plan_for(settings) else {
        return Ok(ChosenSampler::Perf);
    };
    let name = if settings.no_agent {
        SamplerName::Direct
    } else {
        settings.sampler
    };
    let needs_perf = match name {
        SamplerName::Perf => true,
        SamplerName::Auto => calls_for_perf(settings, &plan),
        SamplerName::Direct | SamplerName::Timer => false,
    };
    if needs_perf {
        return Ok(ChosenSampler::Perf);
    }
    choose_own_sampler(name, settings.stack_size, plan, running).map(ChosenSampler::Own)
}

/// As [`choose_sampler`], where perf is no choice.
pub fn choose_own_sampler(
    name: SamplerName,
    stack_size: Option<u32>,
    plan: SamplingPlan,
    running: Option<Pid>,
) -> Result<OwnSampler> {
    if plan.events.is_empty() {
        return Ok(OwnSampler { plan, direct: None });
    }
    if name == SamplerName::Timer {
        return Ok(timer_for(stack_size, plan));
    }
    let mut warnings = Warnings::default();
    let refusal = match DirectSampler::prepare(plan.clone(), running, &mut warnings) {
        Ok(sampler) => {
            warn_all(&warnings);
            return Ok(OwnSampler {
                plan: sampler.plan().clone(),
                direct: Some(Box::new(sampler)),
            });
        }
        Err(refusal) => refusal,
    };
    let remedy = refusal.remedy();
    if !refusal.is_about_access() || !suits_timer(&plan) {
        bail!("{refusal}. {remedy}");
    }
    if name == SamplerName::Direct {
        bail!("{refusal}. {remedy}. Or use --sampler timer");
    }
    say(&format!(
        "{refusal}, so using --sampler timer: it has no kernel frames, sees only JVMs, and samples \
         no faster than the kernel's tick. {remedy}"
    ));
    Ok(timer_for(stack_size, plan))
}

fn calls_for_perf(settings: &RecordSettings, plan: &SamplingPlan) -> bool {
    if settings.has_java_events() || settings.recompile {
        return false;
    }
    // A processor with two kinds of core needs an event for each, which perf knows how to make.
    let is_hybrid = Path::new("/sys/bus/event_source/devices/cpu_atom").exists();
    let uses_hardware = plan.events.iter().any(|event| !event.counter.is_software());
    !settings.perf_arg.is_empty() || is_perf_named() || (is_hybrid && uses_hardware)
}

fn plan_for(settings: &RecordSettings) -> Result<SamplingPlan, UnknownEvent> {
    let stacks = match settings.stacks_for_own_sampler() {
        StackMode::FramePointers => StackCapture::Chains,
        StackMode::Full => StackCapture::Copies(settings.stack_size.unwrap_or(LARGEST_STACK_COPY)),
    };
    let frequency = settings.frequency.unwrap_or(USUAL_FREQUENCY);
    let mut plan = SamplingPlan::new(&settings.event, settings.java(), frequency, stacks)?;
    let is_from_jvm = |event: &RecordedEvent| matches!(event, RecordedEvent::Java(_));
    if settings.frequency.is_none() && plan.recorded.iter().all(is_from_jvm) {
        plan.frequency = FREQUENCY_FOR_WALL;
    }
    Ok(plan)
}

fn suits_timer(plan: &SamplingPlan) -> bool {
    plan.events.len() <= 1 && plan.events.iter().all(|event| event.is_cpu_time())
}

/// No kernel follows frame pointers for the timer sampler, so it always copies the stack.
fn timer_for(stack_size: Option<u32>, plan: SamplingPlan) -> OwnSampler {
    if let Some(kernel) = KernelVersion::running()
        && kernel < KernelVersion::FIRST_WITH_SAFE_TIMER
    {
        let mut risk = format!(
            "before Linux {}, the timer sampler can make a call of \
             native code fail with EINTR",
            KernelVersion::FIRST_WITH_SAFE_TIMER
        );
        if kernel < FIRST_KERNEL_WITH_SAFE_FORK {
            risk += &format!(
                ", and before {FIRST_KERNEL_WITH_SAFE_FORK} it can hold up native code that calls \
                 fork until the recording ends"
            );
        }
        warn(&format!("{risk}. --sampler direct cannot"));
    }
    let stacks = StackCapture::Copies(stack_size.unwrap_or(LARGEST_TIMER_COPY));
    OwnSampler {
        plan: SamplingPlan {
            stacks,
            is_for_timer: true,
            ..plan
        },
        direct: None,
    }
}
