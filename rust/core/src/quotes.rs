//! Finds quotes in a text, whatever their case, their spacing and the shape of their quote marks.

use std::ops::Range;

use memchr::memmem;
use unicode_normalization::char::decompose_canonical;

const MARKS: &str = "\"'`´ʼ‘’‚‛“”„‟′″«»‹›「」『』＂＇";
/// Soft hyphens and spaces of no width, which nobody sees and so nobody copies.
const UNSEEN: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// Where each quote first stands in `text`, in characters.
///
/// Marks around a whole quote need not be in the text. Each search takes time linear in the text.
///
/// ```
/// use rowpack_core::quotes::find_quotes;
///
/// let found = find_quotes("Él dijo: “No  más.”", &["\"no más", "sí"]);
/// assert_eq!(found, [Some(9..17), None]);
/// ```
#[must_use]
pub fn find_quotes(text: &str, quotes: &[impl AsRef<str>]) -> Vec<Option<Range<usize>>> {
    let text = Folded::of(text);
    let find = |quote: &str| {
        let bare = || quote.strip_prefix('"')?.strip_suffix('"');
        text.find(quote).or_else(|| text.find(bare()?))
    };
    quotes
        .iter()
        .map(|quote| find(&Folded::of(quote.as_ref()).text))
        .collect()
}

/// A text, less all that may differ between it and a faithful copy.
struct Folded {
    text: String,
    /// For each byte, the number of the character that it came from.
    origins: Vec<usize>,
}

impl Folded {
    fn of(original: &str) -> Self {
        let mut text = String::with_capacity(original.len());
        let mut origins = Vec::with_capacity(original.len());
        for (number, character) in original.chars().enumerate() {
            if character.is_ascii_alphanumeric() {
                text.push(character.to_ascii_uppercase());
            } else if character.is_whitespace() || UNSEEN.contains(&character) {
                continue;
            } else if MARKS.contains(character) {
                text.push('"');
            } else {
                // Through both cases, so that `ß` meets `SS`, and `ς` meets `σ`.
                decompose_canonical(character, |part| {
                    text.extend(part.to_lowercase().flat_map(char::to_uppercase));
                });
            }
            origins.resize(text.len(), number);
        }
        Self { text, origins }
    }

    fn find(&self, quote: &str) -> Option<Range<usize>> {
        if quote.bytes().all(|byte| byte == b'"') {
            return None;
        }
        let start = memmem::find(self.text.as_bytes(), quote.as_bytes())?;
        Some(self.origins[start]..self.origins[start + quote.len() - 1] + 1)
    }
}
