//! The rules for rows, tags and entities, written with regular expressions and no care for speed.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

const SPACE: &str = r"[ \t-\r]";
const WIDE_SPACE: &str = r"[ \t-\r\u1680\u2000-\u2006\u2008-\u200A\u2028\u2029\u205F\u3000]";

/// Short, in mixed case, with both letters that have a second folding, and over 16 bytes.
pub const TAGS: [&str; 3] = ["a", "Ask", "a.rather-long_name"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

pub fn unescape(text: &[u8]) -> Vec<u8> {
    static ENTITY: LazyLock<Regex> = LazyLock::new(|| regex("&(amp|lt|gt|quot|apos);"));
    let character = |entity: &Captures| match &entity[1] {
        b"amp" => "&",
        b"lt" => "<",
        b"gt" => ">",
        b"quot" => "\"",
        _ => "'",
    };
    ENTITY.replace_all(text, character).into_owned()
}

/// The slots, and whether a row opened inside another.
pub fn split_rows(text: &[u8], m: usize) -> (Vec<Option<&[u8]>>, bool) {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        regex(&format!(
            "(?i-u)<{SPACE}*(/?){SPACE}*row[_-]?([0-9]+)([^>]*)>"
        ))
    });
    static CLOSER: LazyLock<Regex> = LazyLock::new(|| regex(&format!("<{WIDE_SPACE}*/")));
    let mut slots = std::collections::HashMap::<i32, &[u8]>::new();
    let (mut open, mut start, mut nesting) = (None, 0, false);
    for marker in MARKER.captures_iter(text) {
        let Ok(id) = str::from_utf8(&marker[2]).unwrap().parse() else {
            continue;
        };
        let closes = !marker[1].is_empty() || CLOSER.is_match(&marker[3]);
        if closes && open == Some(id) {
            let slot = slots.entry(id).or_default();
            if slot.iter().all(|byte| b" \t\r\n".contains(byte)) {
                *slot = &text[start..marker.get_match().start()];
            }
            open = None;
        } else if !closes && open != Some(id) {
            if let Some(outer) = open.replace(id) {
                slots.remove(&outer);
                nesting = true;
            }
            start = marker.get_match().end();
        }
    }
    let slot = |id| slots.get(&id).copied().filter(|_| open != Some(id));
    ((1..=m as i32).map(slot).collect(), nesting)
}

/// The value of each of the first `count` of [`TAGS`].
pub fn parse_tags(text: &[u8], count: usize) -> Vec<Option<Vec<u8>>> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        TAGS.map(|tag| {
            let name = format!("(?iu:{})", regex::escape(tag));
            let opener = format!("<{SPACE}*{name}(?:{SPACE}[^>]*)?>");
            let closer = format!("</{SPACE}*{name}{SPACE}*>");
            regex(&format!("(?s-u){opener}{SPACE}*(.*?){SPACE}*{closer}"))
        })
    });
    let value = |pattern: &Regex| Some(unescape(&pattern.captures(text)?[1]));
    PATTERNS[..count].iter().map(value).collect()
}
