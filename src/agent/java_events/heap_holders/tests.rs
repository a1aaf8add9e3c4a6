//! Walks of made-up heaps, in the JVM's order, whose paths are checked against the heaps themselves.

use proptest::prelude::*;

use super::classes::{ClassId, Classes};
use super::paths::Link;
use super::walk::{Failure, Limits, Walk};
use crate::agent::jvmti::{DeclaredClass, DeclaredField, HeapReference, Next, ReferenceKind, Tag};

/// Classes 1 to 3 have this many fields each.
const FIELDS: u32 = 3;
/// Its static fields hold the first objects.
const MAIN: ClassId = 4;
const OF_CLASSES: ClassId = 5;

#[derive(Clone, Debug)]
struct Object {
    class: ClassId,
    fields: Vec<Option<usize>>,
    is_sampled: bool,
}

fn classes() -> Classes {
    let class = |name: &str, is_static| {
        let field = |number| DeclaredField {
            name: format!("f{number}"),
            is_static,
            is_reference: true,
        };
        Some(DeclaredClass {
            signature: format!("L{name};"),
            superclass: None,
            interfaces: Vec::new(),
            fields: Some((0..FIELDS).map(field).collect()),
        })
    };
    Classes::new(&[
        None,
        class("A", false),
        class("B", false),
        class("java/util/HashMap$Node", false),
        class("Main", true),
        class("java/lang/Class", true),
    ])
}

/// Reports the heap as HotSpot does, or else breadth first.
fn report(heap: &[Object], tags: &mut [Tag], walk: &mut Walk, is_depth_first: bool) {
    let (mut waiting, mut is_visited) = (Vec::new(), vec![false; heap.len()]);
    let statics = (0..FIELDS).map(|index| (ReferenceKind::StaticField(index), index as usize));
    let mut references: Vec<_> = statics.collect();
    let (mut referrer_class, mut referrer_tag) = (OF_CLASSES.into(), MAIN.into());
    loop {
        for (kind, target) in references {
            let mut reference = HeapReference {
                kind,
                tag: tags[target],
                referrer_tag,
                class: heap[target].class.into(),
                referrer_class,
            };
            if walk.on_reference(&mut reference) == Next::Follow {
                waiting.insert(if is_depth_first { waiting.len() } else { 0 }, target);
            }
            tags[target] = reference.tag;
        }
        waiting.retain(|&object| !is_visited[object]);
        let Some(object) = waiting.pop().filter(|_| walk.failure.is_none()) else {
            return;
        };
        is_visited[object] = true;
        referrer_class = heap[object].class.into();
        let mut to_class = HeapReference {
            kind: ReferenceKind::Class,
            tag: referrer_class,
            referrer_tag: tags[object],
            class: OF_CLASSES.into(),
            referrer_class,
        };
        walk.on_reference(&mut to_class);
        referrer_tag = to_class.referrer_tag;
        tags[object] = referrer_tag;
        let fields = (0..).map(ReferenceKind::Field).zip(&heap[object].fields);
        let fields = fields.filter_map(|(kind, &target)| Some((kind, target?)));
        references = fields.filter(|&(_, target)| target != object).collect();
    }
}

/// The objects that a path can stand for.
fn ends_of(heap: &[Object], classes: &Classes, path: &[Link]) -> Vec<bool> {
    let mut is_end = vec![false; heap.len()];
    for (position, &link) in path.iter().enumerate() {
        let after = |from: &[bool], admits: &dyn Fn(Link) -> bool| {
            let mut to = vec![false; heap.len()];
            for (object, _) in heap.iter().zip(from).filter(|&(_, &is_in)| is_in) {
                for (index, target) in (0..).zip(&object.fields) {
                    let link = classes.link_of_field(object.class, index).unwrap();
                    target.inspect(|&target| to[target] |= admits(link));
                }
            }
            to
        };
        if link != Link::Gap {
            is_end = after(&is_end, &|other| other == link);
        }
        for index in (0..FIELDS).filter(|_| position == 0) {
            is_end[index as usize] =
                [Link::Gap, classes.link_of_static(MAIN, index)].contains(&link);
        }
        let is_folded =
            |other| link == Link::Gap || other == Link::Inner || path[..=position].contains(&other);
        loop {
            let further = after(&is_end, &is_folded);
            let more: Vec<_> = is_end
                .iter()
                .zip(further)
                .map(|(&old, new)| old | new)
                .collect();
            if more == std::mem::replace(&mut is_end, more.clone()) {
                break;
            }
        }
    }
    is_end
}

/// Mostly trees, whose objects have one path each, with a few shared objects and cycles.
fn heaps() -> impl Strategy<Value = Vec<Object>> {
    let object = (1..MAIN, prop::bool::weighted(0.25), any::<[u16; 3]>());
    prop::collection::vec(object, 4..120).prop_map(|drawn| {
        let empty = |&(class, is_sampled, _): &_| Object {
            class,
            fields: vec![None; FIELDS as usize],
            is_sampled,
        };
        let mut heap: Vec<_> = drawn.iter().map(empty).collect();
        for (object, (.., numbers)) in drawn.iter().enumerate().skip(FIELDS as usize) {
            let [parent, field, other] = numbers.map(usize::from);
            let field = field % FIELDS as usize;
            heap[object - 1 - parent % object.min(6)].fields[field].get_or_insert(object);
            if other % 8 == 0 {
                heap[object].fields[field] = Some(other / 8 % drawn.len());
            }
        }
        heap
    })
}

/// The path of each sampled object, by its position.
fn paths_in(heap: &[Object], limits: Limits) -> Vec<(usize, Option<Vec<Link>>)> {
    let classes = classes();
    let mut walk = Walk::new(&classes, limits);
    let mut tags = vec![0; heap.len()];
    let sampled: Vec<_> = (0..heap.len()).filter(|&at| heap[at].is_sampled).collect();
    let mut vertices = Vec::new();
    for &object in &sampled {
        let vertex = walk.add_object(Some).unwrap();
        walk.mark_sampled(vertex);
        tags[object] = vertex.into();
        vertices.push(vertex);
    }
    report(heap, &mut tags, &mut walk, true);
    assert_eq!(walk.failure, None);
    let (paths, of_objects) = walk.graph.best_paths(&vertices);
    let links_of = |path| {
        let backwards: Vec<_> = paths.backwards(path).map(|(_, link)| link).collect();
        backwards.into_iter().rev().collect()
    };
    let links = of_objects.into_iter().map(|path| path.map(links_of));
    sampled.into_iter().zip(links).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn every_path_is_true_and_every_reachable_object_has_one_whatever_the_limits(
        heap in heaps(),
        singles in prop::sample::select(vec![0, 200, 10_000]),
        tickets in prop::sample::select(vec![2, 3, 1000]),
        large_group in 0..4_u32,
    ) {
        let classes = classes();
        let is_reachable = ends_of(&heap, &classes, &[Link::Gap]);
        for (object, path) in paths_in(&heap, Limits { singles, tickets, large_group }) {
            prop_assert_eq!(path.is_some(), is_reachable[object]);
            if let Some(path) = path {
                prop_assert!(ends_of(&heap, &classes, &path)[object], "{object}: {path:?}");
                prop_assert!(tickets < 1000 || !path.contains(&Link::Gap), "{path:?}");
            }
        }
    }
}

#[test]
fn a_jvm_that_walks_in_another_order_is_noticed() {
    let object = |class, fields: &[usize]| Object {
        class,
        fields: fields.iter().copied().map(Some).collect(),
        is_sampled: false,
    };
    // The first object's claim ends, too early, at the visit of the second.
    let heap = [
        object(1, &[3]),
        object(1, &[]),
        object(1, &[]),
        object(1, &[]),
    ];
    let classes = classes();
    let limits = Limits {
        singles: 0,
        tickets: 100,
        large_group: 0,
    };
    let mut walk = Walk::new(&classes, limits);
    report(&heap, &mut [0; 4], &mut walk, false);
    assert_eq!(walk.failure, Some(Failure::UnknownOrder));
}
