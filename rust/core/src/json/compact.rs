//! Writing a value as standard, compact JSON, with its numbers exactly as they were written.

use super::strings::{self, Surrogates};
use super::tape::Value;
use super::token::Type;
use crate::Span;
use crate::entities::decode_span;

/// What to change while writing a value.
#[derive(Clone, Copy, Default)]
pub struct Style {
    /// Leave out the value's own `row` member.
    pub without_row: bool,
    /// Decode entities in strings, other than keys.
    pub unescape: bool,
    /// If so, only the five that have names.
    pub exact: bool,
}

impl Value<'_> {
    /// Appends the value to `out`.
    pub fn write(self, style: Style, out: &mut Vec<u8>) {
        let inner = Style {
            without_row: false,
            ..style
        };
        match self.kind() {
            Type::Array => {
                out.push(b'[');
                for (index, element) in self.children().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    element.write(inner, out);
                }
                out.push(b']');
            }
            Type::Object => {
                out.push(b'{');
                let kept = self
                    .members()
                    .filter(|(key, _)| !(style.without_row && key.is(b"row")));
                for (index, (key, value)) in kept.enumerate() {
                    out.extend((index > 0).then_some(b','));
                    key.write(Style::default(), out);
                    out.push(b':');
                    value.write(inner, out);
                }
                out.push(b'}');
            }
            Type::String | Type::EscapedString => {
                out.push(b'"');
                self.write_content(style, out);
                out.push(b'"');
            }
            _ => out.extend_from_slice(self.raw()),
        }
    }

    fn write_content(self, style: Style, out: &mut Vec<u8>) {
        if style.unescape && memchr::memchr2(b'&', b'\\', self.raw()).is_some() {
            let (mut decoded, mut scratch) = (Vec::new(), Vec::new());
            let content = self.content(Surrogates::Keep, &mut scratch);
            decode_span(
                content,
                Span::new(0, content.len()),
                !style.exact,
                &mut decoded,
            );
            strings::encode(&decoded, out);
        } else {
            out.extend_from_slice(self.raw());
        }
    }
}
