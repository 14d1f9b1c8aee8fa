//! Which encoding a text file has. The detector is Firefox's.

use std::collections::HashSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// The detector is slow, and has seen enough this far past the first byte that is not ASCII.
const EVIDENCE_BYTES: usize = 1 << 16;

/// The encoding of some whole lines that are not UTF-16 or UTF-32, by Python's name for it.
#[must_use]
pub fn guess_encoding(lines: &[u8]) -> &'static str {
    let ascii = lines.iter().take_while(|byte| byte.is_ascii()).count();
    let end = lines.len().min(ascii + EVIDENCE_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&lines[..end], end == lines.len());
    // The detector takes "£5" for Polish, and a lone "naïve" for Baltic. A British domain stops it.
    let is_price = |pair: &[u8]| pair[0] == 0xA3 && pair[1].is_ascii_digit();
    let leans_western =
        lines[..end].windows(2).any(is_price) || accents_in_words(&lines[..end]) < 2;
    let domain = leans_western.then_some(&b"uk"[..]);
    match detector.guess(domain, Utf8Detection::Allow).name() {
        // By these names the web means Windows' supersets, and Python the narrower standards.
        "Shift_JIS" => "cp932",
        "GBK" => "gb18030",
        "EUC-KR" => "cp949",
        "windows-874" => "cp874",
        "windows-1252" => "Windows-1252",
        "UTF-8" => "utf-8",
        name => name,
    }
}

/// How many different ways a byte that could be an accented letter stands beside another letter.
fn accents_in_words(text: &[u8]) -> usize {
    let is_accent = |byte: u8| byte > 0xA0;
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || is_accent(byte);
    let in_word = |around: &&[u8]| match **around {
        [before, byte, after] => is_accent(byte) && (is_letter(before) || is_letter(after)),
        _ => false,
    };
    text.windows(3)
        .filter(in_word)
        .collect::<HashSet<_>>()
        .len()
}
