//! Finds quotes in a text, whatever their case, their spacing and the shape of their quote marks.

use std::ops::Range;

use memchr::memmem;
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

const MARKS: &str = "\"'`´ʼ‘’‚‛“”„‟′″«»‹›「」『』＂＇";
/// A quote of nothing but these says nothing.
const PUNCTUATION: &str = "\".,;:!?-–—…。、，";
/// Soft hyphens and spaces of no width, which nobody sees and so nobody copies.
const UNSEEN: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// Where each quote first stands in `text`, in characters.
///
/// Marks around a whole quote need not be in the text. A quote neither starts nor ends inside a word
/// or a number, since "unsafe" does not say "safe". Each search takes time linear in the text.
///
/// ```
/// use rowpack_core::quotes::find_quotes;
///
/// let found = find_quotes("Él dijo: “No  más.”", &["\"no más", "sí"]);
/// assert_eq!(found, [Some(9..17), None]);
/// ```
#[must_use]
pub fn find_quotes(text: &str, quotes: &[impl AsRef<str>]) -> Vec<Option<Range<usize>>> {
    let characters: Vec<char> = text.chars().collect();
    let text = Folded::of(text);
    let whole = |quote: &str| {
        text.places(quote).find(|place| {
            !is_inside(&characters, place.start) && !is_inside(&characters, place.end)
        })
    };
    let find = |quote: &str| {
        let bare = || quote.strip_prefix('"')?.strip_suffix('"');
        whole(quote).or_else(|| whole(bare()?))
    };
    quotes
        .iter()
        .map(|quote| find(&Folded::of(quote.as_ref()).text))
        .collect()
}

/// A letter or digit of a script that sets its words apart, as Chinese, Thai and Korean need not.
fn is_letter(each: char) -> bool {
    let is_spaced = matches!(each, '0'..='z' | 'À'..='\u{dff}' | '\u{10a0}'..='\u{10ff}' | '\u{1e00}'..='\u{1fff}');
    is_spaced && (each.is_alphanumeric() || is_combining_mark(each))
}

/// Whether the place before `text[at]` is inside a word, a number or a negation such as "can't".
fn is_inside(text: &[char], at: usize) -> bool {
    let ends_in_letter = |text: &[char]| text.last().is_some_and(|&last| is_letter(last));
    match (&text[..at], &text[at..]) {
        ([.., '0'..='9'], ['.' | ',' | '–', '0'..='9', ..])
        | ([.., '0'..='9', '.' | ',' | '–'], ['0'..='9', ..])
        | ([.., 'n' | 'N'], ['\'' | '’', 't' | 'T', ..]) => true,
        (&[.., before], &['-' | '\u{2010}' | '\u{2011}', after, ..])
        | (&[.., before, '-' | '\u{2010}' | '\u{2011}'], &[after, ..])
            if is_letter(before) && is_letter(after) =>
        {
            true
        }
        // A sign, or the point of `.5`.
        ([earlier @ .., sign @ ('-' | '−' | '–' | '.')], ['0'..='9', ..]) => {
            !ends_in_letter(earlier) && earlier.last() != Some(sign)
        }
        // Arabic and Hebrew join "and" to the next word.
        ([earlier @ .., '\u{648}' | '\u{5d5}'], &[after, ..])
            if !ends_in_letter(earlier) && !is_combining_mark(after) =>
        {
            false
        }
        (&[.., before], &[after, ..]) => {
            (is_letter(before) && is_letter(after))
                || (is_combining_mark(after) && after < '\u{fe00}')
        }
        _ => false,
    }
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

    fn places(&self, quote: &str) -> impl Iterator<Item = Range<usize>> {
        let says_something = quote.contains(|each| !PUNCTUATION.contains(each));
        memmem::find_iter(self.text.as_bytes(), quote.as_bytes())
            .take_while(move |_| says_something)
            .map(|start| self.origins[start]..self.origins[start + quote.len() - 1] + 1)
    }
}
