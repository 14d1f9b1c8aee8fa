//! Answers that say nothing, as those do that a model writes only to make up the count.

use crate::chars::trim;
use crate::json::{Tape, Type, Value};

const FILLERS: [&[u8]; 6] = [b"", b"n/a", b"none", b"null", b"-", b"..."];
/// No longer value can say nothing.
pub const LONGEST_FILLER: usize = 4;

fn is_filler(text: &[u8]) -> bool {
    let text = trim(text);
    text.len() <= LONGEST_FILLER && FILLERS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether every value of an answer, be it text, tags or JSON, is empty or a word for "nothing".
#[inline]
pub fn says_nothing(answer: &[u8]) -> bool {
    if let [b'{' | b'[', ..] = answer {
        return Tape::default()
            .parse(answer)
            .is_some_and(|value| value.says_nothing(b""));
    }
    let mut pieces = answer.split(|&byte| byte == b'<');
    pieces.next().is_none_or(is_filler)
        && pieces.all(|piece| {
            let end = piece.iter().position(|&byte| byte == b'>');
            end.is_some_and(|end| is_filler(&piece[end + 1..]))
        })
}

/// Whether a value is what an instruction shows in the place of an answer.
#[inline]
pub fn is_sample(value: &[u8]) -> bool {
    matches!(value, b"answer" | b"...")
}

impl Value<'_> {
    /// [`says_nothing`] for parsed JSON, apart from its own member `except`.
    pub fn says_nothing(self, except: &[u8]) -> bool {
        match self.kind() {
            Type::Array => self.children().all(|each| each.says_nothing(b"")),
            Type::Object => self.members().all(|(key, each)| {
                (key.is(except) && !except.is_empty()) || each.says_nothing(b"")
            }),
            _ => is_filler(self.raw()),
        }
    }
}
