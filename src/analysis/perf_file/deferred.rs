//! Joining samples with the call chains that the kernel has recorded after them.
//!
//! A chain can come minutes after its sample, if the thread blocks in the kernel. A chain can also
//! be earlier in the file, if the thread has moved to another processor. So all are collected
//! first.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Tid;
use crate::formats::perfdata::{
    Cookie, DEFERRED_MAX_STACK, DeferredRecord, EventAttrs, SampleRecord, sample_of,
};
use crate::model::{Chain, ChainKind, Sample};

#[derive(Default)]
pub struct DeferredChains {
    by_key: FxHashMap<(Tid, Cookie), Arc<[u8]>>,
    /// Most chains come many times, and are held once.
    distinct: FxHashSet<Arc<[u8]>>,
}

impl DeferredChains {
    pub(super) fn add(&mut self, record: &DeferredRecord) {
        let chain = if let Some(known) = self.distinct.get(record.user_chain) {
            Arc::clone(known)
        } else {
            let new = Arc::from(record.user_chain);
            self.distinct.insert(Arc::clone(&new));
            new
        };
        self.by_key.insert((record.tid, record.cookie), chain);
    }

    /// As [`sample_of`], with the sample's user chain if that was deferred.
    pub fn whole_sample<'a>(
        &'a self,
        events: &EventAttrs,
        record: &SampleRecord<'a>,
    ) -> Sample<'a> {
        let mut sample = sample_of(events, record);
        if let Some(cookie) = record.deferred_cookie() {
            match self.by_key.get(&(record.tid, cookie)) {
                Some(chain) if !chain.is_empty() => {
                    sample.user_chain = Chain(chain);
                    sample.chain_kind = if sample.user_chain.len() == DEFERRED_MAX_STACK {
                        ChainKind::AtDepthLimit
                    } else {
                        ChainKind::FramePointers
                    };
                }
                _ => sample.chain_kind = ChainKind::Missing,
            }
        }
        sample
    }
}
