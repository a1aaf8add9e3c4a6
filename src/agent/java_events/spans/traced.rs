//! What `--trace` names: `Class.method`, with `*` for any text.

use wildmatch::WildMatch;

use crate::agent::jvmti::LocalFrame;

/// The JVM runs on these classes, and switches threads in them, so it can take no calls of ours there.
const UNTOUCHED_PACKAGES: [&str; 2] = ["java/lang/", "jdk/internal/"];
const CLASSES_SEARCHED: usize = 8;
const NAMES_OFFERED: usize = 3;

#[derive(Clone, PartialEq)]
pub struct MethodPattern {
    pub text: String,
    /// For the name with a dot before it, so that packages can be left out from the front.
    class: WildMatch,
    method: WildMatch,
}

/// A class's name as users write it, even that of a nested class.
fn dotted(class: &str) -> String {
    class.replace(['/', '$'], ".")
}

impl MethodPattern {
    pub fn new(text: &str) -> Self {
        let (class, method) = text.rsplit_once('.').unwrap_or_default();
        Self {
            text: text.to_owned(),
            class: WildMatch::new(&format!("*.{}", dotted(class))),
            method: WildMatch::new(method),
        }
    }

    /// `class` has slashes.
    pub fn matches_class(&self, class: &str) -> bool {
        !UNTOUCHED_PACKAGES
            .iter()
            .any(|package| class.starts_with(package))
            && self.class.matches(&format!(".{}", dotted(class)))
    }

    pub fn matches_method(&self, method: &str) -> bool {
        self.method.matches(method)
    }

    /// The loaded methods whose names are most like this.
    pub fn nearest_names(&self, frame: LocalFrame) -> Vec<String> {
        let (class_part, method_part) = self.text.rsplit_once('.').unwrap_or_default();
        let simple = |class: &str| {
            class
                .rsplit(['.', '/', '$'])
                .next()
                .unwrap_or_default()
                .to_lowercase()
        };
        let distance = |first: &str, second: &str| {
            ((1.0 - strsim::normalized_damerau_levenshtein(first, second)) * 1000.0) as u32
        };
        let wanted = simple(class_part);
        let classes = frame.modifiable_classes().into_iter().filter(|(_, name)| {
            !UNTOUCHED_PACKAGES
                .iter()
                .any(|package| name.starts_with(package))
        });
        let mut classes = Vec::from_iter(classes.map(|(class, name)| {
            let apart = if self.matches_class(&name) {
                0
            } else {
                distance(&wanted, &simple(&name))
            };
            (apart, class, name)
        }));
        classes.sort_by_key(|&(apart, ..)| apart);

        let mut names = Vec::new();
        for (apart, class, class_name) in classes.into_iter().take(CLASSES_SEARCHED) {
            let methods = frame
                .jvm
                .methods_of(class)
                .into_iter()
                .filter_map(|method| frame.jvm.describe_method(method).ok());
            for method in
                methods.filter(|method| !method.name.starts_with('<') && !method.name.contains('$'))
            {
                names.push((
                    2 * apart + distance(method_part, &method.name),
                    format!("{}.{}", class_name.replace('/', "."), method.name),
                ));
            }
        }
        names.sort();
        names.dedup();
        names
            .into_iter()
            .map(|(_, name)| name)
            .filter(|name| *name != self.text)
            .take(NAMES_OFFERED)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_can_be_left_out_from_the_front_only_whole() {
        let matches = |pattern, class| MethodPattern::new(pattern).matches_class(class);
        assert!(
            matches("Cart.add", "com/shop/Cart")
                && matches("shop.Cart.add", "com/shop/Cart")
                && matches("Cart.add", "Cart")
        );
        assert!(
            matches("Cart.Line.add", "com/shop/Cart$Line")
                && matches("com.*Cart.add", "com/shop/BigCart")
        );
        assert!(
            !matches("Cart.add", "com/shop/BigCart") && !matches("Cart.add", "com/shop/Cart$Line")
        );
        assert!(!matches("*.*", "java/lang/VirtualThread"));
    }
}
