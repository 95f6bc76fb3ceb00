//! No source file imports, directly or through others, a file that imports it. So each crate can be
//! read from the bottom up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use crate::sandbox::repository;

/// The source text of each module, by its path, such as `commands::run`. The root's path is empty.
type Modules = BTreeMap<Vec<String>, String>;

fn read_modules(folder: &Path, module: &[String], modules: &mut Modules) {
    for entry in fs::read_dir(folder).unwrap() {
        let file = entry.unwrap().path();
        let stem = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_index = ["mod", "main", "lib"].contains(&stem.as_str());
        let own = [module, &[stem]].concat();
        if file.is_dir() {
            read_modules(&file, &own, modules);
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            let path = if is_index { module.to_vec() } else { own };
            modules.insert(path, fs::read_to_string(&file).unwrap());
        }
    }
}

/// The words and punctuation of a file, without its comments and its unit tests.
fn tokens(source: &str) -> VecDeque<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut spaced = String::new();
    for line in code.lines().filter(|line| !line.trim().starts_with("//")) {
        for c in line.replace("::", "§").chars().chain([' ']) {
            if c.is_alphanumeric() || c == '_' {
                spaced.push(c);
            } else {
                spaced.extend([' ', c, ' ']);
            }
        }
    }
    let word = |word: &str| word.replace('§', "::");
    spaced.split_whitespace().map(word).collect()
}

/// Reads one path such as `a::{b, c::d}` from the front of `tokens`, as `a::b` and `a::c::d`.
fn read_paths(tokens: &mut VecDeque<String>) -> Vec<Vec<String>> {
    let first = tokens.pop_front().unwrap_or_default();
    if tokens.front().is_none_or(|next| next != "::") {
        return vec![vec![first]];
    }
    tokens.pop_front();
    let mut rests = Vec::new();
    if tokens.front().is_some_and(|next| next == "{") {
        tokens.pop_front();
        while tokens.front().is_some_and(|next| next != "}") {
            rests.extend(read_paths(tokens));
        }
        tokens.pop_front();
    } else {
        rests = read_paths(tokens);
    }
    let whole = |rest: Vec<String>| [vec![first.clone()], rest].concat();
    let rests = rests.into_iter().filter(|rest| rest[0] != ",");
    rests.map(whole).collect()
}

/// The other modules whose items `module` names.
fn imports(module: &[String], modules: &Modules) -> BTreeSet<Vec<String>> {
    // What the first word of a path can stand for. `use` of a module adds to it.
    let mut starts: BTreeMap<String, Vec<String>> = BTreeMap::new();
    starts.insert("crate".to_owned(), Vec::new());
    starts.insert("self".to_owned(), module.to_vec());
    starts.insert(
        "super".to_owned(),
        module[..module.len().saturating_sub(1)].to_vec(),
    );
    for (name, parent) in modules.keys().filter_map(|path| path.split_last()) {
        if parent == module {
            starts.insert(name.clone(), [module, std::slice::from_ref(name)].concat());
        }
    }
    let (mut tokens, mut found) = (tokens(&modules[module]), BTreeSet::new());
    while !tokens.is_empty() {
        for path in read_paths(&mut tokens) {
            let Some(mut full) = starts.get(&path[0]).filter(|_| path.len() > 1).cloned() else {
                continue;
            };
            for word in &path[1..] {
                match word.as_str() {
                    "super" => drop(full.pop()),
                    "self" => {}
                    _ => full.push(word.clone()),
                }
            }
            if let Some(name) = full.last().filter(|_| modules.contains_key(&full)) {
                starts.insert(name.clone(), full.clone());
                continue;
            }
            while !modules.contains_key(&full) {
                full.pop();
            }
            found.insert(full);
        }
    }
    found.remove(module);
    found
}

/// The shortest circle through each module that is in one, as `a -> b -> a`.
fn circles(modules: &Modules) -> BTreeSet<String> {
    let graph: BTreeMap<_, _> = (modules.keys())
        .map(|module| (module, imports(module, modules)))
        .collect();
    let mut found = BTreeSet::new();
    for start in modules.keys() {
        let (mut walks, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut walk) = walks.pop_front() {
            let next = &graph[walk[walk.len() - 1]];
            if next.contains(start) {
                let least = (0..walk.len()).min_by_key(|at| walk[*at]).unwrap();
                walk.rotate_left(least);
                let name = |module: &&Vec<String>| format!("crate::{}", module.join("::"));
                let names: Vec<_> = walk.iter().chain([&walk[0]]).map(name).collect();
                found.insert(names.join(" -> "));
                break;
            }
            for module in next.iter().filter(|module| seen.insert(*module)) {
                walks.push_back([walk.as_slice(), &[module]].concat());
            }
        }
    }
    found
}

#[test]
fn no_file_imports_a_file_that_imports_it() {
    let mut found = Vec::new();
    for folder in ["cli/src", "reports/src", "rhaii/src"] {
        let mut modules = Modules::new();
        read_modules(&repository(folder), &[], &mut modules);
        assert!(modules.len() > 1, "{folder}");
        let circles = circles(&modules).into_iter();
        found.extend(circles.map(|circle| format!("{folder}: {circle}")));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let modules = |last: &str| -> Modules {
        let files = [
            ("", "mod a; mod b;"),
            (
                "a",
                "use crate::{b::{self, Other}, std}; fn f() { b::c::g(); }",
            ),
            ("b", "mod c; struct Other;"),
            ("b c", last),
        ];
        let path = |name: &str| name.split_whitespace().map(str::to_owned).collect();
        files
            .map(|(name, text)| (path(name), text.to_owned()))
            .into()
    };
    assert!(circles(&modules("// crate::a::f\nuse super::Other;")).is_empty());
    assert_eq!(
        Vec::from_iter(circles(&modules("fn g() { super::super::a::f() }"))),
        ["crate::a -> crate::b::c -> crate::a"]
    );
}
