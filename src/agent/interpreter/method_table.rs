//! Recording the `Method*`, the name and the lines of each method of a class.

use crate::agent::feature::Context;
use crate::agent::hotspot::{Jdk8Classes, MethodLayout};
use crate::agent::jvmti::{JClass, Jvmti};
use crate::agent::session::Session;
use crate::agent::sink::{MetaBuffer, MethodIds};
use crate::base::{Address, Time};
use crate::formats::meta;
use crate::reader::MethodInfo;
use crate::reader::MethodLocation;
use crate::reader::{LineBuffer, LineSpan};

/// The way to add to one session's table. The table itself is only in the meta file.
pub struct MethodTable<'a> {
    pub jvm: Jvmti,
    pub layout: &'a MethodLayout,
    jdk8_classes: Option<&'a Jdk8Classes>,
    session: &'a Session,
}

impl<'a> MethodTable<'a> {
    /// `None` if the session or the JVM cannot have a table.
    pub fn of(context: &'a Context, session: &'a Session) -> Option<Self> {
        if !session.options.jitdump {
            return None;
        }
        Some(Self {
            jvm: context.jvm,
            layout: context.hotspot.methods.as_ref().ok()?,
            jdk8_classes: context.hotspot.jdk8_classes.as_ref(),
            session,
        })
    }

    /// Where the methods of a class are read from, for the log.
    pub fn source_name(&self) -> &'static str {
        if self.jdk8_classes.is_some() {
            "the JVM's metadata"
        } else if self.layout.opaque_ids.is_some() {
            "JVMTI and the JVM's metadata"
        } else {
            "JVMTI"
        }
    }

    /// Records the methods of `class`, as valid from the time `since`.
    ///
    /// Abstract methods are recorded too, though they have no frames. They cannot be told from
    /// native methods here, and those do have frames.
    pub fn add_class(&self, class: JClass, since: Time) -> Result<(), UnreadClass> {
        let mut rows = ClassRows::new(&self.session.method_ids, since);
        if self.jvm.describe_class(class, &mut rows.info).is_err() {
            return Ok(());
        }
        match self.jdk8_classes {
            Some(classes) => self.read_from_metadata(classes, class, &mut rows),
            None => self.read_through_jvmti(class, &mut rows)?,
        }
        self.session.record(|recorder, _| {
            recorder.add_class(&rows.records, &rows.addresses, since);
        });
        Ok(())
    }

    fn read_from_metadata(&self, classes: &Jdk8Classes, class: JClass, rows: &mut ClassRows) {
        // If a redefinition cuts this short, the class is recorded again once that is noticed.
        classes.for_each_method(self.jvm, class, |method| {
            method.copy_name_and_descriptor(&mut rows.info);
            let lines = if self.session.options.lines {
                rows.lines.add_table(method.lines())
            } else {
                LineSpan::default()
            };
            rows.add(method.location, lines);
        });
    }

    fn read_through_jvmti(&self, class: JClass, rows: &mut ClassRows) -> Result<(), UnreadClass> {
        let methods = self.jvm.methods_of(class);
        let listed = match &self.layout.opaque_ids {
            Some(ids) if !methods.is_empty() => {
                Some(ids.methods_of(self.jvm, class).ok_or(UnreadClass)?)
            }
            _ => None,
        };
        for method in methods {
            let described = self.jvm.read_name_and_descriptor(method, &mut rows.info);
            if described.is_err() {
                continue;
            }
            let location = match &listed {
                Some(methods) => methods.location_of(&rows.info),
                None => self.layout.locate(class, method),
            };
            let Some(location) = location else {
                continue;
            };
            let lines = if self.session.options.lines {
                self.jvm.read_line_table(method, &mut rows.lines)
            } else {
                LineSpan::default()
            };
            rows.add(location, lines);
        }
        Ok(())
    }
}

/// A class has methods that could not be read just now.
pub struct UnreadClass;

/// The part of the table that one class adds, while it is gathered.
struct ClassRows<'a> {
    ids: &'a MethodIds,
    since: Time,
    records: MetaBuffer,
    /// The `Method*` of each method in `records`.
    addresses: Vec<Address>,

    // The description of the method that is added next.
    info: MethodInfo,
    lines: LineBuffer,
    packed_lines: Vec<u8>,
}

impl<'a> ClassRows<'a> {
    fn new(ids: &'a MethodIds, since: Time) -> Self {
        Self {
            ids,
            since,
            records: MetaBuffer::default(),
            addresses: Vec::new(),
            info: MethodInfo::default(),
            lines: LineBuffer::default(),
            packed_lines: Vec::new(),
        }
    }

    /// Adds the method that `info` describes.
    fn add(&mut self, location: MethodLocation, lines: LineSpan) {
        let method = self.ids.define(&self.info, &mut self.records);
        self.records.push(meta::Interpreted {
            method,
            time: self.since,
            address: location.method,
            bytecodes: location.bytecodes,
            size: location.code_size,
            lines: self.lines.pack(lines, &mut self.packed_lines),
        });
        self.addresses.push(location.method);
        self.lines.clear();
    }
}
