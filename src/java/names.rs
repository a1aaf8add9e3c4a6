//! How a Java method is spelled.

use std::borrow::Cow;

use super::descriptor;
use crate::base::text::{single_line, source_file};

/// Follows the method's name in the name of a trampoline.
pub const NATIVE_MARK: &str = " [native]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// `java.util.HashMap.get(java.lang.Object)`
    #[default]
    Java,
    /// `HashMap.get`
    Short,
    /// `Ljava/util/HashMap;get(Ljava/lang/Object;)Ljava/lang/Object;`
    Jvm,
}

impl Style {
    pub const BY_NAME: [(&str, Self); 3] = [
        ("java", Self::Java),
        ("short", Self::Short),
        ("jvm", Self::Jvm),
    ];
}

/// `class` is in the JVM's internal form, with slashes. The result fits on one line.
///
/// perf's Java demangler leaves the first two styles alone: it wants a `;` before the `(`, and no
/// name holds one.
pub fn method_name(style: Style, class: &str, method: &str, descriptor: &str) -> String {
    let mut name = String::with_capacity(class.len() + method.len() + descriptor.len() + 16);
    set_method_name(&mut name, style, class, method, descriptor);
    name
}

/// The same, reusing the memory of `name`.
pub fn set_method_name(
    name: &mut String,
    style: Style,
    class: &str,
    method: &str,
    descriptor: &str,
) {
    name.clear();
    match style {
        Style::Jvm => name.extend(["L", class, ";", method, descriptor]),
        Style::Short => name.extend([class.rsplit('/').next().unwrap_or(class), ".", method]),
        Style::Java => {
            push_dotted(name, class);
            name.extend([".", method, "("]);
            for (position, parameter) in descriptor::parameters(descriptor)
                .unwrap_or_default()
                .iter()
                .enumerate()
            {
                name.push_str(if position == 0 { "" } else { ", " });
                push_dotted(name, parameter.element);
                name.extend(std::iter::repeat_n("[]", parameter.dimensions));
            }
            name.push(')');
        }
    }
    if let Cow::Owned(replaced) = single_line(name) {
        *name = replaced;
    }
}

fn push_dotted(name: &mut String, class: &str) {
    name.extend(
        class
            .chars()
            .map(|character| if character == '/' { '.' } else { character }),
    );
}

/// Respells a name from another tool's file, as far as its text allows. Anything but a Java method
/// stays as it is.
pub fn restyle(name: &str, style: Style) -> String {
    let respelled = name.split_once('(').and_then(|(qualified, _)| {
        match qualified
            .strip_prefix('L')
            .and_then(|rest| rest.split_once(';'))
        {
            Some((class, method)) if style != Style::Jvm => Some(method_name(
                style,
                &stable_class_name(class),
                method,
                &name[qualified.len()..],
            )),
            None if style == Style::Short && !qualified.contains([' ', ':']) => qualified
                .rmatch_indices('.')
                .nth(1)
                .map_or(qualified.contains('.').then_some(qualified), |(dot, _)| {
                    Some(&qualified[dot + 1..])
                })
                .map(String::from),
            _ => None,
        }
    });
    respelled.map_or_else(
        || name.to_owned(),
        |respelled| {
            respelled
                + if name.ends_with(NATIVE_MARK) {
                    NATIVE_MARK
                } else {
                    ""
                }
        },
    )
}

/// Whether a name is spelled as a method is, in any style. No stub of the JVM's is.
pub fn looks_like_method(name: &str) -> bool {
    let qualified = name
        .split_once('(')
        .map_or(name, |(qualified, _)| qualified);
    !qualified.contains(' ') && qualified.contains(['.', ';'])
}

/// The internal name for a JVMTI class signature, without the parts that change from run to run:
/// the address or hash that ends a hidden class's name, and the serial number of a class that the
/// JDK generates.
pub fn stable_class_name(signature: &str) -> Cow<'_, str> {
    let name = signature
        .strip_prefix('L')
        .and_then(|name| name.strip_suffix(';'))
        .unwrap_or(signature);
    let is_number = |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    let name = match name.rsplit_once(['/', '.']) {
        Some((base, suffix))
            if suffix
                .strip_prefix("0x")
                .is_some_and(|hex| hex.len() >= 8 && is_number(hex, 16)) =>
        {
            base
        }
        // JDK 8 appends a hash. A short number is more likely an obfuscated class in a package.
        Some((base, suffix))
            if is_number(suffix, 10) && (suffix.len() > 4 || base.contains("Lambda")) =>
        {
            base
        }
        _ => name,
    };
    without_serial_number(name)
}

/// The JDK numbers its lambdas, reflection accessors and proxies in the order in which a run
/// happens to need them.
pub fn without_serial_number(class: &str) -> Cow<'_, str> {
    let is_digit = |character: char| character.is_ascii_digit();
    let base = class.trim_end_matches(is_digit);
    if base.len() == class.len() {
        return class.into();
    }
    let (package, simple_name) = base.rsplit_once('/').unwrap_or(("", base));
    let is_in_reflection = ["sun/reflect", "jdk/internal/reflect"].contains(&package);
    if base.ends_with("$$Lambda$") {
        base.trim_end_matches('$').into()
    } else if is_in_reflection
        && simple_name.starts_with("Generated")
        && simple_name.ends_with("Accessor")
    {
        base.into()
    } else if simple_name == "$Proxy" {
        // Each class loader's proxies go in a module of their own, and those are numbered too.
        match package.trim_end_matches(is_digit) {
            module @ ("jdk/proxy" | "com/sun/proxy/jdk/proxy") => {
                format!("{module}/{simple_name}").into()
            }
            _ => base.into(),
        }
    } else {
        class.into()
    }
}

/// Makes `path` the source file below its package's folder, or empty if the class names none.
pub fn set_source_path(path: &mut String, class: &str, file: &str) {
    path.clear();
    if !file.is_empty() {
        path.extend([
            &class[..class
                .bytes()
                .rposition(|byte| byte == b'/')
                .map_or(0, |slash| slash + 1)],
            file,
        ]);
    }
    if let Cow::Owned(replaced) = source_file(path) {
        *path = replaced;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn styles() {
        let name = |style| method_name(style, "a/b/List$1", "<init>", "([[ILjava/lang/String;)V");
        assert_eq!(
            name(Style::Java),
            "a.b.List$1.<init>(int[][], java.lang.String)"
        );
        assert_eq!(name(Style::Short), "List$1.<init>");
        assert_eq!(
            name(Style::Jvm),
            "La/b/List$1;<init>([[ILjava/lang/String;)V"
        );
        assert_eq!(
            method_name(Style::Java, "A", "x\ny\0\x1b", "()V"),
            "A.x y  ()"
        );
    }

    #[test]
    fn generated_classes_lose_what_varies() {
        for (signature, name) in [
            ("Lp/A$$Lambda$1/471910020;", "p/A$$Lambda"),
            ("Lp/A$$Lambda$14/0x0000000800066840;", "p/A$$Lambda"),
            ("Lp/A$$Lambda$14.0x00007f0800c01000;", "p/A$$Lambda"),
            ("Lp/A$$Lambda.0x000000002c040210;", "p/A$$Lambda"),
            (
                "Ljava/lang/invoke/LambdaForm$MH/1234;",
                "java/lang/invoke/LambdaForm$MH",
            ),
            (
                "Lsun/reflect/GeneratedMethodAccessor12;",
                "sun/reflect/GeneratedMethodAccessor",
            ),
            (
                "Ljdk/internal/reflect/GeneratedConstructorAccessor1;",
                "jdk/internal/reflect/GeneratedConstructorAccessor",
            ),
            ("Lcom/sun/proxy/$Proxy3;", "com/sun/proxy/$Proxy"),
            ("Ljdk/proxy2/$Proxy14;", "jdk/proxy/$Proxy"),
            ("Lv2/$Proxy14;", "v2/$Proxy"),
            ("Lp/GeneratedMethodAccessor1;", "p/GeneratedMethodAccessor1"),
            ("Lp/A$1;", "p/A$1"),
            ("La/12;", "a/12"),
        ] {
            assert_eq!(stable_class_name(signature), name);
        }
    }

    #[test]
    fn other_tools_names() {
        assert_eq!(restyle("La/B;c(I)V", Style::Java), "a.B.c(int)");
        assert_eq!(restyle("a.B.c(a.D) [native]", Style::Short), "B.c [native]");
        assert_eq!(
            restyle("StubRoutines (1)", Style::Short),
            "StubRoutines (1)"
        );
    }

    #[test]
    fn methods_are_told_from_stubs() {
        for (_, style) in Style::BY_NAME {
            assert!(looks_like_method(&method_name(style, "a/B", "c", "(II)V")));
        }
        for stub in [
            "Interpreter",
            "I2C/C2I adapters(0xba)",
            "StubRoutines (1)",
            "upcall_stub_(Ljava/lang/Object;)I",
        ] {
            assert!(!looks_like_method(stub), "{stub}");
        }
    }

    #[test]
    fn source_paths() {
        let source_path = |class, file| {
            let mut path = "stale".to_owned();
            set_source_path(&mut path, class, file);
            path
        };
        assert_eq!(source_path("a/b/C$D", "C.java"), "a/b/C.java");
        assert_eq!(source_path("C", "c:\n.kt"), "c_ .kt");
        assert_eq!(source_path("a/C", ""), "");
    }
}
