//! What the first row of a JSON file says of the file. The caller plans by it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rowpack_core::chars::{is_blank, skip};
use rowpack_core::json::{Surrogates, Tape, Type, Value};

use crate::documents::object_end;
use crate::members::Member;
use crate::replies::Stored;
use crate::requests::{self, append_prompt};

/// How much of a file is read at first, and at most.
const HEAD_BYTES: [u64; 2] = [1 << 13, 1 << 20];

/// One object.
pub struct FirstRow {
    /// Its keys.
    pub keys: Vec<String>,
    /// It is a provider's or a known tool's reply.
    pub is_reply: bool,
    /// It is a line of a batch's input.
    pub is_request: bool,
    /// It is a reply that has its request's text with it.
    pub has_prompt: bool,
}

impl FirstRow {
    /// Nothing if `text` is not one object.
    pub fn new(text: &[u8]) -> Option<Self> {
        let (mut tape, mut scratch) = (Tape::default(), Vec::new());
        simdutf8::basic::from_utf8(text).ok()?;
        let root = tape
            .parse_stored(text)
            .filter(|root| root.kind() == Type::Object)?;
        let key = |(key, _): (Value, Value)| {
            String::from_utf8_lossy(key.content(Surrogates::Replace, &mut scratch)).into_owned()
        };
        let (stored, mut prompt) = (Stored::recognise(Member(Some(root))), Vec::new());
        stored
            .as_ref()
            .inspect(|stored| append_prompt(stored.request, &mut prompt));
        Some(FirstRow {
            keys: root.members().map(key).collect(),
            is_reply: stored.is_some(),
            is_request: requests::recognise(Member(Some(root))).is_some(),
            has_prompt: !prompt.is_empty(),
        })
    }

    /// For a local file that plainly starts with a sound object in UTF-8: that, the file's size, and
    /// whether the object has a line to itself. Any other file is the caller's to look into.
    pub fn of_file(path: &Path) -> Option<(Self, u64, bool)> {
        let about = std::fs::metadata(path)
            .ok()
            .filter(|about| about.is_file())?;
        let (mut file, mut head) = (File::open(path).ok()?, Vec::new());
        for bytes in HEAD_BYTES {
            head.reserve(bytes as usize);
            (&mut file)
                .take(bytes.min(about.len()))
                .read_to_end(&mut head)
                .ok()?;
            let text = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&head);
            let first = skip(text, 0, is_blank);
            let is_array = *text.get(first)? == b'[';
            let start = skip(text, first + usize::from(is_array), is_blank);
            text.get(start).filter(|&&byte| byte == b'{')?;
            let Some(end) = object_end(text, start) else {
                continue;
            };
            let line_end =
                memchr::memchr2(b'\n', b'\r', &text[start..]).map_or(text.len(), |hop| start + hop);
            let is_line = !is_array && line_end >= end && skip(text, end, is_blank) >= line_end;
            if is_line && line_end == text.len() && (head.len() as u64) < about.len() {
                continue;
            }
            return Some((Self::new(&text[start..end])?, about.len(), is_line));
        }
        None
    }
}
