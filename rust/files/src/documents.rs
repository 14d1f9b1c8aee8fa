//! Cutting a JSON document into its rows: an array of objects, or objects one after another.
//!
//! Only strings and braces are followed here. Whoever takes an object parses it.

use std::io::{self, Read};
use std::ops::Range;

use rowpack_core::chars::{is_blank, skip};
use rowpack_core::json::Escapes;
use rowpack_core::{BLOCK, block_at, bytes_between};

/// What may come next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Sequence,
    Element,
    AfterElement,
    AfterArray,
}

/// The document is not a series of objects, or one of them is over the limit.
#[derive(Debug, PartialEq)]
pub struct NotRows;

/// Some text, and where the objects are in it.
pub type Objects = (Vec<u8>, Vec<Range<usize>>);

/// Reads one document from start to end.
#[derive(Default)]
pub struct Document {
    rest: Vec<u8>,
    place: Place,
    has_begun: bool,
    /// Whether the source has been read to its end.
    pub is_at_end: bool,
}

impl Document {
    /// The objects that end in about `bytes` more of `source`, which may be none.
    pub fn next(
        &mut self,
        source: impl Read,
        bytes: usize,
        longest: usize,
    ) -> io::Result<Result<Objects, NotRows>> {
        // Doubling keeps the repeated attempts on one long object linear in all.
        let (mut text, mut objects) = (std::mem::take(&mut self.rest), Vec::new());
        let more = bytes.max(text.len()).max(4);
        text.reserve(more);
        self.is_at_end = source.take(more as u64).read_to_end(&mut text)? < more;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let has_mark = is_first && text.starts_with("\u{FEFF}".as_bytes());
        let mut at = if has_mark { 3 } else { 0 };
        loop {
            at = skip(&text, at, is_blank);
            let Some(&byte) = text.get(at) else { break };
            (self.place, at) = match (self.place, byte) {
                (Place::Start, b'[') | (Place::AfterElement, b',') => (Place::Element, at + 1),
                (Place::Element | Place::AfterElement, b']') => (Place::AfterArray, at + 1),
                (Place::Start | Place::Sequence | Place::Element, b'{') => {
                    let Some(end) = object_end(&text, at) else {
                        break;
                    };
                    if end - at > longest {
                        return Ok(Err(NotRows));
                    }
                    objects.push(at..end);
                    match self.place {
                        Place::Element => (Place::AfterElement, end),
                        _ => (Place::Sequence, end),
                    }
                }
                _ => return Ok(Err(NotRows)),
            };
        }
        self.rest = text.split_off(at);
        let is_open = matches!(self.place, Place::Element | Place::AfterElement);
        let is_cut = self.is_at_end && (is_open || !self.rest.is_empty());
        Ok(match is_cut || self.rest.len() > longest {
            true => Err(NotRows),
            false => Ok((text, objects)),
        })
    }
}

/// The position after the brace that closes the one at `start`.
pub fn object_end(text: &[u8], start: usize) -> Option<usize> {
    let (mut escapes, mut is_in_string, mut depth) = (Escapes::default(), false, 0usize);
    for at in (start..text.len()).step_by(BLOCK) {
        let block = block_at(text, at);
        let equal = |byte| bytes_between(&block, byte, byte);
        // Each quote flips all the bits above it.
        let mut strings = equal(b'"') & !escapes.next(equal(b'\\'));
        for shift in [1, 2, 4, 8, 16, 32] {
            strings ^= strings << shift;
        }
        strings = if is_in_string { !strings } else { strings };
        is_in_string = strings >> 63 == 1;
        if strings == u64::MAX {
            continue;
        }
        let mut braces = (equal(b'{') | equal(b'}')) & !strings;
        while braces != 0 {
            let brace = braces.trailing_zeros() as usize;
            depth = if block[brace] == b'{' {
                depth + 1
            } else {
                depth.checked_sub(1)?
            };
            if depth == 0 {
                return Some(at + brace + 1);
            }
            braces &= braces - 1;
        }
    }
    None
}
