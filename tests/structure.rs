//! Reads the sources, and holds them to the code map of `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use petgraph::graphmap::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module imports only from those that follow it here.
const LAYERS: [&str; 16] = [
    "main", "cli", "sidekiq", "web", "overview", "sweeper", "ops", "engine", "store", "job", "sql", "plan", "text",
    "config", "pg", "error",
];

/// The demo plays an application, with tables of its own.
const PLACES_FOR_STATEMENTS: [&str; 4] = ["sql", "store", "pg", "cli::demo"];

/// How a statement begins. A message may name one, but in backquotes or after other words.
const STATEMENTS: [&str; 16] = [
    "SELECT ",
    "WITH ",
    "INSERT INTO",
    "UPDATE ",
    "DELETE FROM",
    "MERGE ",
    "CREATE TABLE",
    "CREATE TRIGGER",
    "CREATE OR REPLACE",
    "ALTER ",
    "DROP ",
    "TRUNCATE ",
    "LOCK TABLE",
    "VACUUM ",
    "ANALYZE ",
    "EXPLAIN ",
];

type Segments = Vec<String>;

/// One file, without its tests.
#[derive(Default)]
struct Module {
    uses: Vec<Segments>,
    /// Outside `use` items, those that begin with `crate` or `super`.
    paths: Vec<Segments>,
    strings: Vec<String>,
}

type Modules = BTreeMap<Segments, Module>;

static MODULES: LazyLock<Modules> = LazyLock::new(|| {
    let mut modules = Modules::new();
    read_directory(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
});

fn read_directory(directory: &Path, parent: &[String], modules: &mut Modules) {
    for entry in directory.read_dir().unwrap() {
        let file = entry.unwrap().path();
        let stem = file.file_stem().unwrap().to_str().unwrap();
        let name = if matches!(stem, "mod" | "lib") { parent.to_vec() } else { [parent, &[stem.to_owned()]].concat() };
        if file.is_dir() {
            read_directory(&file, &name, modules);
        } else if file.extension().is_some_and(|it| it == "rs") && !matches!(stem, "tests" | "fuzz") {
            modules.insert(name, Module::parse(&std::fs::read_to_string(&file).unwrap()));
        }
    }
}

impl Module {
    fn parse(source: &str) -> Self {
        let mut module = Self::default();
        module.read(source.parse().unwrap());
        module
    }

    fn read(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = tokens.as_slice();
        while !rest.is_empty() {
            rest = match rest {
                [TokenTree::Punct(hash), TokenTree::Group(attribute), after @ ..] if hash.as_char() == '#' => {
                    let text = attribute.stream().to_string().replace(' ', "");
                    if text == "test" || text == "cfg(test)" { past_item(after) } else { after }
                }
                [TokenTree::Ident(word), after @ ..] if word == "use" => read_path(Vec::new(), after, &mut self.uses),
                [TokenTree::Ident(word), TokenTree::Punct(_), ..] if word == "crate" || word == "super" => {
                    read_path(Vec::new(), rest, &mut self.paths)
                }
                [TokenTree::Group(group), after @ ..] => {
                    self.read(group.stream());
                    after
                }
                [TokenTree::Literal(literal), after @ ..] => {
                    self.strings.extend(literal.to_string().split_once('"').map(|(_, text)| text.to_owned()));
                    after
                }
                _ => &rest[1..],
            };
        }
    }
}

/// Reads `a::b`, or `a::{b, c::d}`, and returns what follows it.
fn read_path<'a>(mut path: Segments, tokens: &'a [TokenTree], found: &mut Vec<Segments>) -> &'a [TokenTree] {
    match tokens {
        [TokenTree::Ident(name), TokenTree::Punct(colon), _, after @ ..] if colon.as_char() == ':' => {
            path.push(name.to_string());
            read_path(path, after, found)
        }
        [TokenTree::Group(list), after @ ..] => {
            let list = Vec::from_iter(list.stream());
            for branch in list.split(|token| token.to_string() == ",").filter(|branch| !branch.is_empty()) {
                read_path(path.clone(), branch, found);
            }
            after
        }
        [last, after @ ..] => {
            path.extend(Some(last.to_string()).filter(|name| name != "self"));
            found.push(path);
            after
        }
        [] => tokens,
    }
}

fn past_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let end = tokens.iter().position(|token| match token {
        TokenTree::Group(body) => body.delimiter() == Delimiter::Brace,
        other => other.to_string() == ";",
    });
    end.map_or(&[], |end| &tokens[end + 1..])
}

/// The module that defines what `path` names in `from`, through any re-exports. For another crate's it is `from`.
fn resolve(modules: &Modules, from: &[String], path: &[String]) -> Segments {
    let Some((first, rest)) = path.split_first() else { return from.to_vec() };
    let child = [from, std::slice::from_ref(first)].concat();
    match first.as_str() {
        "crate" => resolve(modules, &[], rest),
        "super" => resolve(modules, &from[..from.len() - 1], rest),
        "self" => resolve(modules, from, rest),
        _ if modules.contains_key(&child) => resolve(modules, &child, rest),
        _ => match modules[from].uses.iter().find(|import| import.last() == Some(first) && import[0] != *first) {
            Some(import) => resolve(modules, from, &[import, rest].concat()),
            None => from.to_vec(),
        },
    }
}

/// Who imports whom among the children of one module, each with all that is below it, and one file that does.
/// A module and its own children are one unit, so they may use each other.
fn imports(modules: &Modules) -> BTreeMap<(String, String), String> {
    let mut imports = BTreeMap::new();
    for (from, module) in modules {
        for to in module.uses.iter().chain(&module.paths).map(|path| resolve(modules, from, path)) {
            if let Some(fork) = from.iter().zip(&to).position(|(ours, theirs)| ours != theirs) {
                let example = format!("{} imports {}", from.join("::"), to.join("::"));
                imports.entry((from[..=fork].join("::"), to[..=fork].join("::"))).or_insert(example);
            }
        }
    }
    imports
}

/// The imports that are part of a cycle.
fn cycles(modules: &Modules) -> Vec<String> {
    let imports = imports(modules);
    let graph: DiGraphMap<&str, &String> = imports.iter().map(|((from, to), it)| (&**from, &**to, it)).collect();
    let within = |cycle: Vec<&str>| -> Vec<String> {
        let edges = graph.all_edges().filter(|(from, to, _)| cycle.contains(from) && cycle.contains(to));
        edges.map(|(from, to, example)| format!("{from} -> {to}: {example}")).collect()
    };
    petgraph::algo::kosaraju_scc(&graph).into_iter().flat_map(within).collect()
}

fn imports_from_above(modules: &Modules) -> Vec<String> {
    let depth = |name: &str| {
        LAYERS.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("give `{name}` a place in LAYERS"))
    };
    let between_layers = imports(modules).into_iter().filter(|((from, _), _)| !from.contains("::"));
    between_layers.filter(|((from, to), _)| depth(from) > depth(to)).map(|(_, example)| example).collect()
}

fn stray_statements(modules: &Modules) -> BTreeSet<String> {
    let is_statement = |text: &&String| {
        text.ends_with(".sql\"") || STATEMENTS.iter().any(|start| text.trim_start_matches('(').starts_with(start))
    };
    let mut strays = BTreeSet::new();
    for (name, module) in modules {
        let name = name.join("::");
        if !PLACES_FOR_STATEMENTS.iter().any(|place| name == *place || name.starts_with(&format!("{place}::"))) {
            strays.extend(module.strings.iter().filter(is_statement).map(|text| format!("{name}: {text:.60}")));
        }
    }
    strays
}

#[track_caller]
fn assert_none(problem: &str, found: impl IntoIterator<Item = String>) {
    let found: Vec<String> = found.into_iter().collect();
    assert!(found.is_empty(), "{problem}:\n{}", found.join("\n"));
}

#[test]
fn no_modules_import_each_other() {
    assert_none("these imports form cycles", cycles(&MODULES));
}

#[test]
fn imports_point_down_the_layers() {
    assert_none("these imports point up", imports_from_above(&MODULES));
}

#[test]
fn statements_are_written_in_their_places() {
    let advice = "statements on users' tables belong in sql/, on pgsweep's in store/, and on the catalog in pg/";
    assert_none(advice, stray_statements(&MODULES));
}

#[test]
fn each_kind_of_fault_is_found() {
    let sources = [
        ("", "pub use engine::Stage;"),
        ("engine", "pub use a::{Pacer, Stage};"),
        ("engine::a", "fn f() { super::b::g(\"SELECT 1\") } #[test] fn t() { g(\"DROP TABLE t\") }"),
        ("engine::b", "use crate::{pg, engine::{self, Pacer}};"),
        ("pg", "/** SELECT */ const ONE: &str = \"SELECT 1\";"),
        ("plan", "use crate::Stage;"),
    ];
    let name = |name: &str| name.split_terminator("::").map(str::to_owned).collect();
    let modules = Modules::from(sources.map(|(path, source)| (name(path), Module::parse(source))));
    assert_eq!(
        cycles(&modules),
        ["engine::a -> engine::b: engine::a imports engine::b", "engine::b -> engine::a: engine::b imports engine::a"]
    );
    assert_eq!(imports_from_above(&modules), ["plan imports engine::a"]);
    assert_eq!(stray_statements(&modules), BTreeSet::from(["engine::a: SELECT 1\"".to_owned()]));
}

/// Under `standard_conforming_strings = off`, a backslash between plain quotes would be an escape.
#[test]
fn no_sql_file_has_a_backslash_in_a_plain_string() {
    let mut unread = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "sql") {
            let text = std::fs::read_to_string(&path).unwrap().replace("$_$", "$$");
            let outside_dollars: String = text.split("$$").step_by(2).collect();
            assert!(!outside_dollars.contains('\\'), "{path:?} needs dollar quotes");
        }
    }
}
