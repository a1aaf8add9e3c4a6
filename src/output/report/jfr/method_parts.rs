//! Taking our names apart, into the classes and descriptors that a flight recording has.

use std::borrow::Cow;

use crate::formats::jfr::vocabulary::{KERNEL_DESCRIPTOR, NATIVE_DESCRIPTOR};
use crate::hotspot::descriptor::signature_of;
use crate::hotspot::names::{NATIVE_MARK, Style, method_name};
use crate::model::{FrameKind, Symbol};

/// An injected recording does not say what a method returns.
const UNKNOWN_RESULT: &str = "Lunknown;";

pub struct MethodParts<'a> {
    /// The class with slashes. For a function that is no Java method, its library or nothing.
    pub class: Cow<'a, str>,
    pub name: &'a str,
    pub descriptor: Cow<'a, str>,
    pub is_native: bool,
}

impl<'a> MethodParts<'a> {
    pub fn of(symbol: &'a Symbol, kind: FrameKind) -> Self {
        let is_trampoline = kind == FrameKind::Native && symbol.name.ends_with(NATIVE_MARK);
        if symbol.module.is_none() && (kind.is_java() || is_trampoline) {
            let name = if is_trampoline {
                symbol.name.trim_end_matches(NATIVE_MARK)
            } else {
                &symbol.name
            };
            if let Some(parts) = Self::of_jvm_style(name).or_else(|| Self::of_java_style(name)) {
                return Self {
                    is_native: is_trampoline,
                    ..parts
                };
            }
        }
        // Mission Control takes a class such as `[vdso]` for a malformed array, and throws.
        let module = symbol.module.as_deref().unwrap_or_default();
        Self {
            class: module.trim_matches(['[', ']']).into(),
            name: &symbol.name,
            descriptor: if kind == FrameKind::Kernel {
                KERNEL_DESCRIPTOR
            } else {
                NATIVE_DESCRIPTOR
            }
            .into(),
            is_native: true,
        }
    }

    fn of_jvm_style(text: &'a str) -> Option<Self> {
        let (class, rest) = text.strip_prefix('L')?.split_once(';')?;
        // A method's name may hold a bracket, as Kotlin's tests do.
        let (name, descriptor) = rest.split_at(rest.rfind('(')?);
        Some(Self {
            class: class.into(),
            name,
            descriptor: descriptor.into(),
            is_native: false,
        })
    }

    fn of_java_style(text: &'a str) -> Option<Self> {
        let (class_and_name, parameters) = text.strip_suffix(')')?.rsplit_once('(')?;
        let (class, name) = class_and_name.rsplit_once('.')?;
        let class = class.replace('.', "/");
        let signatures: String = parameters
            .split_terminator(", ")
            .map(signature_of)
            .collect();
        let descriptor = format!("({signatures}){UNKNOWN_RESULT}");

        // Another runtime's name may only look like a method's.
        let reads_the_same = method_name(Style::Java, &class, name, &descriptor) == text;
        reads_the_same.then(|| Self {
            class: class.into(),
            name,
            descriptor: descriptor.into(),
            is_native: false,
        })
    }
}

/// From `byte[]` or `java.lang.String` to the JVM's `[B` or `java/lang/String`.
pub fn class_name_of_label(label: &str) -> String {
    if label.ends_with("[]") {
        signature_of(label)
    } else {
        label.replace('.', "/")
    }
}
