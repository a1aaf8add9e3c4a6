//! Method descriptors, such as `(I[Ljava/lang/String;)V`. Section 4.3 of the JVM specification has
//! their grammar.

const PRIMITIVES: [(&str, &str); 8] = [
    ("I", "int"),
    ("J", "long"),
    ("Z", "boolean"),
    ("B", "byte"),
    ("C", "char"),
    ("D", "double"),
    ("F", "float"),
    ("S", "short"),
];

/// The type of one of a method's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter<'a> {
    /// A primitive's keyword, or a class name with slashes. For an array, it names the elements.
    pub element: &'a str,
    /// Whether `element` is a primitive. A class may have the same name as one.
    pub is_primitive: bool,
    /// Zero unless the parameter is an array.
    pub dimensions: usize,
}

impl Parameter<'_> {
    /// Whether the C calling convention passes it as a floating-point value.
    pub fn is_float(&self) -> bool {
        self.is_primitive && self.dimensions == 0 && matches!(self.element, "float" | "double")
    }
}

/// The parameters in order, or `None` if the descriptor is malformed.
pub fn parameters(descriptor: &str) -> Option<Vec<Parameter<'_>>> {
    let mut rest = descriptor.strip_prefix('(')?;
    let mut parameters = Vec::new();
    while !rest.starts_with(')') {
        parameters.push(take_parameter(&mut rest)?);
    }
    Some(parameters)
}

/// The type that a signature such as `[B` stands for, or `None` if it is malformed.
pub fn single_type(mut signature: &str) -> Option<Parameter<'_>> {
    take_parameter(&mut signature)
}

/// Takes one parameter from the front of `rest`.
fn take_parameter<'a>(rest: &mut &'a str) -> Option<Parameter<'a>> {
    let element_type = rest.trim_start_matches('[');
    let dimensions = rest.len() - element_type.len();
    let (letter, after_letter) = element_type.split_at_checked(1)?;
    let is_primitive = letter != "L";
    let (element, after_element) = if is_primitive {
        (primitive_keyword(letter)?, after_letter)
    } else {
        after_letter.split_once(';')?
    };
    *rest = after_element;
    Some(Parameter {
        element,
        is_primitive,
        dimensions,
    })
}

fn primitive_keyword(letter: &str) -> Option<&'static str> {
    let (_, keyword) = PRIMITIVES.into_iter().find(|&(known, _)| known == letter)?;
    Some(keyword)
}

/// From a type as Java spells it, such as `java.lang.String[]`, to `[Ljava/lang/String;`.
#[cfg(feature = "cli")]
pub fn signature_of(type_name: &str) -> String {
    let element = type_name.trim_end_matches("[]");
    let dimensions = "[".repeat((type_name.len() - element.len()) / "[]".len());
    match PRIMITIVES
        .into_iter()
        .find(|&(_, keyword)| keyword == element)
    {
        Some((letter, _)) => dimensions + letter,
        None => format!("{dimensions}L{};", element.replace('.', "/")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_scalar_floats_are_floats() {
        let floats: Vec<_> = parameters("(FD[FLfloat;La)b;I)D")
            .unwrap()
            .iter()
            .map(Parameter::is_float)
            .collect();
        assert_eq!(floats, [true, true, false, false, false, false]);
    }

    #[test]
    fn malformed_descriptors_are_refused() {
        for descriptor in ["", "I", "(", "(I", "([)V", "(Lx)V", "(V)V", "(é)V"] {
            assert_eq!(parameters(descriptor), None, "{descriptor}");
        }
    }
}
