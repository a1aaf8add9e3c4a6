//! Finding what holds the sampled objects, in one walk of the heap whose time is bounded.
//!
//! `walk.rs` turns the references that the JVM reports into a small graph, and `graph.rs` finds the best paths in that
//! once the world runs again.

mod classes;
mod graph;
mod paths;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use classes::{ClassId, Classes};
use paths::{Link, PathId, Paths};
use rustc_hash::{FxHashMap, FxHashSet};
use walk::{Failure, Limits, Walk};

use crate::agent::connection::Connection;
use crate::agent::jvmti::{
    DeclaredClass, JClass, JMethodId, Jvmti, JvmtiError, Next, Tag, Tags, WeakObject,
};
use crate::base::text::shortened;
use crate::formats::protocol::sampling::AgentMessage;
use crate::hotspot::names::Style;
use crate::model::{HeldObjects, LONGEST_HOLDER_NAME, ObjectId, UNKNOWN_HOLDER};
use crate::sys::clock;

/// Fields of further classes are gaps. With the other limits, this keeps a vertex within a ticket's bits.
const MOST_CLASSES: usize = 1 << 20;
/// The walk looks at the clock after this many references.
const REFERENCES_PER_LOOK: u32 = 1024;
const IDS_PER_ENTRY: usize = 4096;
/// A message is sent once it has about this many bytes. One more entry then still fits.
const MESSAGE_SIZE: usize = 32 << 10;

/// Before a walk, the JVM allocates the objects that its compiler has optimised away. On a full heap that can
/// throw, or at exit wait for good.
const HEAP_IS_FULL: &str =
    "the heap is too full for a search, so no holder is shown. End the recording sooner";

/// What a walk has found.
#[derive(Default)]
pub struct HeapHolders {
    held: Vec<HeldObjects>,
    /// Why objects that were not found may be in use all the same, with a remedy.
    problem: Option<String>,
}

impl HeapHolders {
    /// Stops the world for at most about `longest_pause`. The JVM must know the thread.
    pub fn find(jvm: Jvmti, objects: &[(ObjectId, &WeakObject)], longest_pause: Duration) -> Self {
        if objects.is_empty() {
            return Self::default();
        }
        if jvm.is_heap_nearly_full() {
            return Self {
                held: Vec::new(),
                problem: Some(HEAP_IS_FULL.to_owned()),
            };
        }
        walk_heap(jvm, objects, longest_pause).unwrap_or_else(|error| Self {
            held: Vec::new(),
            problem: Some(format!("nothing tells what holds the objects: {error}")),
        })
    }

    /// Whether every object that has a holder was found.
    pub fn is_complete(&self) -> bool {
        self.problem.is_none()
    }

    pub fn ids(&self) -> FxHashSet<ObjectId> {
        let ids = self.held.iter().flat_map(|held| &held.ids);
        ids.copied().collect()
    }

    pub fn send(&self, connections: &[Arc<Connection>]) {
        for connection in connections {
            if let Some(problem) = &self.problem {
                connection.send_problem(problem.clone());
            }
            let mut rest = &self.held[..];
            while !rest.is_empty() {
                let mut size = 0;
                let fits = |held: &&HeldObjects| {
                    let has_room = size < MESSAGE_SIZE;
                    size += held.size();
                    has_room
                };
                let part: Vec<_> = rest.iter().take_while(fits).cloned().collect();
                rest = &rest[part.len()..];
                connection.send(&AgentMessage::Held(clock::now(), part));
            }
        }
    }
}

fn walk_heap(
    jvm: Jvmti,
    objects: &[(ObjectId, &WeakObject)],
    longest_pause: Duration,
) -> Result<HeapHolders, JvmtiError> {
    let mut tags = Tags::new(jvm)?;
    let classes = Classes::new(&tag_classes(jvm, &tags)?);
    let mut walk = Walk::new(&classes, Limits::USUAL);
    jvm.for_each_class(|class| {
        if let Some(map) = walk.add_object(|new| tags.keep_class_values(class, new)) {
            let link = match classes.with_tag(tags.tag_class(class, 0).unwrap_or(0)) {
                0 => Link::Gap,
                class => Link::ClassValue(class),
            };
            walk.graph.add_edge(graph::ROOT, link, map);
        }
    })?;
    let (mut ids, mut vertices) = (Vec::new(), Vec::new());
    for &(id, object) in objects {
        if let Some(vertex) = walk.add_object(|new| tags.tag_object(object, new)) {
            walk.mark_sampled(vertex);
            ids.push(id);
            vertices.push(vertex);
        }
    }

    let is_in_time = walk_within(&tags, &mut walk, longest_pause)?;
    drop(tags);
    let problem = match walk.failure {
        Some(Failure::UnknownOrder) => {
            vertices.clear();
            Some("the JVM walks its heap in an unknown order, so no holder is shown. Please report this")
        }
        Some(Failure::TooManyRoots) => Some(
            "the threads' stacks hold too many objects, so not all holders were found. Record when fewer threads run",
        ),
        None if walk.has_skipped_elements => Some(
            "an array is too long to be searched whole, so some objects are [not reached]. End the recording sooner",
        ),
        None => (!is_in_time).then_some(
            "the search for holders has used up its pause, so some objects are [not reached]. Raise --holders-pause",
        ),
    };

    let (paths, of_objects) = walk.graph.best_paths(&vertices);
    let mut by_path = FxHashMap::<PathId, Vec<ObjectId>>::default();
    for (id, path) in ids.into_iter().zip(of_objects) {
        if let Some(path) = path {
            by_path.entry(path).or_default().push(id);
        }
    }
    Ok(HeapHolders {
        held: name_paths(jvm, &classes, &walk.methods, &paths, &by_path)?,
        problem: problem.map(str::to_owned),
    })
}

/// Gives each loaded class its position in the result as its tag.
fn tag_classes(jvm: Jvmti, tags: &Tags) -> Result<Vec<Option<DeclaredClass<ClassId>>>, JvmtiError> {
    let mut declared = vec![None];
    let mut count = 1;
    jvm.for_each_class(|class| {
        let mut id_of = |class: JClass| {
            let new = if count < MOST_CLASSES { count } else { 0 };
            let id = tags.tag_class(class, new as Tag).filter(|&id| id != 0)?;
            count += usize::from(id == count as Tag);
            Some(id as ClassId)
        };
        if let Some(id) = id_of(class) {
            let declaration = jvm.declaration_of(class, id_of);
            declared.resize_with(count, || None);
            declared[id as usize] = declaration;
        }
    })?;
    Ok(declared)
}

/// Says whether the walk has ended before its time was up.
fn walk_within(tags: &Tags, walk: &mut Walk, longest_pause: Duration) -> Result<bool, JvmtiError> {
    let deadline = clock::now() + longest_pause;
    let (mut references, mut is_in_time) = (0_u32, true);
    tags.follow_references(|reference| {
        references = references.wrapping_add(1);
        if references.is_multiple_of(REFERENCES_PER_LOOK) && clock::now() >= deadline {
            is_in_time = false;
        }
        if is_in_time && walk.failure.is_none() {
            walk.on_reference(reference)
        } else {
            Next::Stop
        }
    })?;
    Ok(is_in_time)
}

fn name_paths(
    jvm: Jvmti,
    classes: &Classes,
    methods: &FxHashMap<JMethodId, u32>,
    paths: &Paths,
    by_path: &FxHashMap<PathId, Vec<ObjectId>>,
) -> Result<Vec<HeldObjects>, JvmtiError> {
    let root_of = |&path: &PathId| Some(paths.backwards(path).last()?.1);
    let roots: FxHashSet<_> = by_path.keys().filter_map(root_of).collect();
    let mut wanted = methods.clone();
    wanted.retain(|_, number| roots.contains(&Link::Local(*number)));
    let method_names = name_methods(jvm, wanted)?;
    let name_of = |(_, link)| {
        let name = match link {
            Link::Inner | Link::Gap => UNKNOWN_HOLDER.to_owned(),
            Link::Field(field) => classes.name_of_field(field),
            Link::Static(field) => format!("static {}", classes.name_of_field(field)),
            Link::ClassValue(class) => format!("ClassValue of {}", classes.name(class)),
            Link::Thread => "thread".to_owned(),
            Link::JniGlobal => "JNI global".to_owned(),
            Link::Local(method) => match method_names.get(&method) {
                Some(name) => format!("local in {name}"),
                None => "local".to_owned(),
            },
            Link::OfClass(class) => format!("class {}", classes.name(class)),
            Link::Jvm => "JVM".to_owned(),
        };
        shortened(&name, LONGEST_HOLDER_NAME).into_owned()
    };
    let mut held = Vec::new();
    for (&path, ids) in by_path {
        let mut path: Vec<_> = paths.backwards(path).map(name_of).collect();
        path.reverse();
        held.extend(ids.chunks(IDS_PER_ENTRY).map(|ids| HeldObjects {
            path: path.clone(),
            ids: ids.to_vec(),
        }));
    }
    Ok(held)
}

/// A method's class may have been unloaded since the walk, so its id is looked for among the classes that are alive.
fn name_methods(
    jvm: Jvmti,
    mut wanted: FxHashMap<JMethodId, u32>,
) -> Result<FxHashMap<u32, String>, JvmtiError> {
    let mut names = FxHashMap::default();
    // A JNI local outside any method has a null id.
    wanted.remove(&JMethodId::default());
    jvm.for_each_class(|class| {
        if wanted.is_empty() {
            return;
        }
        for method in jvm.methods_of(class) {
            if let Some(number) = wanted.remove(&method)
                && let Ok(info) = jvm.describe_method(method)
            {
                names.insert(number, info.display_name(Style::Java));
            }
        }
    })?;
    Ok(names)
}
