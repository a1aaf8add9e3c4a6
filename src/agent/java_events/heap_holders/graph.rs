//! A small graph that stands for the heap, and the best paths in it.
//!
//! A *vertex* is one object, or a *group*: objects that are all reached from one such object by the same folded path.
//! Only single objects have edges beside their first, so each path in the graph is a path in the heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{Link, PathId, Paths};

const MOST_GROUPS: usize = 1 << 18;
/// Further edges could only have made paths shorter.
const MOST_EDGES: usize = 1 << 19;
const MOST_RESULTS: usize = 1 << 16;
/// We go back this many edges for a vertex from which two others are reached.
const FARTHEST_ANCESTOR: usize = 64;

pub type Vertex = PathId;
/// The roots are the edges from this vertex.
pub const ROOT: Vertex = 0;

pub struct Graph {
    /// A single object is the start of a tree, and its groups are the paths in that tree.
    vertices: Paths,
    /// The edge by which each single object was first reached.
    first_edges: FxHashMap<Vertex, (Vertex, Link)>,
    other_edges: FxHashSet<(Vertex, Vertex, Link)>,
    ancestors: FxHashMap<(Vertex, Vertex), Vertex>,
}

impl Graph {
    pub fn new() -> Self {
        let mut vertices = Paths::new(MOST_GROUPS);
        vertices.add_start();
        Self {
            vertices,
            first_edges: FxHashMap::default(),
            other_edges: FxHashSet::default(),
            ancestors: FxHashMap::default(),
        }
    }

    /// The vertex that the next single object gets.
    pub fn next_vertex(&self) -> Vertex {
        self.vertices.count() as Vertex
    }

    pub fn add_object(&mut self) -> Vertex {
        self.vertices.add_start()
    }

    /// The group of the objects that `link` leads to.
    pub fn group(&mut self, from: Vertex, link: Link) -> Vertex {
        self.vertices.extend(from, link)
    }

    pub fn add_edge(&mut self, from: Vertex, link: Link, object: Vertex) {
        let first = *self.first_edges.entry(object).or_insert((from, link));
        let has_room = self.other_edges.len() < MOST_EDGES || matches!(link, Link::Static(_));
        if has_room && first != (from, link) {
            self.other_edges.insert((from, object, link));
        }
    }

    fn first_edge(&self, vertex: Vertex) -> Option<(Vertex, Link)> {
        let of_group = self.vertices.split_last(vertex);
        of_group.or_else(|| self.first_edges.get(&vertex).copied())
    }

    /// A group whose path is true of the members of both: as much as theirs have in common, and then a gap.
    pub fn merge(&mut self, first: Vertex, second: Vertex) -> Vertex {
        if let Some(&known) = self.ancestors.get(&(first, second)) {
            return self.group(known, Link::Gap);
        }
        let ancestors = |vertex| {
            let before = |&vertex: &Vertex| Some(self.first_edge(vertex)?.0);
            std::iter::successors(Some(vertex), before).take(FARTHEST_ANCESTOR)
        };
        let of_first: Vec<_> = ancestors(first).collect();
        let common = ancestors(second).find(|vertex| of_first.contains(vertex));
        let common = common.unwrap_or(ROOT);
        if self.ancestors.len() < MOST_GROUPS {
            self.ancestors.insert((first, second), common);
        }
        self.group(common, Link::Gap)
    }

    /// For each of the single `objects` that has been reached, its best path.
    pub fn best_paths(&self, objects: &[Vertex]) -> (Paths, Vec<Option<PathId>>) {
        let last_edges = self.last_edges_of_best_paths();
        let mut paths = Paths::new(MOST_RESULTS);
        let mut known = vec![None; last_edges.len()];
        known[ROOT as usize] = Some(paths.add_start());
        let path_of = |&object: &Vertex| {
            let (mut vertex, mut unknown) = (object, Vec::new());
            while known[vertex as usize].is_none() {
                let (from, link) = last_edges[vertex as usize]?;
                unknown.push((vertex, link));
                vertex = from;
            }
            let mut path = known[vertex as usize]?;
            for (vertex, link) in unknown.into_iter().rev() {
                path = paths.extend(path, link);
                known[vertex as usize] = Some(path);
            }
            Some(path)
        };
        let of_objects = objects.iter().map(path_of).collect();
        (paths, of_objects)
    }

    /// This is Dijkstra's algorithm.
    fn last_edges_of_best_paths(&self) -> Vec<Option<(Vertex, Link)>> {
        let first_edges = (0..self.next_vertex())
            .filter_map(|to| self.first_edge(to).map(|(from, link)| (from, to, link)));
        let mut edges: Vec<_> = first_edges.collect();
        edges.extend(&self.other_edges);
        edges.sort_unstable();

        let mut last_edges = vec![None; self.vertices.count()];
        let mut costs = vec![u64::MAX; self.vertices.count()];
        costs[ROOT as usize] = 0;
        let mut queue = BinaryHeap::from([Reverse((0, ROOT))]);
        while let Some(Reverse((cost, vertex))) = queue.pop() {
            if cost > costs[vertex as usize] {
                continue;
            }
            let own = &edges[edges.partition_point(|&(from, ..)| from < vertex)..];
            for &(from, to, link) in own.iter().take_while(|&&(from, ..)| from == vertex) {
                let cost = cost + cost_of(from, link);
                if cost < costs[to as usize] {
                    costs[to as usize] = cost;
                    last_edges[to as usize] = Some((from, link));
                    queue.push(Reverse((cost, to)));
                }
            }
        }
        last_edges
    }
}

/// The root counts most, since one that lasts explains a leak better. Then come gaps, and then the number of fields.
fn cost_of(from: Vertex, link: Link) -> u64 {
    const GAP: u64 = 1 << 20;
    const RANK: u64 = 1 << 40;
    match link {
        Link::Inner | Link::Static(_) | Link::ClassValue(_) => 0,
        Link::Field(_) => 1,
        Link::Gap if from != ROOT => GAP,
        Link::Thread | Link::JniGlobal => RANK,
        Link::Local(_) => 2 * RANK,
        Link::OfClass(_) | Link::Jvm => 3 * RANK,
        Link::Gap => 4 * RANK,
    }
}
