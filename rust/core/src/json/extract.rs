//! Finding the JSON in a single answer that may have prose around it.

use std::collections::HashSet;

use super::fence;
use super::lexer::Stop;
use super::mending::mend;
use super::tape::{Tape, Value};
use super::token::Type;
use crate::chars;

impl Tape {
    /// The object or array that `text` is, or else its longest bracketed span, if that parses.
    /// With `scalars`, a text that is one string, number or boolean counts too.
    pub fn extract<'a>(&'a mut self, text: &'a [u8], scalars: bool) -> Option<Value<'a>> {
        let text = fence::strip(text);
        if self.parser(text).document()
            && (scalars || matches!(self.tokens[0].kind, Type::Array | Type::Object))
        {
            return Some(self.value(text, 0));
        }
        let spans = balanced_spans(text, b'{', b'}').chain(balanced_spans(text, b'[', b']'));
        // `min_by_key` keeps the first of equals, as the rule for ties asks.
        self.parse(spans.min_by_key(|span| std::cmp::Reverse(chars::count(span)))?)
    }
}

fn balanced_spans(text: &[u8], opener: u8, closer: u8) -> impl Iterator<Item = &[u8]> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + memchr::memchr(opener, &text[end..])?;
        end = balanced_end(text, start, &[opener], &[closer])?;
        Some(&text[start..end])
    })
}

/// The position after the bracket that closes the one at `at`, passing over quoted strings.
pub fn balanced_end(text: &[u8], mut at: usize, openers: &[u8], closers: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        let byte = *text.get(at)?;
        at += 1;
        if byte == b'"' {
            loop {
                at += memchr::memchr2(b'"', b'\\', text.get(at..)?)? + 1;
                if text[at - 1] == b'"' {
                    break;
                }
                at += 1;
            }
        } else if openers.contains(&byte) {
            depth += 1;
        } else if closers.contains(&byte) {
            depth -= 1;
            if depth == 0 {
                return Some(at);
            }
        }
    }
}

/// What a careful reading finds in a single answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extracted {
    /// No JSON.
    Nothing,
    /// One document.
    Sound,
    /// The first of two that disagree.
    Unclear,
    /// JSON that cannot be read, with its fault at this position.
    Damaged(usize),
}

/// A document in prose: its text as mended, its length as written, and any fault.
struct Candidate {
    json: Vec<u8>,
    length: usize,
    fault: Option<usize>,
}

impl Tape {
    /// Like [`Tape::extract`], but it mends what has one reading, and notices a second document
    /// that disagrees. `scratch` may hold the value's text.
    pub fn extract_carefully<'a>(
        &'a mut self,
        text: &'a [u8],
        scalars: bool,
        scratch: &'a mut Vec<u8>,
    ) -> (Extracted, Option<Value<'a>>) {
        let whole = fence::strip(text);
        if self.parser(whole).document()
            && (scalars || matches!(self.tokens[0].kind, Type::Array | Type::Object))
        {
            return (Extracted::Sound, Some(self.value(whole, 0)));
        }
        let mut found = candidates(text);
        // Where there are braces, a list of numbers is a footnote.
        if text.contains(&b'{') {
            found.retain(|each| !matches!(each.json[..], [b'[', b'0'..=b'9', ..]));
        }
        let longest = (0..found.len()).min_by_key(|&at| std::cmp::Reverse(found[at].length));
        let Some(longest) = longest else {
            return (Extracted::Nothing, None);
        };
        if let Some(fault) = found[longest].fault {
            return (Extracted::Damaged(fault), None);
        }
        let own: HashSet<_> = self.subjects(&found[longest].json).into_iter().collect();
        let rival = (0..found.len()).find(|&at| match &found[at] {
            Candidate { fault: Some(_), .. } => at > longest,
            Candidate { json, .. } => {
                *json != found[longest].json && self.subjects(json).iter().any(|s| own.contains(s))
            }
        });
        *scratch = found
            .swap_remove(rival.unwrap_or(longest).min(longest))
            .json;
        let outcome = rival.map_or(Extracted::Sound, |_| Extracted::Unclear);
        (outcome, self.parse(scratch))
    }

    /// What a document speaks of: an object's keys, or the kind of an array's first element.
    fn subjects(&mut self, json: &[u8]) -> Vec<Vec<u8>> {
        match (json, self.parse(json)) {
            ([b'[', first @ (b'"' | b'{' | b'['), ..], _) => vec![vec![0, *first]],
            ([b'[', ..], _) => vec![vec![0]],
            (_, root) => root.map_or(Vec::new(), |root| {
                root.members().map(|(key, _)| key.raw().to_vec()).collect()
            }),
        }
    }
}

fn candidates(text: &[u8]) -> Vec<Candidate> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(hop) = memchr::memchr2(b'{', b'[', &text[at..]) {
        let (start, mut json) = (at + hop, Vec::new());
        let fault = match mend(text, start, &mut json) {
            Ok(end) => {
                at = end;
                None
            }
            Err(Stop::BadByte(fault)) => Some(fault as usize),
            Err(Stop::Cut) => Some(text.len()),
        };
        if let Some(fault) = fault {
            at = fault.max(start + 1);
            if !json.contains(&b':') && !json.contains(&b',') {
                continue; // a bracket in prose
            }
            // What lies inside a damaged document is no answer of its own.
            at = at.max(balanced_end(text, start, b"{[", b"}]").unwrap_or(text.len()));
        }
        let length = chars::count(&text[start..at]);
        found.push(Candidate {
            json,
            length,
            fault,
        });
    }
    found
}
