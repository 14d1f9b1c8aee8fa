//! Which encoding a text file has. The detector is Firefox's.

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
    // A few accents could be anything. A British domain settles such ties for Windows-1252.
    match detector.guess(Some(b"uk"), Utf8Detection::Allow).name() {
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
