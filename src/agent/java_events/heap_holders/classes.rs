//! The loaded classes, and what each of their fields means for a path. A walk may not ask the JVM, so this is read first.

use rustc_hash::FxHashSet;

use super::paths::Link;
use crate::agent::jvmti::{DeclaredClass, DeclaredField, Tag};
use crate::hotspot::names::type_name;

/// The tag of a class's `Class` object. A class that was loaded after we looked has 0.
pub type ClassId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Primitive,
    Static,
    /// It keeps nothing alive.
    Weak,
    /// A part of a collection.
    Inner,
    Shown,
}

struct Field {
    class: ClassId,
    name: String,
    role: Role,
}

#[derive(Default)]
struct Class {
    name: String,
    /// JVMTI numbers the fields of a class's interfaces first.
    interface_fields: usize,
    /// Positions in [`Classes::fields`], from those of `Object` down to the class's own.
    fields: Vec<u32>,
    /// Its objects are known to hold no other.
    is_leaf: bool,
}

pub struct Classes {
    classes: Vec<Class>,
    fields: Vec<Field>,
    /// `java.lang.Class`.
    pub of_classes: Option<ClassId>,
}

type Declarations = [Option<DeclaredClass<ClassId>>];

impl Classes {
    /// A class's position in `declared` is its id.
    pub fn new(declared: &Declarations) -> Self {
        let mut all = Self {
            classes: Vec::new(),
            fields: Vec::new(),
            of_classes: None,
        };
        let mut own_fields = Vec::new();
        for (id, class) in (0..).zip(declared) {
            let name = class.as_ref().map(|class| type_name(&class.signature));
            let name = name.unwrap_or_default();
            let start = all.fields.len() as u32;
            for field in class.iter().flat_map(|class| &class.fields).flatten() {
                all.fields.push(Field {
                    class: id,
                    name: field.name.clone(),
                    role: role_of(&name, field),
                });
            }
            own_fields.push(start..all.fields.len() as u32);
            if name == "java.lang.Class" {
                all.of_classes = Some(id);
            }
            let is_leaf = class
                .as_ref()
                .is_some_and(|class| matches!(class.signature.as_bytes(), [b'[', _]));
            all.classes.push(Class {
                name,
                is_leaf,
                ..Class::default()
            });
        }
        for (id, class) in (0..).zip(&mut all.classes) {
            let Some((lineage, interface_fields)) = ancestry(declared, id) else {
                continue;
            };
            let fields_of = |&id: &ClassId| own_fields[id as usize].clone();
            class.interface_fields = interface_fields;
            class.fields = lineage.iter().rev().flat_map(fields_of).collect();
            let mut roles = class.fields.iter().map(|&id| all.fields[id as usize].role);
            class.is_leaf = !roles.any(|role| matches!(role, Role::Inner | Role::Shown));
        }
        all
    }

    pub fn count(&self) -> usize {
        self.classes.len()
    }

    pub fn with_tag(&self, tag: Tag) -> ClassId {
        if tag < self.count() as Tag {
            tag as ClassId
        } else {
            0
        }
    }

    pub fn is_leaf(&self, class: ClassId) -> bool {
        self.classes[class as usize].is_leaf
    }

    /// What an instance field with JVMTI's `index` adds to a path. `None` if it is no holder.
    pub fn link_of_field(&self, class: ClassId, index: u32) -> Option<Link> {
        match self.field_at(class, index) {
            Some((_, Role::Weak)) => None,
            Some((_, Role::Inner)) => Some(Link::Inner),
            Some((field, Role::Shown)) => Some(Link::Field(field)),
            _ => Some(Link::Gap),
        }
    }

    pub fn link_of_static(&self, class: ClassId, index: u32) -> Link {
        match self.field_at(class, index) {
            Some((field, Role::Static)) => Link::Static(field),
            _ => Link::Gap,
        }
    }

    fn field_at(&self, class: ClassId, index: u32) -> Option<(u32, Role)> {
        let class = &self.classes[class as usize];
        let position = (index as usize).checked_sub(class.interface_fields)?;
        let &field = class.fields.get(position)?;
        Some((field, self.fields[field as usize].role))
    }

    pub fn name(&self, class: ClassId) -> &str {
        &self.classes[class as usize].name
    }

    /// As `Class.field`, with the class that declares it.
    pub fn name_of_field(&self, field: u32) -> String {
        let field = &self.fields[field as usize];
        format!("{}.{}", self.name(field.class), field.name)
    }
}

/// The class and its superclasses, and how many fields all their interfaces have. `None` unless all are known.
fn ancestry(declared: &Declarations, id: ClassId) -> Option<(Vec<ClassId>, usize)> {
    let prepared = |id: ClassId| {
        let class = declared.get(id as usize)?.as_ref()?;
        Some((class, class.fields.as_ref()?.len()))
    };
    let (mut lineage, mut interfaces, mut next) = (Vec::new(), Vec::new(), Some(id));
    while let Some(id) = next {
        let (class, _) = prepared(id)?;
        lineage.push(id);
        interfaces.extend(&class.interfaces);
        next = class.superclass;
    }
    let (mut counted, mut interface_fields) = (FxHashSet::default(), 0);
    while let Some(id) = interfaces.pop() {
        if counted.insert(id) {
            let (interface, fields) = prepared(id)?;
            interface_fields += fields;
            interfaces.extend(&interface.interfaces);
        }
    }
    Some((lineage, interface_fields))
}

fn role_of(class: &str, field: &DeclaredField) -> Role {
    // The collector links the references that it has found through `discovered`.
    let is_weak = matches!(&*field.name, "referent" | "discovered");
    if !field.is_reference {
        Role::Primitive
    } else if field.is_static {
        Role::Static
    } else if is_weak && class == "java.lang.ref.Reference" {
        Role::Weak
    } else if is_part_of_collection(class) {
        Role::Inner
    } else {
        Role::Shown
    }
}

/// Whether the class is one of the JDK's collections, or is nested in one.
fn is_part_of_collection(class: &str) -> bool {
    const ENDINGS: [&str; 6] = ["Map", "List", "Set", "Queue", "Deque", "Collections"];
    const OTHERS: [&str; 8] = [
        "java.util.Arrays",
        "java.util.Hashtable",
        "java.util.KeyValueHolder",
        "java.util.Properties",
        "java.util.Vector",
        "java.util.concurrent.atomic.AtomicReferenceArray",
        "java.lang.ClassValue",
        "java.lang.ThreadLocal",
    ];
    let outer = class.split('$').next().unwrap_or(class);
    let package = outer.rsplit_once('.').map(|(package, _)| package);
    let has_collections = matches!(package, Some("java.util" | "java.util.concurrent"));
    (has_collections && ENDINGS.iter().any(|ending| outer.ends_with(ending)))
        || OTHERS.contains(&outer)
}
