//! Paths of references, folded and held as a prefix tree.

use rustc_hash::FxHashMap;

use super::classes::ClassId;
use crate::model::LONGEST_HOLDER_PATH;

/// One step of a path. Fields are numbered by `Classes`, and methods by the walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Link {
    /// An array's element or a collection's own field, which no path shows.
    Inner,
    Field(u32),
    /// Any number of references that we cannot name.
    Gap,
    // The others are roots.
    Static(u32),
    ClassValue(ClassId),
    Thread,
    JniGlobal,
    Local(u32),
    /// The class's loader, or one of its constants.
    OfClass(ClassId),
    Jvm,
}

pub type PathId = u32;

struct Node {
    parent: PathId,
    link: Link,
    length: u8,
}

/// A forest, in which each tree has the paths from one start.
pub struct Paths {
    nodes: Vec<Node>,
    children: FxHashMap<(PathId, Link), PathId>,
    /// Past this many paths, all further links are gaps.
    most: usize,
}

impl Paths {
    pub fn new(most: usize) -> Self {
        Self {
            nodes: Vec::new(),
            children: FxHashMap::default(),
            most,
        }
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// Adds a path without links.
    pub fn add_start(&mut self) -> PathId {
        self.nodes.push(Node {
            parent: 0,
            link: Link::Inner,
            length: 0,
        });
        self.nodes.len() as PathId - 1
    }

    /// The path without its last link, and that link.
    pub fn split_last(&self, path: PathId) -> Option<(PathId, Link)> {
        let node = &self.nodes[path as usize];
        (node.length > 0).then_some((node.parent, node.link))
    }

    /// The path's links from the last to the first, each with the path before it.
    pub fn backwards(&self, path: PathId) -> impl Iterator<Item = (PathId, Link)> {
        std::iter::successors(self.split_last(path), |&(path, _)| self.split_last(path))
    }

    /// A path shows each field once, so lists and trees of any depth have few paths. One that is still too long
    /// keeps its start and its last link.
    pub fn extend(&mut self, path: PathId, link: Link) -> PathId {
        if link == Link::Inner {
            return path;
        }
        if let Some(&known) = self.children.get(&(path, link)) {
            return known;
        }
        if link != Link::Gap && self.backwards(path).any(|(_, earlier)| earlier == link) {
            return path;
        }
        let is_longest = usize::from(self.nodes[path as usize].length) == LONGEST_HOLDER_PATH;
        let start = self.backwards(path).nth(1).filter(|_| is_longest);
        let path = start.map_or(path, |(start, _)| self.child(start, Link::Gap));
        self.child(path, link)
    }

    fn child(&mut self, parent: PathId, mut link: Link) -> PathId {
        if self.children.len() >= self.most && !self.children.contains_key(&(parent, link)) {
            link = Link::Gap;
        }
        let before = &self.nodes[parent as usize];
        if link == Link::Gap && before.link == Link::Gap {
            return parent;
        }
        let length = before.length + 1;
        *self.children.entry((parent, link)).or_insert_with(|| {
            self.nodes.push(Node {
                parent,
                link,
                length,
            });
            self.nodes.len() as PathId - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(most: usize, links: impl IntoIterator<Item = Link>) -> Vec<Link> {
        let mut paths = Paths::new(most);
        let start = paths.add_start();
        let links = links.into_iter();
        let path = links.fold(start, |path, link| paths.extend(path, link));
        let mut folded: Vec<_> = paths.backwards(path).map(|(_, link)| link).collect();
        folded.reverse();
        folded
    }

    #[test]
    fn inner_links_and_repeated_fields_are_left_out_but_no_gap_is() {
        use Link::{Field, Gap, Inner};
        let links = [Field(1), Inner, Gap, Gap, Field(2), Field(1), Gap, Field(3)];
        let expected = [Field(1), Gap, Field(2), Gap, Field(3)];
        assert_eq!(folded(100, links), expected);
    }

    #[test]
    fn what_passes_a_limit_becomes_a_gap() {
        let fields = |count| (0..count).map(Link::Field);
        let start = fields(LONGEST_HOLDER_PATH as u32 - 2);
        let expected: Vec<_> = start.chain([Link::Gap, Link::Field(99)]).collect();
        assert_eq!(folded(1000, fields(100)), expected);

        let expected: Vec<_> = fields(3).chain([Link::Gap]).collect();
        assert_eq!(folded(3, fields(100)), expected);
    }
}
