//! Taking a model's thinking, and the drafts in it, off the front of its reply.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::chars::{is_blank, skip, trim};
use crate::marker::{self, Reading};

/// What opens and closes a block of thinking.
const BLOCKS: [(&str, &str); 14] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<mm:think>", "</mm:think>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>", "<channel|>"),
    ("<|channel|>", FINAL),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|start|>", FINAL),
    ("<reasoning>", "</reasoning>"),
    ("<thought>", "</thought>"),
    ("◁think▷", "◁/think▷"),
    // What opens Cohere's answer is a block with nothing in it.
    ("<|START_RESPONSE|>", "<|START_RESPONSE|>"),
    ("<|START_TEXT|>", "<|START_TEXT|>"),
];
/// A chat template may open one of the first so many itself, so that only its end shows.
const PREOPENED: usize = 8;
/// Every closer of those holds this, a `K` or a bar.
static THINK: LazyLock<Finder> = LazyLock::new(|| Finder::new("think"));

/// gpt-oss's last channel, whose header goes on up to `MESSAGE`.
const FINAL: &str = "<|channel|>final";
const MESSAGE: &[u8] = b"<|message|>";
/// What is left of its first and last headers where a server strips the special tokens.
const STRIPPED_STARTS: [&str; 2] = ["analysis", "assistant"];
const STRIPPED_FINAL: &str = "assistantfinal";

/// Tokens that end a turn, which some servers leave in the text, and what a job's own would follow.
const ENDINGS: [(&str, &str); 14] = [
    ("<start_of_turn>", "<end_of_turn>"),
    ("<|turn>", "<turn|>"),
    ("<bos>", "<eos>"),
    ("<s>", "</s>"),
    ("<|im_start|>", "<|im_end|>"),
    ("<|start_header_id|>", "<|eot_id|>"),
    ("<|start|>", "<|end|>"),
    ("<|start|>", "<|return|>"),
    ("<|startoftext|>", "<|endoftext|>"),
    ("<|begin_of_text|>", "<|end_of_text|>"),
    ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_TEXT|>", "<|END_TEXT|>"),
    ("<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
    ("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
];

fn find(text: &[u8], piece: &str) -> Option<usize> {
    memmem::find(text, piece.as_bytes())
}

fn has_neither(text: &[u8], (opener, closer): (&str, &str)) -> bool {
    find(text, opener).is_none() && find(text, closer).is_none()
}

fn past_blanks(text: &[u8]) -> &[u8] {
    &text[skip(text, 0, is_blank)..]
}

/// [`after_thinking`], and less any tokens that end the turn.
///
/// ```
/// assert_eq!(rowpack_core::without_thinking(b"Good? No.</think> bad<eos>", b""), b"bad");
/// ```
#[inline]
pub fn without_thinking<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    let reply = after_thinking(text, own);
    // A few integers are compared first, since nearly every reply has no such token.
    let tail = reply.trim_ascii_end().last_chunk::<3>();
    match ENDINGS
        .iter()
        .any(|pair| pair.1.as_bytes().last_chunk() == tail)
    {
        true => without_endings(reply, own),
        false => reply,
    }
}

#[inline(never)]
fn without_endings<'a>(mut rest: &'a [u8], own: &[u8]) -> &'a [u8] {
    // A reply may end with two, such as the turn's and the text's.
    for _ in 0..2 {
        let end = rest.trim_ascii_end();
        let is_last = |pair: &&(&str, &str)| end.ends_with(pair.1.as_bytes());
        match ENDINGS.iter().find(is_last) {
            Some(&pair) if has_neither(own, pair) && find(end, pair.0).is_none() => {
                rest = &end[..end.len() - pair.1.len()];
            }
            _ => break,
        }
    }
    rest
}

/// The reply that follows any thinking. Thinking that never closes is all of the text.
///
/// A thinking tag that `own` holds belongs to the job, and is left alone.
#[inline]
pub fn after_thinking<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    let head = past_blanks(text).first_chunk::<3>();
    let may_think = BLOCKS
        .iter()
        .any(|block| block.0.as_bytes().first_chunk() == head)
        || matches!(head, Some(b"ana" | b"ass"))
        || THINK.find(text).is_some()
        || memchr::memchr2(b'K', b'|', text).is_some_and(|at| has_sign(text, at));
    if may_think {
        after_blocks(text, own)
    } else {
        text
    }
}

/// Whether a closer's `K` or bar stands at `from` or later.
#[inline(never)]
fn has_sign(text: &[u8], from: usize) -> bool {
    memchr::memchr2_iter(b'K', b'|', &text[from..]).any(|hop| {
        let upto = &text[..=from + hop];
        upto.ends_with(b"THINK") || upto.ends_with(b"channel|")
    })
}

#[inline(never)]
fn after_blocks<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    let (start, rest) = (past_blanks(text), after_leading(text, own));
    let opens = |word: &&str| start.starts_with(word.as_bytes());
    if rest.len() < text.len() {
        rest
    } else if STRIPPED_STARTS.iter().any(opens)
        && let Some(at) = find(start, STRIPPED_FINAL)
        && find(own, STRIPPED_FINAL).is_none()
    {
        past(start, at, STRIPPED_FINAL)
    } else {
        after_leading(after_preopened(text, own), own)
    }
}

fn after_leading<'a>(mut rest: &'a [u8], own: &[u8]) -> &'a [u8] {
    loop {
        let start = past_blanks(rest);
        let opens = |&&block: &&(&str, &str)| {
            start.starts_with(block.0.as_bytes()) && has_neither(own, block)
        };
        let Some((_, closer)) = BLOCKS.iter().find(opens) else {
            return rest;
        };
        rest = find(start, closer).map_or(&start[start.len()..], |at| past(start, at, closer));
    }
}

/// What follows the `closer` at `at`.
fn past<'a>(text: &'a [u8], at: usize, closer: &str) -> &'a [u8] {
    let rest = &text[at + closer.len()..];
    let header = match closer {
        FINAL => memmem::find(rest, MESSAGE).map_or(rest.len(), |at| at + MESSAGE.len()),
        _ => 0,
    };
    past_blanks(&rest[header..])
}

fn after_preopened<'a>(text: &'a [u8], own: &[u8]) -> &'a [u8] {
    let ends = BLOCKS[..PREOPENED].iter().filter_map(|&(opener, closer)| {
        // So a reply of nothing but its own tags has no thinking, and need not be searched.
        let may_end = closer.starts_with('<') || !trim(text).starts_with(b"<");
        let at = find(text, closer).filter(|_| may_end && has_neither(own, (opener, closer)))?;
        let (before, after) = (&text[..at], &text[at + closer.len()..]);
        let is_thinking =
            (closer == FINAL || find(before, opener).is_none()) && !is_inside_answer(before, after);
        is_thinking.then_some((at, closer))
    });
    ends.min()
        .map_or(text, |(at, closer)| past(text, at, closer))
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
