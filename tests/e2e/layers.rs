//! The shape of the source: few folders, and no cycle of imports between them or within the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::support::ROOT;

const MOST_FOLDERS: usize = 15;

/// The modules that each module uses.
type Graph = BTreeMap<String, BTreeSet<String>>;
/// The names that lead from the crate's root to an item.
type ItemPath = Vec<String>;

/// Each source file below `folder`, as its module's path and its text. Tests and `dev` are left out.
fn modules_below(folder: &Path, path: &[String]) -> Vec<(ItemPath, String)> {
    let mut modules = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let file = entry.unwrap().path();
        let name = file.file_stem().unwrap().to_str().unwrap();
        let mut path = path.to_vec();
        if name != "mod" && name != "lib" {
            path.push(name.to_owned());
        }
        if name == "tests" || path == ["dev"] {
            continue;
        }
        if file.is_dir() {
            modules.extend(modules_below(&file, &path));
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            modules.push((path, fs::read_to_string(&file).unwrap()));
        }
    }
    modules
}

/// The words and punctuation of `source`, without its comments and its module of tests.
fn tokens_of(source: &str) -> Vec<&str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut tokens = Vec::new();
    for line in source.lines().take_while(|&line| line != "mod tests {") {
        let mut rest = line.trim_start();
        while !rest.is_empty() && !rest.starts_with("//") {
            let length = match rest.find(|character| !is_in_word(character)) {
                Some(0) if rest.starts_with("::") => 2,
                Some(0) => rest.chars().next().unwrap().len_utf8(),
                end => end.unwrap_or(rest.len()),
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// Takes one tree such as `super::{a::B, c}` from `tokens`, and adds the paths of its leaves.
fn take_tree(tokens: &mut &[&str], mut path: ItemPath, paths: &mut Vec<ItemPath>) {
    match tokens.split_off_first().copied() {
        Some("{") => {
            while tokens[0] != "}" {
                take_tree(tokens, path.clone(), paths);
                // A comma follows, and perhaps `as NAME` before it.
                while ![",", "}"].contains(&tokens[0]) {
                    *tokens = &tokens[1..];
                }
                *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
            }
            *tokens = &tokens[1..];
            return;
        }
        Some("crate") => path.clear(),
        Some("super") => drop(path.pop()),
        Some("self") | None => {}
        Some(name) => path.push(name.to_owned()),
    }
    if let Some(rest) = tokens.strip_prefix(&["::"]) {
        *tokens = rest;
        take_tree(tokens, path, paths);
    } else {
        paths.push(path);
    }
}

/// The paths in a module's source that follow a token for which `is_before` holds, or that start
/// with `crate` or `super`.
fn paths_in(module: &[String], source: &str, is_before: impl Fn(&str) -> bool) -> Vec<ItemPath> {
    let tokens = tokens_of(source);
    let mut rest = &tokens[..];
    let mut paths = Vec::new();
    while let [first, after @ ..] = rest {
        let is_rooted = matches!(rest, ["crate" | "super", "::", ..]);
        if !is_rooted {
            rest = after;
        }
        if is_rooted || is_before(first) {
            take_tree(&mut rest, module.to_vec(), &mut paths);
        }
    }
    paths
}

/// How the modules directly below `parent` use each other. A name that `parent` itself imports
/// counts for the module that it comes from, and any other item of `parent`'s for `mod.rs`.
fn graph_below(parent: &[&str], modules: &[(ItemPath, String)]) -> Graph {
    let child_of = |path: &[String]| {
        let (start, rest) = path.split_at_checked(parent.len())?;
        (start == parent).then(|| rest.first().map_or("mod.rs", String::as_str).to_owned())
    };
    let children: BTreeSet<_> = modules
        .iter()
        .filter_map(|(path, _)| child_of(path))
        .collect();

    let mut graph = Graph::new();
    let mut origins = BTreeMap::new();
    for (path, source) in modules.iter().filter(|(path, _)| path == parent) {
        for import in paths_in(path, source, |token| token == "use") {
            if let Some(origin) = child_of(&import).filter(|child| children.contains(child)) {
                graph
                    .entry("mod.rs".into())
                    .or_default()
                    .insert(origin.clone());
                origins.insert(import.last().unwrap().clone(), origin);
            }
        }
    }
    for (path, source) in modules {
        let Some(user) = child_of(path) else {
            continue;
        };
        for name in paths_in(path, source, |_| false)
            .iter()
            .filter_map(|path| child_of(path))
        {
            let used = children.get(&name).or(origins.get(&name));
            let used = used.map_or("mod.rs", String::as_str);
            if used != user {
                graph
                    .entry(user.clone())
                    .or_default()
                    .insert(used.to_owned());
            }
        }
    }
    graph
}

/// The modules along one cycle, with the first repeated at the end.
fn find_cycle(graph: &Graph) -> Option<Vec<&str>> {
    // A module that uses none of the others left is in no cycle.
    let mut left: BTreeSet<&str> = graph.keys().map(String::as_str).collect();
    let next_in = |left: &BTreeSet<&str>, module: &str| {
        let mut used = graph[module].iter().map(String::as_str);
        used.find(|used| left.contains(used))
    };
    while let Some(&leaf) = left.iter().find(|module| next_in(&left, module).is_none()) {
        left.remove(leaf);
    }
    let mut trail = vec![*left.first()?];
    loop {
        let next = next_in(&left, trail.last()?)?;
        let start = trail.iter().position(|&module| module == next);
        trail.push(next);
        if let Some(start) = start {
            return Some(trail.split_off(start));
        }
    }
}

fn source() -> Vec<(ItemPath, String)> {
    modules_below(&Path::new(ROOT).join("src"), &[])
}

#[test]
fn there_are_few_folders() {
    let entries = fs::read_dir(Path::new(ROOT).join("src")).unwrap();
    let mut folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    folders.retain(|path| path.is_dir());
    assert!((1..=MOST_FOLDERS).contains(&folders.len()), "{folders:#?}");
}

#[test]
fn the_folders_form_no_cycle() {
    let graph = graph_below(&[], &source());
    for (user, used) in [("cli", "capture"), ("agent", "formats"), ("sys", "base")] {
        assert!(graph[user].contains(used), "{user} uses {used}: {graph:#?}");
    }
    assert_eq!(find_cycle(&graph), None);
}

#[test]
fn the_agents_modules_form_no_cycle() {
    let graph = graph_below(&["agent"], &source());
    for (user, used) in [("entry", "lifecycle"), ("code", "sink"), ("sink", "log")] {
        assert!(graph[user].contains(used), "{user} uses {used}: {graph:#?}");
    }
    assert_eq!(find_cycle(&graph), None);
}

#[test]
fn a_made_up_cycle_is_found_through_every_kind_of_path() {
    let cycle_with = |last_source: &str| {
        let modules = [
            ("top", "pub use c::Hidden;"),
            ("top::a", "use super::{leaf as other, b::{self, B}};"),
            ("top::b::inner", "fn f() { super::super::Hidden::new(); }"),
            ("top::c", last_source),
            ("top::leaf", "// crate::top::a"),
        ];
        let modules = modules.map(|(path, source)| {
            (
                path.split("::").map(String::from).collect(),
                source.to_owned(),
            )
        });
        find_cycle(&graph_below(&["top"], &modules)).map(|cycle| cycle.join(" "))
    };
    assert_eq!(cycle_with("use crate::top::a::A;").unwrap(), "a b c a");
    assert_eq!(cycle_with("mod tests {\n use crate::top::a::A;\n}"), None);
}
