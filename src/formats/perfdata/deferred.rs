//! Call chains that the kernel records after their samples, as `--call-graph fp,defer` asks.
//!
//! Such a sample ends in a *cookie* in place of its user-space frames. Those follow in a record
//! with the same cookie, once the thread returns to user space.

use perf_event_open_sys::bindings::{PERF_CONTEXT_MAX, PERF_SAMPLE_TID};

use super::record::{HEADER_SIZE, LARGEST_RECORD, build_record};
use super::{EventAttrs, PerfRecord};
use crate::base::{Address, Pid, Tid, Time};

const PERF_RECORD_CALLCHAIN_DEFERRED: u32 = 22;
/// In a sample's chain, the cookie follows this entry.
pub(super) const PERF_CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;
/// The kernel collects such a chain in one page of 4 KB, after a header of two words.
pub const DEFERRED_MAX_STACK: usize = 510;

/// A cookie identifies one stay of one thread in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cookie(pub u64);

pub struct DeferredRecord<'a> {
    pub cookie: Cookie,
    pub pid: Pid,
    pub tid: Tid,
    pub time: Time,
    /// Little-endian addresses, leaf first.
    pub user_chain: &'a [u8],
    /// The entry that says that the addresses are of user space, if the record has one.
    context: &'a [u8],
    sample_id: &'a [u8],
    misc: u32,
}

impl<'a> DeferredRecord<'a> {
    /// `None` for any other record, and for one that is malformed.
    pub fn parse(events: &EventAttrs, record: &PerfRecord<'a>) -> Option<Self> {
        if record.kind != PERF_RECORD_CALLCHAIN_DEFERRED {
            return None;
        }
        let mut body = record.body();
        let cookie = Cookie(body.u64()?);
        let length = body.u64()?;
        let entries = body.take(length.checked_mul(8)?)?;
        let (context, user_chain) = match entries.first_chunk() {
            Some(&first) if u64::from_le_bytes(first) >= PERF_CONTEXT_MAX => entries.split_at(8),
            _ => entries.split_at(0),
        };
        let event = &events.all()[events.position_of(record)];
        let pid_and_tid = event.peek(record, PERF_SAMPLE_TID)?;
        Some(Self {
            cookie,
            pid: Pid(pid_and_tid as u32),
            tid: Tid((pid_and_tid >> 32) as u32),
            time: events.time_of(record).unwrap_or(Time::ORIGIN),
            user_chain,
            context,
            sample_id: body.rest(),
            misc: record.misc,
        })
    }

    /// Makes this record anew in `out`, with as much of `user_chain` as fits.
    pub fn rewrite(&self, user_chain: &[Address], out: &mut Vec<u8>) -> Option<()> {
        let cookie = self.cookie.0.to_le_bytes();
        let size_without_entries =
            HEADER_SIZE + cookie.len() + size_of::<u64>() + self.sample_id.len();
        let mut entries = self.context.to_vec();
        for address in user_chain {
            entries.extend(address.0.to_le_bytes());
        }
        entries.truncate(LARGEST_RECORD.saturating_sub(size_without_entries) / 8 * 8);
        let length = (entries.len() as u64 / 8).to_le_bytes();
        let parts = [&cookie[..], &length, &entries, self.sample_id];
        build_record(out, PERF_RECORD_CALLCHAIN_DEFERRED, self.misc, &parts)
    }
}
