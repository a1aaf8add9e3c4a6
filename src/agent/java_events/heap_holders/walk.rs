//! Building the graph from the references that the JVM reports, with few tags.
//!
//! The JVM tells nothing of an object but its class and its tag, and a tag takes time and native memory. So an object
//! that waits for its visit is known in one of three ways:
//!
//! - The first few of each class, and the sampled ones, are *single*. They keep a tag, which is their vertex.
//! - A large group *claims* a class: every waiting object of that class without a tag is then its member.
//! - Any other has a *ticket*, a tag that names its group and is removed at its visit.
//!
//! The JVM visits the object that it was last told to follow. So once it visits one, none that was followed later still
//! waits, and the claims that were made later have ended.

use rustc_hash::FxHashMap;

use super::classes::{ClassId, Classes};
use super::graph::{Graph, ROOT, Vertex};
use super::paths::Link;
use crate::agent::jvmti::{HeapReference, JMethodId, Next, ReferenceKind, Tag};

/// A ticket has this bit, then its turn, and then its group.
const TICKET: Tag = 1 << 62;
const VERTEX_BITS: u32 = 23;
/// A class may have this share of the single objects that are left, so that rare classes always get some.
const SHARE_OF_CLASS: usize = 64;
/// The JVM keeps each element that waits for its visit in native memory. This many take 128 MB.
const MOST_ELEMENTS: Turn = 1 << 24;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Sampled objects and classes do not count.
    pub singles: usize,
    /// Past this many, groups that want the same class are merged. Roots may have as many again.
    pub tickets: usize,
    /// A smaller group claims no class, which a large one below it may need.
    pub large_group: u32,
}

impl Limits {
    pub const USUAL: Self = Self {
        singles: 1 << 17,
        tickets: 1 << 20,
        large_group: 1 << 15,
    };
}

/// Counts the objects that the JVM was told to follow, from 1.
type Turn = u64;

#[derive(Clone, Copy)]
struct Claim {
    group: Vertex,
    first: Turn,
    last: Turn,
}

#[derive(Clone, Copy, Default)]
struct ClassState {
    singles: usize,
    claim: Option<Claim>,
}

#[derive(Clone, Copy, Default)]
struct VertexState {
    is_sampled: bool,
    /// 0 until a single object is followed.
    turn: Turn,
    /// The vertex from which a single object's references lead.
    source: Vertex,
    members: u32,
}

/// Why a walk has not seen all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    TooManyRoots,
    /// The JVM does not walk as we rely on, so no path can be trusted.
    UnknownOrder,
}

pub struct Walk<'a> {
    classes: &'a Classes,
    limits: Limits,
    pub graph: Graph,
    /// The numbers in [`Link::Local`].
    pub methods: FxHashMap<JMethodId, u32>,
    pub failure: Option<Failure>,
    pub has_skipped_elements: bool,
    of_classes: Vec<ClassState>,
    of_vertices: Vec<VertexState>,
    /// The classes that are claimed, the latest last.
    claimed: Vec<ClassId>,
    /// The class and the vertex of the object that is being visited.
    visited: (ClassId, Vertex),
    /// The turn at which that visit began.
    visited_at: Turn,
    turn: Turn,
    singles: usize,
    tickets: usize,
}

impl<'a> Walk<'a> {
    /// The vertex of each class is its id.
    pub fn new(classes: &'a Classes, limits: Limits) -> Self {
        let mut graph = Graph::new();
        for _ in 1..classes.count() {
            graph.add_object();
        }
        Self {
            classes,
            limits,
            graph,
            methods: FxHashMap::default(),
            failure: None,
            has_skipped_elements: false,
            of_classes: vec![ClassState::default(); classes.count()],
            of_vertices: Vec::new(),
            claimed: Vec::new(),
            visited: (0, ROOT),
            visited_at: 0,
            turn: 0,
            singles: 0,
            tickets: 0,
        }
    }

    /// Makes an object single before the walk. `tag` gives it the tag that it is passed, or returns the one that it has.
    pub fn add_object(&mut self, tag: impl FnOnce(Tag) -> Option<Tag>) -> Option<Vertex> {
        let next = Tag::from(self.graph.next_vertex());
        let tag = tag(next).filter(|&tag| tag <= next)?;
        if tag == next {
            self.graph.add_object();
        }
        Some(tag as Vertex)
    }

    pub fn mark_sampled(&mut self, object: Vertex) {
        self.state(object).is_sampled = true;
    }

    fn state(&mut self, vertex: Vertex) -> &mut VertexState {
        if self.of_vertices.len() <= vertex as usize {
            let count = self.graph.next_vertex() as usize;
            self.of_vertices.resize(count, VertexState::default());
        }
        &mut self.of_vertices[vertex as usize]
    }

    pub fn on_reference(&mut self, reference: &mut HeapReference) -> Next {
        let next = match self.edge_of(reference) {
            Ok(Some((from, link))) => self.follow(from, link, reference),
            Ok(None) => Ok(Next::Skip),
            Err(failure) => Err(failure),
        };
        next.unwrap_or_else(|failure| {
            self.failure = Some(failure);
            Next::Stop
        })
    }

    /// `None` for a reference that holds nothing.
    fn edge_of(
        &mut self,
        reference: &mut HeapReference,
    ) -> Result<Option<(Vertex, Link)>, Failure> {
        let classes = self.classes;
        let class = classes.with_tag(reference.referrer_class);
        let as_class = classes.with_tag(reference.referrer_tag);
        let root = match reference.kind {
            // The classes of primitives are visited as objects.
            ReferenceKind::Class | ReferenceKind::Field(_) if Some(class) == classes.of_classes => {
                Link::Jvm
            }
            // This is the first reference of each object.
            ReferenceKind::Class => {
                self.visited = (class, self.begin_visit(class, reference)?);
                self.visited_at = self.turn;
                return Ok(Some((self.visited.1, Link::Inner)));
            }
            ReferenceKind::Field(_) | ReferenceKind::ArrayElement if class != self.visited.0 => {
                return Err(Failure::UnknownOrder);
            }
            ReferenceKind::Field(index) => {
                let link = classes.link_of_field(class, index);
                return Ok(link.map(|link| (self.visited.1, link)));
            }
            ReferenceKind::ArrayElement
                if reference.tag == 0 && self.turn - self.visited_at >= MOST_ELEMENTS =>
            {
                self.has_skipped_elements = true;
                return Ok(None);
            }
            ReferenceKind::ArrayElement => return Ok(Some((self.visited.1, Link::Inner))),
            ReferenceKind::StaticField(index) => classes.link_of_static(as_class, index),
            ReferenceKind::OfClass if as_class == 0 => Link::Gap,
            ReferenceKind::OfClass => Link::OfClass(as_class),
            ReferenceKind::Local(method) => {
                let next = self.methods.len() as u32;
                Link::Local(*self.methods.entry(method).or_insert(next))
            }
            ReferenceKind::Thread => Link::Thread,
            ReferenceKind::JniGlobal => Link::JniGlobal,
            ReferenceKind::OtherRoot => Link::Jvm,
        };
        Ok(Some((ROOT, root)))
    }

    /// Returns the vertex from which the referrer's references lead.
    fn begin_visit(
        &mut self,
        class: ClassId,
        reference: &mut HeapReference,
    ) -> Result<Vertex, Failure> {
        let tag = reference.referrer_tag;
        let (vertex, turn) = if tag == 0 {
            let claim = self.of_classes[class as usize].claim;
            let claim = claim.ok_or(Failure::UnknownOrder)?;
            (claim.group, claim.last)
        } else if tag & TICKET != 0 {
            reference.referrer_tag = 0;
            self.tickets -= 1;
            let group = tag & ((1 << VERTEX_BITS) - 1);
            (group as Vertex, (tag ^ TICKET) >> VERTEX_BITS)
        } else {
            let single = self.state(tag as Vertex);
            (single.source, single.turn)
        };
        while let Some(&class) = self.claimed.last() {
            let claim = &mut self.of_classes[class as usize].claim;
            if claim.take_if(|claim| claim.first > turn).is_none() {
                break;
            }
            self.claimed.pop();
        }
        Ok(vertex)
    }

    fn follow(
        &mut self,
        from: Vertex,
        link: Link,
        reference: &mut HeapReference,
    ) -> Result<Next, Failure> {
        let (class, tag) = (self.classes.with_tag(reference.class), reference.tag);
        if tag != 0 && tag & TICKET == 0 {
            return Ok(self.follow_single(from, link, tag as Vertex, class));
        }
        // The references of a class are roots, so it needs no vertex.
        if Some(class) == self.classes.of_classes {
            return Ok(Next::Follow);
        }
        let is_first = self.of_classes[class as usize].singles == 0;
        let is_static = matches!(link, Link::Static(_)) && self.singles < self.limits.singles;
        // One object of each class is followed, since nothing else may hold the class.
        if (self.classes.is_leaf(class) && !is_first) || (tag != 0 && !is_static) {
            return Ok(Next::Skip);
        }
        if is_first || is_static || self.has_room_for_single(class) {
            self.tickets -= usize::from(tag != 0);
            let object = self.graph.add_object();
            reference.tag = object.into();
            return Ok(self.follow_single(from, link, object, class));
        }
        let group = self.graph.group(from, link);
        self.turn += 1;
        // A virtual thread's locals come before the reference that ends claims, so roots make none.
        if from == ROOT || !self.claim(class, group) {
            if self.tickets >= 2 * self.limits.tickets {
                return Err(Failure::TooManyRoots);
            }
            self.tickets += 1;
            reference.tag = TICKET | self.turn << VERTEX_BITS | Tag::from(group);
        }
        Ok(Next::Follow)
    }

    fn has_room_for_single(&self, class: ClassId) -> bool {
        let left = self.limits.singles.saturating_sub(self.singles);
        self.of_classes[class as usize].singles < left / SHARE_OF_CLASS
    }

    fn follow_single(&mut self, from: Vertex, link: Link, object: Vertex, class: ClassId) -> Next {
        let state = *self.state(object);
        if state.is_sampled || object as usize >= self.classes.count() {
            self.graph.add_edge(from, link, object);
        }
        if state.turn != 0 {
            return Next::Skip;
        }
        // The sampled nodes of a long list would otherwise cut it into groups that are too small to claim.
        let source = if state.is_sampled && from != ROOT && !self.has_room_for_single(class) {
            self.graph.group(from, link)
        } else {
            self.singles += usize::from(object as usize >= self.classes.count());
            self.of_classes[class as usize].singles += 1;
            object
        };
        self.turn += 1;
        *self.state(object) = VertexState {
            turn: self.turn,
            source,
            ..state
        };
        Next::Follow
    }

    /// Says whether a claim now covers the object of this turn.
    fn claim(&mut self, class: ClassId, group: Vertex) -> bool {
        let members = &mut self.state(group).members;
        *members = members.saturating_add(1);
        let is_large = *members >= self.limits.large_group;
        let (lacks_tickets, turn) = (self.tickets >= self.limits.tickets, self.turn);
        match &mut self.of_classes[class as usize].claim {
            Some(claim) if claim.group == group => claim.last = turn,
            Some(claim) if lacks_tickets => {
                claim.group = self.graph.merge(claim.group, group);
                claim.last = turn;
            }
            free @ None if is_large || lacks_tickets => {
                *free = Some(Claim {
                    group,
                    first: turn,
                    last: turn,
                });
                self.claimed.push(class);
            }
            _ => return false,
        }
        true
    }
}
