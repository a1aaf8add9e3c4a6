//! Choosing some of the JVM's virtual threads by chance, at a cost that does not grow with their number.
//!
//! JVMTI cannot list them. The JDK keeps each in the hash set of its *container*: an executor, a structured scope, or the root.
//! We look into some of each set's bins. A thread that is found with a chance of one in n weighs n.

use super::draw_fraction;
use crate::agent::jvmti::{BootClass, Field, HASH_MAP, JObject, JThread, LocalFrame, THREAD};

/// We look into at most this many containers of one kind, each of which then weighs more.
const MOST_CONTAINERS: f64 = 128.0;
/// A set keeps its bins when it shrinks. We look into at most this many for each thread that is wanted of all sets.
const BINS_PER_THREAD: f64 = 64.0;
/// Of the scopes that one chosen thread has opened, we take about this many threads each.
const THREADS_PER_INNER_SCOPE: f64 = 2.0;
/// No chain of nodes or scopes is followed further.
const LONGEST_CHAIN: usize = 64;

static CONTAINERS: BootClass = BootClass::new(c"jdk.internal.vm.ThreadContainers");
static ROOT: BootClass =
    BootClass::new(c"jdk.internal.vm.ThreadContainers$RootContainer$TrackingRootContainer");
static EXECUTOR: BootClass = BootClass::new(c"java.util.concurrent.ThreadPerTaskExecutor");
static SHARED: BootClass = BootClass::new(c"jdk.internal.vm.SharedThreadContainer");
static SCOPE: BootClass = BootClass::new(c"jdk.internal.vm.StackableScope");
static FLOCK: BootClass = BootClass::new(c"jdk.internal.misc.ThreadFlock");
static FLOCK_CONTAINER: BootClass =
    BootClass::new(c"jdk.internal.misc.ThreadFlock$ThreadContainerImpl");
static REFERENCE: BootClass = BootClass::new(c"java.lang.ref.Reference");
static SET: BootClass = BootClass::new(c"java.util.concurrent.ConcurrentHashMap$CollectionView");
static NODE: BootClass = BootClass::new(c"java.util.concurrent.ConcurrentHashMap$Node");
static TREE: BootClass = BootClass::new(c"java.util.concurrent.ConcurrentHashMap$TreeBin");

static OF_EXECUTOR: Field = EXECUTOR.field(c"threads", c"Ljava/util/Set;");
static OF_SHARED: Field = SHARED.field(c"virtualThreads", c"Ljava/util/Set;");
static OF_FLOCK: Field = FLOCK.field(c"threads", c"Ljava/util/Set;");
static OWN_FLOCK: Field = FLOCK_CONTAINER.field(c"flock", c"Ljdk/internal/misc/ThreadFlock;");
static INNERMOST_SCOPE: Field =
    THREAD.field(c"headStackableScopes", c"Ljdk/internal/vm/StackableScope;");
static OUTER_SCOPE: Field = SCOPE.field(c"previous", c"Ljdk/internal/vm/StackableScope;");
static REFERENT: Field = REFERENCE.field(c"referent", c"Ljava/lang/Object;");
static MAP: Field = SET.field(c"map", c"Ljava/util/concurrent/ConcurrentHashMap;");
static BINS: Field = HASH_MAP.field(c"table", c"[Ljava/util/concurrent/ConcurrentHashMap$Node;");
static KEY: Field = NODE.field(c"key", c"Ljava/lang/Object;");
static NEXT: Field = NODE.field(c"next", c"Ljava/util/concurrent/ConcurrentHashMap$Node;");
static FIRST_IN_TREE: Field = TREE.field(
    c"first",
    c"Ljava/util/concurrent/ConcurrentHashMap$TreeNode;",
);

/// A set that is not empty, and that stands for `weight` such sets.
struct ChosenSet<'frame> {
    map: JObject<'frame>,
    size: f64,
    weight: f64,
}

/// Whether the JDK keeps the threads that are in no executor, which `-Djdk.trackAllThreads=false` turns off.
pub fn are_all_tracked(frame: LocalFrame) -> bool {
    !frame.is_initialized(&CONTAINERS) || frame.is_initialized(&ROOT)
}

/// About `wanted` virtual threads, each with its weight. If there are no more than that, they are all there.
pub fn choose_virtual_threads<'frame>(
    frame: LocalFrame<'frame>,
    wanted: usize,
) -> Vec<(JThread<'frame>, f64)> {
    let has_scopes = frame.is_initialized(&FLOCK);
    let sets = outermost_sets(frame, has_scopes);
    let total: f64 = sets.iter().map(|set| set.weight * set.size).sum();
    let mut chosen = Vec::new();
    let take = |set: &ChosenSet<'frame>, wanted: f64, most_bins: f64, chosen: &mut Vec<_>| {
        set.visit_some(frame, wanted, most_bins, |member, weight| {
            // A scope's platform threads have their own turn.
            chosen.extend(
                frame
                    .as_thread(member)
                    .filter(|&thread| frame.jvm.is_virtual(thread))
                    .map(|thread| (thread, weight)),
            );
        });
    };
    for set in &sets {
        let share = wanted as f64 * set.weight * set.size / total;
        take(set, share, BINS_PER_THREAD * share, &mut chosen);
    }
    // Scopes are known only to the threads that have opened them.
    let is_complete = total <= wanted as f64;
    let mut next = 0;
    while has_scopes && next < chosen.len() && chosen.len() < LONGEST_CHAIN * wanted {
        let (owner, weight) = chosen[next];
        next += 1;
        let room = if is_complete {
            wanted.saturating_sub(chosen.len())
        } else {
            0
        };
        let share = THREADS_PER_INNER_SCOPE.max(room as f64 / (chosen.len() + 1 - next) as f64);
        for set in scopes_of(frame, owner, weight) {
            take(&set, share, BINS_PER_THREAD * share, &mut chosen);
        }
    }
    chosen
}

fn outermost_sets(frame: LocalFrame<'_>, has_scopes: bool) -> Vec<ChosenSet<'_>> {
    let static_set = |class, name| {
        ChosenSet::of(
            frame,
            frame.static_object(class, name, c"Ljava/util/Set;")?,
            1.0,
        )
    };
    let mut sets = Vec::from_iter(static_set(&ROOT, c"VTHREADS"));
    if let Some(registry) = static_set(&CONTAINERS, c"CONTAINER_REGISTRY") {
        registry.visit_some(
            frame,
            MOST_CONTAINERS,
            16.0 * MOST_CONTAINERS,
            |reference, weight| {
                let container = frame.object_in(reference, &REFERENT);
                let set = container.and_then(|container| {
                    frame
                        .object_in(container, &OF_EXECUTOR)
                        .or_else(|| frame.object_in(container, &OF_SHARED))
                });
                sets.extend(set.and_then(|set| ChosenSet::of(frame, set, weight)));
            },
        );
    }
    if has_scopes {
        let owners = frame.platform_threads();
        let step = (owners.len() as f64 / MOST_CONTAINERS).ceil().max(1.0);
        for &owner in owners
            .iter()
            .skip((step * draw_fraction()) as usize)
            .step_by(step as usize)
        {
            sets.extend(scopes_of(frame, owner, step));
        }
    }
    sets
}

fn scopes_of<'frame>(
    frame: LocalFrame<'frame>,
    owner: JThread<'frame>,
    weight: f64,
) -> impl Iterator<Item = ChosenSet<'frame>> {
    let innermost = frame.object_in(owner.as_object(), &INNERMOST_SCOPE);
    let scopes = std::iter::successors(innermost, move |&scope| {
        frame.object_in(scope, &OUTER_SCOPE)
    });
    scopes.take(LONGEST_CHAIN).filter_map(move |scope| {
        ChosenSet::of(
            frame,
            frame.object_in(frame.object_in(scope, &OWN_FLOCK)?, &OF_FLOCK)?,
            weight,
        )
    })
}

impl<'frame> ChosenSet<'frame> {
    fn of(frame: LocalFrame<'frame>, set: JObject, weight: f64) -> Option<Self> {
        let map = frame.object_in(set, &MAP)?;
        let size = frame.size_of_map(map).filter(|&size| size > 0)? as f64;
        Some(Self { map, size, weight })
    }

    /// Visits about `wanted` members. Their hashes are as good as random, so a run of bins is as good as any others.
    fn visit_some(
        &self,
        frame: LocalFrame<'frame>,
        wanted: f64,
        most_bins: f64,
        mut visit: impl FnMut(JObject<'frame>, f64),
    ) {
        let Some((length, bin_at)) = frame
            .object_in(self.map, &BINS)
            .and_then(|bins| frame.elements_of(bins))
        else {
            return;
        };
        let chance = (wanted / self.size).min(most_bins / length as f64).min(1.0);
        let count = (chance * length as f64 + draw_fraction()) as usize;
        let first = (draw_fraction() * length as f64) as usize;
        for bin in (first..first + count).filter_map(|index| bin_at(index % length)) {
            let head = frame.object_in(bin, &FIRST_IN_TREE).unwrap_or(bin);
            let nodes = std::iter::successors(Some(head), |&node| frame.object_in(node, &NEXT));
            for member in nodes
                .take(LONGEST_CHAIN)
                .filter_map(|node| frame.object_in(node, &KEY))
            {
                visit(member, self.weight / chance);
            }
        }
    }
}
