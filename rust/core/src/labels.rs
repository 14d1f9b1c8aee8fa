//! Telling which label an answer names, however it is dressed.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

/// What models put around a value without meaning another one.
const QUOTES: &str = "\"'`*“”‘’«»「」";
const BRACKETS: &str = "_()[]";
/// These count only at the end: `.5` is not `5`.
const STOPS: &str = ".。!,;";
/// The zeros of Arabic, Persian, Devanagari, Bengali and Thai.
const ZEROS: [u32; 5] = [0x660, 0x6F0, 0x966, 0x9E6, 0xE50];

/// `text` with its accents composed, and with ASCII for full-width forms and other scripts' digits.
pub(crate) fn normal(text: &str) -> String {
    let narrow = |c: char| match u32::from(c) {
        point @ 0xFF01..=0xFF5E => char::from((point - 0xFEE0) as u8),
        0x2212 => '-',
        point => match ZEROS
            .iter()
            .find(|&&zero| (zero..zero + 10).contains(&point))
        {
            Some(zero) => char::from(b'0' + (point - zero) as u8),
            None => c,
        },
    };
    match text.is_ascii() {
        true => text.into(),
        false => text.chars().map(narrow).nfc().collect(),
    }
}

/// `text` without the quotes, stars and final stop around it.
pub(crate) fn undressed(text: &str) -> &str {
    without(text, "")
}

fn without<'a>(text: &'a str, more: &str) -> &'a str {
    let is_dress = |c: char| c.is_whitespace() || QUOTES.contains(c) || more.contains(c);
    text.trim_end_matches(|c| is_dress(c) || STOPS.contains(c))
        .trim_start_matches(is_dress)
}

/// Going through upper case makes `ß` meet `SS`, and the two small sigmas each other.
fn fold(text: &str) -> String {
    text.trim().to_uppercase().to_lowercase()
}

pub(crate) fn bare(text: &str) -> String {
    fold(without(&normal(text).replace("\\_", "_"), BRACKETS))
}

/// `bare`, with one space for each run of `_`, `-` and spaces inside it. A sign stays a sign.
pub(crate) fn words(bare: &str) -> String {
    let (mut out, mut gap) = (String::new(), String::new());
    for c in bare.chars() {
        if c == '_' || c == '-' || c.is_whitespace() {
            gap.push(c);
            continue;
        }
        let is_sign = c.is_ascii_digit() && gap.len() > 1 && gap.ends_with('-');
        let joins = !gap.is_empty() && !out.is_empty() && !is_sign;
        out.push_str(if joins { " " } else { &gap });
        out.push(c);
        gap.clear();
    }
    out + &gap
}

/// The ASCII words and other single characters of `text`, with a space on each side of each.
/// So one such string holds another where the words match, in scripts with no spaces too.
pub(crate) fn tokens(text: &str) -> String {
    let mut out = String::from(" ");
    for c in fold(text).chars().chain([' ']) {
        if !c.is_ascii_alphanumeric() && !out.ends_with(' ') {
            out.push(' ');
        }
        if c.is_ascii_alphanumeric() {
            out.push(c);
        } else if !c.is_whitespace() && !"_-\\".contains(c) {
            out.extend([c, ' ']);
        }
    }
    out
}

/// The answers that a choice, a tag or an enum allows.
#[derive(Clone, Debug)]
pub struct Choices {
    spellings: Vec<String>,
    /// The [`tokens`] of each.
    tokens: Vec<String>,
    /// The labels by ever looser spellings. `None` stands where several share one.
    by_spelling: [HashMap<String, Option<usize>>; 3],
}

impl Choices {
    /// Prepares `spellings`, of which no two may be the same.
    pub fn new(spellings: Vec<String>) -> Self {
        let mut by_spelling: [HashMap<_, _>; 3] = Default::default();
        let mut all_tokens = Vec::new();
        for (index, spelling) in spellings.iter().enumerate() {
            let bare = bare(spelling);
            let unasked = words(bare.trim_end_matches(['?', ':']));
            all_tokens.push(tokens(&unasked));
            let keys = [
                (0, fold(spelling)),
                (2, words(&bare)),
                (2, unasked),
                (1, bare),
            ];
            for (level, key) in keys {
                let known = by_spelling[level].entry(key).or_insert(Some(index));
                *known = known.filter(|&known| known == index);
            }
        }
        Choices {
            spellings,
            tokens: all_tokens,
            by_spelling,
        }
    }

    /// A label that differs from another only in case, if there is one.
    pub fn repeat(&self) -> Option<&str> {
        let is_shared = |label: &&String| self.by_spelling[0][&fold(label)].is_none();
        self.spellings.iter().rfind(is_shared).map(String::as_str)
    }

    /// The label that `text` is, in any case.
    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<&str> {
        // A few comparisons are quicker than folding and hashing.
        let mut first_few = self.spellings.iter().take(16);
        match first_few.find(|label| label.as_bytes() == text) {
            Some(label) => Some(label),
            None => self.look_up(str::from_utf8(text).ok()?),
        }
    }

    fn look_up(&self, text: &str) -> Option<&str> {
        let index = match self.by_spelling[0].get(&fold(text))? {
            None => self.spellings.iter().position(|label| label == text)?,
            Some(index) => *index,
        };
        Some(&self.spellings[index])
    }

    /// The one label that `text` is, but for its dress.
    pub(crate) fn dressed(&self, text: &str) -> Option<&str> {
        let bare = Some(bare(text)).filter(|bare| !bare.is_empty())?;
        let [_, by_bare, by_words] = &self.by_spelling;
        let index = by_bare.get(&bare).or_else(|| by_words.get(&words(&bare)))?;
        Some(&self.spellings[(*index)?])
    }

    /// The labels whose words stand anywhere in `text`.
    pub(crate) fn named_in(&self, text: &str) -> impl Iterator<Item = &str> {
        let text = tokens(text);
        let labels = self.spellings.iter().zip(&self.tokens);
        labels
            .filter(move |(_, own)| own.len() > 1 && text.contains(*own))
            .map(|(label, _)| label.as_str())
    }
}
