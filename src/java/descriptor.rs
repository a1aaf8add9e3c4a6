//! Method descriptors, such as `(I[Ljava/lang/String;)V`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter<'a> {
    /// A primitive's keyword, or a class name with slashes.
    pub element: &'a str,
    pub is_primitive: bool,
    pub dimensions: usize,
}

impl Parameter<'_> {
    /// Whether the C calling convention passes it as a floating-point value.
    pub fn is_float(&self) -> bool {
        self.is_primitive && self.dimensions == 0 && matches!(self.element, "float" | "double")
    }
}

/// `None` if the descriptor is malformed.
pub fn parameters(descriptor: &str) -> Option<Vec<Parameter<'_>>> {
    let mut rest = descriptor.strip_prefix('(')?;
    let mut parameters = Vec::new();
    while !rest.starts_with(')') {
        let base = rest.trim_start_matches('[');
        let dimensions = rest.len() - base.len();
        let (code, after) = base.split_at_checked(1)?;
        let (element, after) = match code {
            "L" => after.split_once(';')?,
            "Z" => ("boolean", after),
            "B" => ("byte", after),
            "C" => ("char", after),
            "S" => ("short", after),
            "I" => ("int", after),
            "J" => ("long", after),
            "F" => ("float", after),
            "D" => ("double", after),
            _ => return None,
        };
        parameters.push(Parameter {
            element,
            is_primitive: code != "L",
            dimensions,
        });
        rest = after;
    }
    Some(parameters)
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
