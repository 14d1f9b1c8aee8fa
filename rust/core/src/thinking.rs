//! Taking a model's thinking, and the drafts in it, off the front of its reply.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::chars::{is_blank, skip};
use crate::marker::{self, Reading};

const BLOCKS: [(&[u8], &[u8]); 4] = [
    (b"<think>", b"</think>"),
    (b"<thinking>", b"</thinking>"),
    (b"<mm:think>", b"</mm:think>"),
    (b"[THINK]", b"[/THINK]"),
];

/// Every closer holds one of these, and so does every opener.
static SIGNS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["think", "THINK"].map(Finder::new));

/// The reply that follows any thinking. Thinking that never closes is all of the text.
///
/// A thinking tag that `own` holds belongs to the job, and is left alone.
///
/// ```
/// assert_eq!(rowpack_core::without_thinking(b"Good? No.</think> bad", b""), b"bad");
/// ```
#[inline]
pub fn without_thinking<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    if SIGNS.iter().all(|sign| sign.find(text).is_none()) {
        return text;
    }
    strip(text, own)
}

fn strip<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    let holds = |text, tag| memmem::find(text, tag).is_some();
    let blocks =
        BLOCKS.map(|block| (!holds(own, block.0) && !holds(own, block.1)).then_some(block));
    let mut rest = text;
    loop {
        let start = &rest[skip(rest, 0, is_blank)..];
        let mut known = blocks.iter().flatten();
        let Some((_, closer)) = known.find(|(opener, _)| start.starts_with(opener)) else {
            break;
        };
        let end = memmem::find(start, closer).map_or(start.len(), |at| at + closer.len());
        rest = &start[skip(start, end, is_blank)..];
    }
    if rest.len() < text.len() {
        return rest;
    }
    // A chat template may have opened the block, so that only its end shows.
    let ends = blocks.iter().flatten().filter_map(|(opener, closer)| {
        let at = memmem::find(text, closer)?;
        let (before, after) = (&text[..at], &text[at + closer.len()..]);
        (!holds(before, opener) && !is_inside_answer(before, after)).then_some(at + closer.len())
    });
    ends.min()
        .map_or(text, |end| &text[skip(text, end, is_blank)..])
}

/// Whether what stands between these is part of a tag's value, a string or a numbered line.
fn is_inside_answer(before: &[u8], after: &[u8]) -> bool {
    let line_before = &before[memchr::memrchr(b'\n', before).map_or(0, |at| at + 1)..];
    let line_after = &after[..memchr::memchr(b'\n', after).unwrap_or(after.len())];
    let next_tag = memchr::memchr(b'<', after).map(|at| &after[at..]);
    let next_marker =
        memchr::memchr_iter(b'<', after).find_map(|at| match marker::read(after, at) {
            Reading::Marker { closes, .. } => Some(closes),
            Reading::Unfinished => Some(false),
            Reading::Other => None,
        });
    next_tag.is_some_and(|tag| tag.starts_with(b"</"))
        || next_marker == Some(true)
        || (has_odd_quotes(line_before) && has_odd_quotes(line_after))
        || leading_number(line_before).is_some_and(|number| {
            let next_line = after.get(line_after.len() + 1..).unwrap_or_default();
            let restarts = leading_number(line_after) == Some(1);
            !restarts && leading_number(next_line) == Some(number + 1)
        })
}

fn leading_number(line: &[u8]) -> Option<u64> {
    let digits = &line[..skip(line, 0, |byte| byte.is_ascii_digit())];
    Some(str::from_utf8(digits).ok()?.parse::<u32>().ok()?.into())
}

fn has_odd_quotes(line: &[u8]) -> bool {
    let (mut is_odd, mut is_escaped) = (false, false);
    for &byte in line {
        is_odd ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    is_odd
}
