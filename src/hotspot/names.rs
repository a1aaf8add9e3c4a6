//! How a Java method is spelled.

use std::borrow::Cow;

use super::descriptor;
use crate::base::text::{single_line, source_file};

/// What follows the method's name in the name of a trampoline.
pub const NATIVE_MARK: &str = " [native]";

/// The Java style spells `I` as `int`, so a name can be longer than its parts. This much room for
/// that spares most names a second allocation.
const SPARE_NAME_BYTES: usize = 16;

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
    /// Each style, with the word by which options and flags choose it.
    pub const BY_NAME: [(&str, Self); 3] = [
        ("java", Self::Java),
        ("short", Self::Short),
        ("jvm", Self::Jvm),
    ];
}

/// Spells a method on one line. `class` is in the JVM's internal form, with slashes.
///
/// perf's Java demangler leaves the first two styles alone: it wants a `;` before the `(`, and no
/// name holds one.
pub fn method_name(style: Style, class: &str, method: &str, descriptor: &str) -> String {
    let length_of_parts = class.len() + method.len() + descriptor.len();
    let mut name = String::with_capacity(length_of_parts + SPARE_NAME_BYTES);
    set_method_name(&mut name, style, class, method, descriptor);
    name
}

/// Spells a method as [`method_name`] does, but reuses the memory of `name`.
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
        Style::Short => {
            let simple_name = &class[package_folder(class).len()..];
            name.extend([simple_name, ".", method]);
        }
        Style::Java => {
            push_dotted(name, class);
            name.extend([".", method]);
            push_parameter_list(name, descriptor);
        }
    }
    if let Cow::Owned(replaced) = single_line(name) {
        *name = replaced;
    }
}

/// Adds a list such as `(int[], java.lang.String)`. A malformed descriptor gives an empty list.
fn push_parameter_list(name: &mut String, descriptor: &str) {
    let parameters = descriptor::parameters(descriptor).unwrap_or_default();
    name.push('(');
    for (position, parameter) in parameters.iter().enumerate() {
        if position > 0 {
            name.push_str(", ");
        }
        push_dotted(name, parameter.element);
        for _ in 0..parameter.dimensions {
            name.push_str("[]");
        }
    }
    name.push(')');
}

/// Spells the class that has this JVMTI signature as Java does, such as `java.lang.String[]`.
pub fn type_name(signature: &str) -> String {
    let Some(parsed) = descriptor::single_type(signature) else {
        return signature.to_owned();
    };
    let mut name = String::new();
    push_dotted(&mut name, &stable_class_name(parsed.element));
    name + &"[]".repeat(parsed.dimensions)
}

/// Adds a class name, with dots in place of its slashes.
fn push_dotted(name: &mut String, class: &str) {
    let slash_to_dot = |character| if character == '/' { '.' } else { character };
    name.extend(class.chars().map(slash_to_dot));
}

/// The `java/util/` of `java/util/HashMap`. It is empty for a class that is in no package.
fn package_folder(class: &str) -> &str {
    match class.bytes().rposition(|byte| byte == b'/') {
        Some(slash) => &class[..=slash],
        None => "",
    }
}

/// Makes `path` the source file below its package's folder, or empty if the class names none.
pub fn set_source_path(path: &mut String, class: &str, file: &str) {
    path.clear();
    if !file.is_empty() {
        path.extend([package_folder(class), file]);
    }
    if let Cow::Owned(replaced) = source_file(path) {
        *path = replaced;
    }
}

/// Whether a name is spelled as a method is, in any style. No stub of the JVM's is.
pub fn looks_like_method(name: &str) -> bool {
    let class_and_method = name.split_once('(').map_or(name, |(before, _)| before);
    !class_and_method.contains(' ') && class_and_method.contains(['.', ';'])
}

/// The class in a method's name, in any style or as other profilers spell it. `None` for a name such
/// as `libc.so.6` or `inflate.cold`.
pub fn class_of_method(name: &str) -> Option<&str> {
    if !looks_like_method(name) || name.contains("::") {
        return None;
    }
    let (class_and_method, has_parameters) = name
        .split_once('(')
        .map_or((name, false), |(before, _)| (before, true));
    if let Some((class, _)) = class_and_method.split_once(';') {
        return class.strip_prefix('L');
    }
    let (class, _) = class_and_method.rsplit_once('.')?;
    let is_capitalised = class
        .rsplit(['.', '/'])
        .next()?
        .starts_with(char::is_uppercase);
    (has_parameters || is_capitalised).then_some(class)
}

/// Whether a method is one through which reflection calls another.
pub fn is_reflection(name: &str) -> bool {
    let class = class_of_method(name).unwrap_or_default().replace('/', ".");
    let starts = [
        "java.lang.reflect.Method",
        "jdk.internal.reflect.",
        "sun.reflect.",
    ];
    starts.iter().any(|start| class.starts_with(start))
}

/// Respells a name from another tool's file, as far as its text allows. Anything but a Java method
/// stays as it is.
pub fn restyle(name: &str, style: Style) -> String {
    let Some(mut respelled) = respell_method(name, style) else {
        return name.to_owned();
    };
    if name.ends_with(NATIVE_MARK) {
        respelled.push_str(NATIVE_MARK);
    }
    respelled
}

/// Gives `None` if the name is no method's, is in `style` already, or lacks what `style` shows.
fn respell_method(name: &str, style: Style) -> Option<String> {
    let (class_and_method, descriptor) = name.split_at(name.find('(')?);

    // The JVM's style holds everything, so it can become either of the others.
    if let Some(after_letter) = class_and_method.strip_prefix('L')
        && let Some((class, method)) = after_letter.split_once(';')
    {
        if style == Style::Jvm {
            return None;
        }
        let class = stable_class_name(class);
        return Some(method_name(style, &class, method, descriptor));
    }

    // The Java style lacks the return type, so it can only be shortened.
    let is_in_java_style = class_and_method.contains('.') && !class_and_method.contains([' ', ':']);
    if is_in_java_style && style == Style::Short {
        return Some(without_package(class_and_method).to_owned());
    }
    None
}

/// The `HashMap.get` of `java.util.HashMap.get`.
fn without_package(class_and_method: &str) -> &str {
    match class_and_method.rmatch_indices('.').nth(1) {
        Some((dot_before_class, _)) => &class_and_method[dot_before_class + 1..],
        None => class_and_method,
    }
}

/// The internal name for a JVMTI class signature, without the parts that change from run to run:
/// the address or hash that ends a hidden class's name, and the serial number of a class that the
/// JDK generates.
pub fn stable_class_name(signature: &str) -> Cow<'_, str> {
    let class = signature
        .strip_prefix('L')
        .and_then(|rest| rest.strip_suffix(';'))
        .unwrap_or(signature);
    without_serial_number(without_hidden_class_suffix(class))
}

/// The JVM tells hidden classes of one name apart by adding an address, or in JDK 8 a hash.
fn without_hidden_class_suffix(class: &str) -> &str {
    const FEWEST_ADDRESS_DIGITS: usize = 8;
    const FEWEST_HASH_DIGITS: usize = 5;

    let Some((base, suffix)) = class.rsplit_once(['/', '.', '+']) else {
        return class;
    };
    let is_address = suffix
        .strip_prefix("0x")
        .is_some_and(|digits| digits.len() >= FEWEST_ADDRESS_DIGITS && is_number(digits, 16));
    // A short number is more likely the name of an obfuscated class in a package.
    let is_hash =
        is_number(suffix, 10) && (suffix.len() >= FEWEST_HASH_DIGITS || base.contains("Lambda"));
    if is_address || is_hash { base } else { class }
}

fn is_number(text: &str, radix: u32) -> bool {
    !text.is_empty() && text.chars().all(|character| character.is_digit(radix))
}

/// Removes the number from the name of a lambda, a reflection accessor or a proxy. The JDK numbers
/// those in the order in which a run happens to need them.
pub fn without_serial_number(class: &str) -> Cow<'_, str> {
    let base = without_final_digits(class);
    if base.len() == class.len() {
        return class.into();
    }
    if base.ends_with("$$Lambda$") {
        return base.trim_end_matches('$').into();
    }
    let (package, simple_name) = base.rsplit_once('/').unwrap_or(("", base));
    if is_reflection_accessor(package, simple_name) {
        return base.into();
    }
    if simple_name != "$Proxy" {
        return class.into();
    }
    // Each class loader's proxies go in a module of their own, and those are numbered too.
    let module = without_final_digits(package);
    if matches!(module, "jdk/proxy" | "com/sun/proxy/jdk/proxy") {
        format!("{module}/{simple_name}").into()
    } else {
        base.into()
    }
}

/// Whether a method, in the JVM's style, is of a class that has lost its number or its address.
#[cfg(feature = "cli")]
pub fn is_of_generated_class(method: &str) -> bool {
    let class = method.split(';').next().unwrap_or_default();
    let (package, simple_name) = class.rsplit_once('/').unwrap_or(("", class));
    class.ends_with("$$Lambda")
        || simple_name.starts_with("LambdaForm$")
        || simple_name == "$Proxy"
        || is_reflection_accessor(package.trim_start_matches('L'), simple_name)
}

fn without_final_digits(text: &str) -> &str {
    text.trim_end_matches(|character: char| character.is_ascii_digit())
}

fn is_reflection_accessor(package: &str, simple_name: &str) -> bool {
    matches!(package, "sun/reflect" | "jdk/internal/reflect")
        && simple_name.starts_with("Generated")
        && simple_name.ends_with("Accessor")
}

/// The name of generated code that we cannot name.
pub const UNKNOWN_CODE: &str = "[unknown code]";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_spelled_as_in_java() {
        assert_eq!(type_name("[B"), "byte[]");
        assert_eq!(type_name("[[Ljava/lang/String;"), "java.lang.String[][]");
        assert_eq!(
            type_name("La/B$$Lambda$14.0x0000000800c01000;"),
            "a.B$$Lambda"
        );
    }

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
