//! Reading the config file.

use std::{fs::File, io::Read, path::Path};

use super::options::Options;
use crate::error::{Error, IoContext, Result};

const MAX_BYTES: u64 = 16 << 20;

/// Relative paths in the file are taken from its own directory.
pub fn read(path: &Path) -> Result<Options> {
    let reading = || format!("read the config file {}", path.display());
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).doing(reading)?;
    let mut options = parse(&bytes).map_err(|error| error.at(path.display()))?;
    let dir = std::path::absolute(path).doing(reading)?.with_file_name("");
    options.paths_mut().for_each(|path| *path = dir.join(&*path));
    Ok(options)
}

fn parse(bytes: &[u8]) -> Result<Options> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid("the file is larger than 16 MiB"));
    }
    let text = crate::text::decode(bytes)?;
    // The parser's own display would quote the line, which may hold a password that someone put there.
    toml::from_str(&text).map_err(|error| {
        let explained =
            unknown_key(error.message()).unwrap_or_else(|| Error::invalid(without_type_names(error.message())));
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else { return explained };
        let index = before.matches('\n').count();
        let pasted = ['\u{a0}', '\u{200b}', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'];
        let explained = explained.at(format_args!("line {}", index + 1));
        match text.lines().nth(index).is_some_and(|line| line.contains(pasted)) {
            true => explained.remedy("The line holds curly quotes or a special space: type plain ones in their place"),
            false => explained,
        }
    })
}

fn without_type_names(message: &str) -> String {
    match message.trim().rsplit_once("expected ") {
        Some((before, "usize" | "u32" | "u64")) => format!("{before}expected a whole number from 0, without quotes"),
        _ => message.trim().to_owned(),
    }
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`".
fn unknown_key(message: &str) -> Option<Error> {
    let (key, expected) = message.strip_prefix("unknown field `")?.split_once("`, expected")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let written = key.to_lowercase().replace('-', "_");
    let likeness = |known: &str| strsim::jaro_winkler(&written, known);
    let nearest = known.iter().copied().max_by(|one, other| likeness(one).total_cmp(&likeness(other)))?;
    let remedy = match written.as_str() {
        "password" | "token" => "Keep it in a file or an environment variable, and name that here".to_owned(),
        _ if likeness(nearest) >= 0.85 => format!("Perhaps you meant `{nearest}`"),
        _ => format!("The keys here are {}", known.join(", ")),
    };
    Some(Error::invalid(format!("unknown key `{key}`")).remedy(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::spec::values::Size;

    fn refusal(text: &str) -> String {
        parse(text.as_bytes()).err().unwrap().to_string()
    }

    #[test]
    fn windows_files_are_read() {
        let text = "\u{feff}memory = \"1GiB\"\r\nallow_host = \"é\"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let options = parse(bytes).unwrap();
            assert_eq!((options.memory, options.allow_host), (Some(Size(1 << 30)), vec!["é".to_owned()]));
        }
    }

    #[test]
    fn an_unknown_key_is_placed_and_corrected() {
        assert_eq!(refusal("\nSpill-Dir = 'x'"), "line 2: unknown key `Spill-Dir`. Perhaps you meant `spill_dir`.");
        assert!(refusal("[[captures.a.rules]]\ntabel = 'x'").ends_with("meant `table`."));
        assert!(refusal("[captures.a]\nzzz = 1").contains("source, start_scn, start, parameters, rules"));
    }

    #[test]
    fn a_quoted_number_is_explained() {
        assert!(refusal("max_captures = '5'").ends_with("expected a whole number from 0, without quotes"));
    }

    #[test]
    fn what_a_word_processor_did_is_named() {
        for text in ["data =\u{a0}'x'", "data = \u{201c}x\u{201d}"] {
            assert!(refusal(text).contains("curly quotes or a special space"), "{}", refusal(text));
        }
    }

    #[test]
    fn a_misplaced_password_is_not_repeated() {
        for text in ["[secrets.a]\npassword = 'sesame'", "[secrets.a]\npassword = sesame"] {
            assert!(!refusal(text).contains("sesame"), "{}", refusal(text));
        }
    }

    #[test]
    fn the_examples_in_the_docs_are_valid() {
        let page = include_str!("../../../docs/operating.md");
        let examples: Vec<_> = page.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty());
        examples.iter().for_each(|example| drop(parse(example.as_bytes()).unwrap()));
    }
}
