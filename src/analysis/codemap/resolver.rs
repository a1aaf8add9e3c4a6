//! A cache in front of the code map.

use rustc_hash::FxHashMap;

use super::{Answer, CodeMap, Generation, Place, ProcessId};
use crate::base::{Address, Time};

#[derive(PartialEq, Eq, Hash)]
struct Question {
    process: ProcessId,
    address: Address,
}

/// Remembers answers, since most return addresses come up again and again.
#[derive(Default)]
pub struct Resolver {
    answers: FxHashMap<Question, Answer<Place>>,
    /// The map's generation when it gave these answers.
    generation: Generation,
}

impl Resolver {
    /// As [`CodeMap::find`].
    pub fn find(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        address: Address,
        time: Time,
    ) -> Answer<Place> {
        if self.generation != map.generation() {
            self.answers.clear();
            self.generation = map.generation();
        }
        let question = Question { process, address };
        if let Some(answer) = self.answers.get(&question)
            && answer.valid.contains(&time)
        {
            return answer.clone();
        }
        let answer = map.find(process, address, time);
        // Stack words that only look like addresses would grow this cache without bound, and they
        // are quick to look up anyway.
        if !matches!(answer.found, Place::Unmapped | Place::UNREAD) {
            self.answers.insert(question, answer.clone());
        }
        answer
    }
}
