//! The layout that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Lowest first.
const LAYERS: &str = "clock payload rules db transaction tables redis project model coord ledger broker commit store \
    handler dispatch upkeep worker manage doctor supervise";

/// Each module's path, and its source without comments and tests.
type Sources = BTreeMap<Vec<String>, String>;

fn read(folder: &Path, path: &[String], sources: &mut Sources) {
    for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = [path, &[name.clone()][..]].concat();
        if file.is_dir() {
            read(&file, &own, sources);
        } else if file.extension().unwrap() == "rs" && !["tests", "main"].contains(&&*name) {
            let text = std::fs::read_to_string(file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ");
            sources.insert(if name == "mod" || name == "lib" { path.into() } else { own }, code);
        }
    }
}

/// The paths that `text` starts with: one, or several for `a::{b, c::d}`. It moves past them.
fn paths(text: &mut &str) -> Vec<Vec<String>> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('{') {
        *text = rest;
        let mut all = Vec::new();
        loop {
            all.extend(paths(text));
            let end = text.find([',', '}']).unwrap();
            let is_last = text[end..].starts_with('}');
            *text = &text[end + 1..];
            if is_last {
                return all;
            }
        }
    }
    let (word, rest) = text.split_at(text.find(|c: char| !(c.is_alphanumeric() || c == '_')).unwrap_or(text.len()));
    *text = rest.strip_prefix("::").unwrap_or(rest);
    match rest.starts_with("::") {
        _ if word.is_empty() => Vec::new(),
        true => paths(text).into_iter().map(|tail| [vec![word.into()], tail].concat()).collect(),
        false => vec![vec![word.into()]],
    }
}

fn paths_after(source: &str, start: &str) -> Vec<Vec<String>> {
    let found = source.match_indices(start).filter(|(at, _)| !source[..*at].ends_with("::"));
    found.flat_map(|(at, _)| paths(&mut &source[at + start.len()..])).collect()
}

/// The module that defines what `path` names, through any `pub use`.
fn definer(sources: &Sources, path: &[String]) -> Vec<String> {
    let length = (0..=path.len()).rev().find(|length| sources.contains_key(&path[..*length])).unwrap();
    let (module, name) = (&path[..length], path.get(length));
    let exported = paths_after(&sources[module], "pub use ").into_iter().find(|export| export.last() == name);
    match exported.map(|export| [module, &export].concat()) {
        Some(inner) if sources.contains_key(&inner[..=length]) => definer(sources, &inner),
        _ => module.into(),
    }
}

/// Each module, with those that it names through `crate::` or `super::`, and its own children.
fn imports() -> BTreeMap<Vec<String>, BTreeSet<Vec<String>>> {
    let mut sources = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    let named = |(module, source): (&Vec<String>, &String)| {
        let relative = paths_after(source, "super::").into_iter().map(|path| {
            let ups = path.iter().take_while(|part| *part == "super").count();
            [&module[..module.len() - 1 - ups], &path[ups..]].concat()
        });
        let used = paths_after(source, "crate::").into_iter().chain(relative).map(|path| definer(&sources, &path));
        let children = sources.keys().filter(|child| child.len() == module.len() + 1 && child.starts_with(module));
        let uses = |child: &&Vec<String>| {
            source.replace("pub use ", "pub_use_").contains(&format!(" {}::", child.last().unwrap()))
        };
        (module.clone(), used.chain(children.filter(uses).cloned()).filter(|other| other != module).collect())
    };
    sources.iter().map(named).collect()
}

#[test]
fn each_part_imports_only_those_below_it() {
    let rank = |module: &[String]| match module {
        [core, part, ..] if core == "core" => LAYERS.split(' ').position(|it| it == part).expect("it has a layer"),
        [web, ..] if web == "web" => 100,
        _ => 101,
    };
    let imports = imports();
    let upward = imports.iter().filter(|(module, _)| module.len() > 1).flat_map(|(module, used)| {
        used.iter()
            .filter(|other| rank(other) > rank(module))
            .map(|other| format!("{} > {}", module.join("::"), other.join("::")))
    });
    assert_eq!(Vec::from_iter(upward), [""; 0]);
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 1000, "the imports were not found");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    // Whatever imports nothing that is left, or is imported by nothing that is left, is in no circle.
    loop {
        let before = left.clone();
        left.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|its| its.contains(module))
        });
        if left == before {
            break;
        }
    }
    let circles = left.iter().map(|(module, used)| {
        format!("{} > {:?}\n", module.join("::"), Vec::from_iter(used.iter().map(|it| it.join("::"))))
    });
    assert!(left.is_empty(), "{}", String::from_iter(circles));
}
