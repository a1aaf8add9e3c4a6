//! A method's names, whether JVMTI has told us or we have read it from the JVM's metadata.

use crate::formats::meta;
use std::borrow::Cow;

use crate::hotspot::names::{Style, method_name, set_source_path, stable_class_name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MethodInfo {
    /// The class's name, with slashes. The name is the same from run to run.
    pub class: String,
    pub name: String,
    pub descriptor: String,
    /// The source file's path, which starts with its package's folder. Empty if unknown.
    pub file: String,
}

impl MethodInfo {
    /// Sets `class` and `file`. `name` is a class's internal name or its signature. `source_file`
    /// is empty if the class names none.
    pub fn set_class(&mut self, name: &str, source_file: &str) {
        self.class.replace_range(.., &stable_class_name(name));
        set_source_path(&mut self.file, &self.class, source_file);
    }

    pub fn set_name_and_descriptor(&mut self, name: &str, descriptor: &str) {
        name.clone_into(&mut self.name);
        descriptor.clone_into(&mut self.descriptor);
    }

    pub fn as_record(&self, id: meta::MethodId) -> meta::Method<'_> {
        meta::Method {
            id,
            class: &self.class,
            name: &self.name,
            descriptor: &self.descriptor,
            file: &self.file,
        }
    }

    pub fn display_name(&self, style: Style) -> String {
        method_name(style, &self.class, &self.name, &self.descriptor)
    }
}

/// Decodes the JVM's own encoding of names.
pub fn from_modified_utf8(bytes: &[u8]) -> Cow<'_, str> {
    // The decoder starts by probing the processor, which is slow in a virtual machine. Nearly all
    // names are plain UTF-8 too, and need no decoder.
    match str::from_utf8(bytes) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => simd_cesu8::mutf8::decode_lossy(bytes),
    }
}
