//! Cutting JSON lines apart, and finding the lines that start in a stretch of a file.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use memchr::memchr2;
use simdutf8::basic::from_utf8;

/// How much is read past a stretch, in the hope that its last line ends there.
const SPARE_BYTES: usize = 1 << 14;

/// A line, which may have ended with LF, CRLF or CR.
pub struct Line<'a> {
    /// All of it, with its end.
    pub bytes: &'a [u8],
    /// Its content, unless that is not UTF-8 or is too long.
    pub text: Option<&'a str>,
}

/// The lines of `block`.
pub fn lines(mut block: &[u8], longest: usize) -> impl Iterator<Item = Line<'_>> {
    std::iter::from_fn(move || {
        block.first()?;
        let end = memchr2(b'\n', b'\r', block).unwrap_or(block.len());
        let bytes;
        (bytes, block) = block.split_at(after_line(block, end).unwrap_or(block.len()));
        let text = from_utf8(&bytes[..end])
            .ok()
            .filter(|_| bytes.len() <= longest);
        // Files joined with `cat` have a byte-order mark wherever one began.
        let text = text.map(|text| text.strip_prefix('\u{FEFF}').unwrap_or(text));
        Some(Line { bytes, text })
    })
}

/// Where the line after the one that holds `at` starts, if `text` shows that.
fn after_line(text: &[u8], at: usize) -> Option<usize> {
    let end = at + memchr2(b'\n', b'\r', text.get(at..)?)?;
    match text[end..] {
        [b'\r'] => None,
        [b'\r', b'\n', ..] => Some(end + 2),
        _ => Some(end + 1),
    }
}

/// Whether a text is empty or all white space, as Python sees it.
pub(crate) fn is_blank(text: &str) -> bool {
    text.chars()
        .all(|each| each.is_whitespace() || ('\x1c'..='\x1f').contains(&each))
}

/// Reads the whole lines that start in `stretch` of a file into `buffer`, and returns where they
/// are in it. A line over `longest` is cut somewhere past that.
pub fn read_lines(
    mut file: impl Read + Seek,
    stretch: Range<u64>,
    longest: usize,
    buffer: &mut Vec<u8>,
) -> io::Result<Range<usize>> {
    // The byte before tells whether a line starts with the first.
    let from = file.seek(SeekFrom::Start(stretch.start.saturating_sub(1)))?;
    let length = (stretch.end - from) as usize;
    let (mut filled, mut wanted, mut searched) = (0, length + SPARE_BYTES, length - 1);
    loop {
        buffer.resize(buffer.len().max(wanted), 0);
        filled += fill(&mut file, &mut buffer[filled..wanted])?;
        let text = &buffer[..filled];
        let start = match stretch.start {
            0 => 0,
            _ => after_line(text, 0).unwrap_or(filled),
        };
        if start >= length {
            return Ok(0..0);
        } else if let Some(end) = after_line(text, searched) {
            return Ok(start..end);
        } else if filled < wanted || filled - length > longest {
            return Ok(start..filled);
        }
        (searched, wanted) = (filled - 1, 2 * filled - length);
    }
}

fn fill(file: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(filled)
}
