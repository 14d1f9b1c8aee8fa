//! Testing for a short, known run of bytes without a call to `memcmp`.

use crate::Span;

/// Bytes that are looked for again and again, such as a tag or a key.
#[derive(Clone)]
pub struct Literal {
    head: u128,
    mask: u128,
    bytes: Box<[u8]>,
}

impl Literal {
    /// Prepares `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        let (mut head, mut mask) = ([0; 16], [0; 16]);
        let length = bytes.len().min(16);
        head[..length].copy_from_slice(&bytes[..length]);
        mask[..length].fill(0xFF);
        Literal {
            head: u128::from_le_bytes(head),
            mask: u128::from_le_bytes(mask),
            bytes: bytes.into(),
        }
    }

    /// The bytes looked for.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the literal ends, if it stands at `at`.
    #[inline(always)]
    pub fn skip(&self, text: &[u8], at: usize) -> Option<usize> {
        let rest = text.get(at..)?;
        let found = match rest.first_chunk() {
            Some(head) if self.bytes.len() <= 16 => {
                u128::from_le_bytes(*head) & self.mask == self.head
            }
            _ => self.starts(rest),
        };
        found.then_some(at + self.bytes.len())
    }

    /// Whether `span` of `text` is just the literal.
    #[inline(always)]
    pub fn fills(&self, text: &[u8], span: Span) -> bool {
        span.end() - span.start() == self.bytes.len() && self.skip(text, span.start()).is_some()
    }

    #[cold]
    fn starts(&self, text: &[u8]) -> bool {
        text.starts_with(&self.bytes)
    }
}
