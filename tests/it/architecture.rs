//! Holds the source to the table of modules in docs/architecture.md.

use std::{collections::BTreeSet, fs, path::Path};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const PAGE: &str = include_str!("../../docs/architecture.md");

/// Each module with what it may use, from top to bottom.
fn table() -> Vec<(&'static str, Vec<&'static str>)> {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with("| Module |")).skip(2);
    let quoted = |cell: &'static str| cell.split('`').skip(1).step_by(2).collect::<Vec<_>>();
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').collect();
        (quoted(cells[1])[0], quoted(cells[3]))
    };
    lines.take_while(|line| line.starts_with('|')).map(row).collect()
}

/// What a crate's code holds, apart from the items under `#[cfg(test)]`.
#[derive(Default)]
struct Source {
    modules: BTreeSet<Vec<String>>,
    /// A module, and a path in it that is spelled out from the crate's root.
    paths: BTreeSet<(Vec<String>, Vec<String>)>,
}

impl Source {
    fn read_file(&mut self, module: &[String]) {
        let stem = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/"));
        let files = [stem.with_extension("rs"), stem.join("mod.rs"), stem.join("lib.rs")];
        let text = files.iter().find_map(|file| fs::read_to_string(file).ok());
        self.read(text.unwrap_or_else(|| panic!("{module:?} has no file")).parse().unwrap(), module);
    }

    /// Goes by tokens, so that it sees into macro calls, and not into comments and strings.
    fn read(&mut self, code: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (_, [attribute, item @ ..]) if is(first, '#') && spelled(attribute) == "[cfg(test)]" => {
                    let end = item.iter().position(|token| is(token, ';') || braced(token).is_some());
                    &item[end.map_or(item.len(), |end| end + 1)..]
                }
                (TokenTree::Ident(word), [name, body, after @ ..]) if word == "mod" => {
                    let inner = [module, &[name.to_string()]].concat();
                    match braced(body) {
                        Some(code) => self.read(code, &inner),
                        None => self.read_file(&inner),
                    }
                    self.modules.insert(inner);
                    after
                }
                (TokenTree::Ident(word), [next, ..]) if (word == "crate" || word == "super") && is(next, ':') => {
                    self.read_path(rest, module.to_vec(), module)
                }
                (TokenTree::Group(group), _) => {
                    self.read(group.stream(), module);
                    after
                }
                _ => after,
            };
        }
    }

    /// Reads the path or the tree of paths that `tokens` begin with, and returns what follows it.
    fn read_path<'a>(&mut self, tokens: &'a [TokenTree], mut path: Vec<String>, module: &[String]) -> &'a [TokenTree] {
        let [first, after @ ..] = tokens else { return tokens };
        if let Some(tree) = braced(first) {
            for branch in Vec::from_iter(tree).split(|token| is(token, ',')) {
                self.read_path(branch, path.clone(), module);
            }
            return after;
        }
        match first.to_string().as_str() {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.to_owned()),
        }
        match after {
            [a, b, next, ..] if is(a, ':') && is(b, ':') && !is(next, '<') => self.read_path(&after[2..], path, module),
            _ => {
                self.paths.insert((module.to_vec(), path));
                after
            }
        }
    }

    /// The paths that leave their top-level module, each with the module that has it.
    fn uses(&self) -> Vec<(String, String)> {
        let leaving = self.paths.iter().filter(|(module, path)| !module.is_empty() && module.first() != path.first());
        leaving.map(|(module, path)| (module.join("::"), path.join("::"))).collect()
    }
}

fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn spelled(token: &TokenTree) -> String {
    token.to_string().replace(' ', "")
}

fn braced(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

#[test]
fn modules_use_exactly_what_the_table_says() {
    let (table, mut source) = (table(), Source::default());
    source.read_file(&[]);
    let modules = source.modules.iter().map(|module| module[0].as_str());
    assert_eq!(BTreeSet::from_iter(modules), table.iter().map(|(module, _)| *module).collect());

    let (uses, mut faults) = (source.uses(), Vec::new());
    for (row, (module, allowed)) in table.iter().enumerate() {
        let own = || uses.iter().filter(|(user, _)| is_within(user, module));
        for (user, path) in own().filter(|(_, path)| !allowed.iter().any(|outer| is_within(path, outer))) {
            faults.push(format!("{user} uses {path}, which the table does not allow"));
        }
        for outer in allowed {
            if !table[..row].iter().any(|(above, _)| is_within(outer, above)) {
                faults.push(format!("{outer} does not stand above {module}"));
            } else if !own().any(|(_, path)| is_within(path, outer)) {
                faults.push(format!("{module} does not use {outer}"));
            }
        }
    }
    assert!(faults.is_empty(), "docs/architecture.md and the source disagree:\n{}", faults.join("\n"));
}

#[test]
fn every_way_of_naming_another_module_is_seen() {
    let code = r#"
        use crate::{a::{self, One}, b as other, c::*, own::Thing};
        use super::{sibling, super::d::Two};
        /// [`crate::in_a_comment`]
        pub(super) fn f() { println!("crate::in_a_string {}", crate::e::g::<crate::h::Three>()); }
        #[cfg(test)]
        use crate::{for_tests, too};
        mod inner { use super::super::super::i; }
        #[cfg(test)]
        mod tests { use crate::for_tests; }
        #[cfg(not(test))]
        use crate::j;
    "#;
    let mut source = Source::default();
    source.read(code.parse().unwrap(), &["own".into(), "part".into()]);
    let paths = Vec::from_iter(source.uses().into_iter().map(|(_, path)| path));
    assert_eq!(paths, ["a", "a::One", "b", "c::*", "d::Two", "e::g", "h::Three", "j", "i"]);
}

/// `cargo install --git URL` looks in every directory that is not hidden, and fails if it finds a second program.
#[test]
fn cargo_install_finds_one_package() {
    let mut find = std::process::Command::new("find");
    find.args(". ( -name .?* -o -name target ) -prune -o -name Cargo.toml -print".split(' '));
    let found = crate::support::run(find.current_dir(env!("CARGO_MANIFEST_DIR"))).succeeded();
    assert_eq!(found.stdout, "./Cargo.toml\n");
}
