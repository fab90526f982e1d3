//! Every relative link of the manual, and every page that other files cite, must exist.

use std::{
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The text files at or below these paths of the repository, with their content.
fn files(paths: &[&str]) -> Vec<(PathBuf, String)> {
    let mut waiting: Vec<_> = paths.iter().map(|path| Path::new(ROOT).join(path)).collect();
    let mut found = Vec::new();
    while let Some(path) = waiting.pop() {
        if path.is_dir() {
            waiting.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if let Ok(text) = String::from_utf8(fs::read(&path).unwrap()) {
            found.push((path, text));
        }
    }
    found
}

pub fn pages() -> Vec<(PathBuf, String)> {
    files(&["README.md", "CONTRIBUTING.md", "docs"])
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(' ', "-").chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// `link` is a path from `dir`, an anchor in `page`, or a path with an anchor.
fn resolves(link: &str, dir: &Path, page: &Path) -> bool {
    let Some((path, anchor)) = link.split_once('#') else {
        return dir.join(link).exists();
    };
    let target = if path.is_empty() { page.to_owned() } else { dir.join(path) };
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor))
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            if !resolves(link, path.parent().unwrap(), &path) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn every_cited_page_exists() {
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/.-_#".contains(c);
    let mut cited = 0;
    for (path, text) in files(&["benches", "deploy", "examples", "proto", "scripts", "src", "tests"]) {
        let words = text.split(|c| !is_in_path(c)).map(|word| word.trim_end_matches('.'));
        for page in words.filter(|word| word.starts_with("docs/") || word.starts_with("CONTRIBUTING.md")) {
            assert!(resolves(page, Path::new(ROOT), &path), "{} cites {page}", path.display());
            cited += 1;
        }
    }
    assert!(cited > 0);
}
