//! Following sampled objects, to tell which of them are still in use at the end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use super::heap_holders::HeapHolders;
use crate::agent::connection::Connection;
use crate::agent::jvmti::{Capability, JObject, Jvmti, JvmtiError, WeakObject};
use crate::base::Time;
use crate::formats::protocol::sampling::{AgentMessage, ObjectList};
use crate::model::ObjectId;
use crate::sys::clock;

/// At the usual interval, this many samples stand for 128 GB.
const MOST_OBJECTS: usize = 1 << 18;
/// We search for collected objects whenever the list has grown by half, or by this many.
const SMALLEST_GROWTH: usize = 4096;
/// A full list cannot grow, so then we search this often.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(500);

const SURVIVORS_TIMEOUT: Duration = Duration::from_secs(2);
const IDS_PER_MESSAGE: usize = 8192;

pub struct FollowedObject {
    pub id: ObjectId,
    weak: WeakObject,
}

/// Numbers and counts the objects that we follow, on any thread.
#[derive(Default)]
pub struct FollowedObjects {
    count: AtomicUsize,
    next_id: AtomicU64,
}

impl FollowedObjects {
    /// `None` if we follow as many as we may.
    pub fn follow(&self, jvm: Jvmti, object: JObject) -> Option<FollowedObject> {
        if self.count.load(Ordering::Relaxed) >= MOST_OBJECTS {
            return None;
        }
        let weak = jvm.new_weak(object)?;
        self.count.fetch_add(1, Ordering::Relaxed);
        let id = ObjectId(self.next_id.fetch_add(1, Ordering::Relaxed));
        Some(FollowedObject { id, weak })
    }

    fn forget(&self, jvm: Jvmti, object: FollowedObject) -> ObjectId {
        jvm.delete_weak(object.weak);
        self.count.fetch_sub(1, Ordering::Relaxed);
        object.id
    }

    /// Has the JVM collect its heap, after which only the objects in use are left.
    pub fn prove_by_collection(&self, jvm: Jvmti) -> Proof {
        let first_new = ObjectId(self.next_id.load(Ordering::Relaxed));
        match jvm.collect_garbage() {
            Ok(()) => Proof::Collection { first_new },
            Err(error) => Proof::Failed(error),
        }
    }
}

/// How we learn that an object is still in use.
#[derive(Clone, Copy)]
pub enum Proof {
    /// The object has survived a full collection. Objects from `first_new` on have come after the
    /// collection began.
    Collection { first_new: ObjectId },
    /// The JVM has refused to collect.
    Failed(JvmtiError),
    /// A walk of the Java heap reaches the object. A heap walk is slower, but the JVM stops a
    /// concurrent collector before it tells of its exit, and a collection would then never end.
    HeapWalk,
    /// The search for holders has gone over the whole heap of a JVM that is exiting.
    Holders,
}

/// All methods that take the JVM must run on a thread of the JVM's.
pub struct Survivors {
    followed: &'static FollowedObjects,
    objects: Vec<FollowedObject>,
    next_purge_at: usize,
    purged_at: Time,
}

impl Survivors {
    pub fn new(followed: &'static FollowedObjects) -> Self {
        Self {
            followed,
            objects: Vec::new(),
            next_purge_at: SMALLEST_GROWTH,
            purged_at: Time::ORIGIN,
        }
    }

    pub fn add(&mut self, object: FollowedObject) {
        self.objects.push(object);
    }

    pub fn is_purge_due(&self) -> bool {
        let is_full = self.objects.len() >= MOST_OBJECTS;
        self.objects.len() >= self.next_purge_at
            || (is_full && clock::now().since(self.purged_at) >= PAUSE_WHEN_FULL)
    }

    /// Forgets the objects that have been collected, and lets the recordings forget them too.
    pub fn purge(&mut self, jvm: Jvmti, connections: &[Arc<Connection>]) {
        let collected = self
            .objects
            .extract_if(.., |object| jvm.is_collected(&object.weak));
        let ids: Vec<_> = collected
            .map(|object| self.followed.forget(jvm, object))
            .collect();
        let count = self.objects.len();
        self.next_purge_at = count + SMALLEST_GROWTH.max(count / 2);
        self.purged_at = clock::now();
        send_ids(&ids, AgentMessage::Freed, connections);
    }

    pub fn find_holders(&self, jvm: Jvmti, longest_pause: Duration) -> HeapHolders {
        let objects = self.objects.iter().map(|object| (object.id, &object.weak));
        HeapHolders::find(jvm, &Vec::from_iter(objects), longest_pause)
    }

    /// `proof` decides on the objects that `holders` lacks.
    pub fn send(
        &self,
        jvm: Jvmti,
        proof: Proof,
        holders: &HeapHolders,
        connections: &[Arc<Connection>],
    ) {
        let survivors = self.survivors(jvm, proof);
        // The proof may have taken longer than any earlier deadline allowed.
        for connection in connections {
            connection.set_deadline(SURVIVORS_TIMEOUT);
        }
        holders.send(connections);
        match survivors {
            Ok(mut ids) => {
                let held = holders.ids();
                ids.retain(|id| !held.contains(id));
                send_ids(&ids, AgentMessage::Survivors, connections);
            }
            Err(error) => {
                for connection in connections {
                    connection.send_problem(format!(
                        "nothing tells which objects are still in use: {error}"
                    ));
                }
            }
        }
    }

    fn survivors(&self, jvm: Jvmti, proof: Proof) -> Result<Vec<ObjectId>, JvmtiError> {
        let is_in_use = match proof {
            Proof::Failed(error) => return Err(error),
            Proof::Holders => Vec::new(),
            Proof::Collection { first_new } => {
                let has_survived = |object: &FollowedObject| {
                    object.id.0 < first_new.0 && !jvm.is_collected(&object.weak)
                };
                self.objects.iter().map(has_survived).collect()
            }
            Proof::HeapWalk => {
                jvm.add_capabilities(&[Capability::TagObjects])?;
                jvm.find_reachable(self.objects.iter().map(|object| &object.weak))?
            }
        };
        let in_use = self
            .objects
            .iter()
            .zip(is_in_use)
            .filter(|&(_, is_in_use)| is_in_use);
        Ok(in_use.map(|(object, _)| object.id).collect())
    }

    pub fn forget_all(&mut self, jvm: Jvmti) {
        for object in std::mem::replace(self, Self::new(self.followed)).objects {
            self.followed.forget(jvm, object);
        }
    }
}

/// Sends at least one message, since an empty list is an answer too.
fn send_ids(
    ids: &[ObjectId],
    message_for: fn(ObjectList) -> AgentMessage,
    connections: &[Arc<Connection>],
) {
    for part in ids.chunks(IDS_PER_MESSAGE).chain([&[][..]]) {
        let message = message_for(ObjectList {
            time: clock::now(),
            ids: part.to_vec(),
        });
        for connection in connections {
            connection.send(&message);
        }
    }
}
