//! Telling which label an answer names, however it is dressed.

use std::collections::HashMap;

/// What models put around a value without meaning another one.
const QUOTES: &str = "\"'`*“”‘’«»「」";
const BRACKETS: &str = "_()[]";
/// These count only at the end: `.5` is not `5`.
const STOPS: &str = ".。!！,;";
/// A word of these before a colon may reverse what follows it.
const HEDGES: [&str; 9] = [
    "not",
    "no",
    "non",
    "never",
    "neither",
    "maybe",
    "wrong",
    "incorrect",
    "except",
];

/// `text` without the quotes, stars and final stop around it.
pub fn undressed(text: &str) -> &str {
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

fn bare(text: &str) -> String {
    fold(without(&text.replace("\\_", "_"), BRACKETS))
}

/// `bare`, with one space for each run of `_`, `-` and spaces inside it. A sign stays a sign.
fn words(bare: &str) -> String {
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

/// The answers that a choice, a tag or an enum allows.
#[derive(Clone, Debug)]
pub struct Choices {
    spellings: Vec<String>,
    /// The labels by ever looser spellings. `None` stands where several share one.
    by_spelling: [HashMap<String, Option<usize>>; 3],
}

impl Choices {
    /// Prepares `spellings`, of which no two may be the same.
    pub fn new(spellings: Vec<String>) -> Self {
        let mut by_spelling: [HashMap<_, _>; 3] = Default::default();
        for (index, spelling) in spellings.iter().enumerate() {
            let bare = bare(spelling);
            let unasked = words(bare.trim_end_matches(['?', '？', ':']));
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
            by_spelling,
        }
    }

    /// A label that differs from another only in case, if there is one.
    pub fn repeat(&self) -> Option<&str> {
        let is_shared = |label: &&String| self.by_spelling[0][&fold(label)].is_none();
        self.spellings.iter().rfind(is_shared).map(String::as_str)
    }

    /// The label that `text` is, in any case. If `lenient`, also the one label that it plainly names.
    #[inline]
    pub fn find(&self, text: &[u8], lenient: bool) -> Option<&str> {
        // A few comparisons are quicker than folding and hashing.
        let mut first_few = self.spellings.iter().take(16);
        match first_few.find(|label| label.as_bytes() == text) {
            Some(label) => Some(label),
            None => self.look_up(str::from_utf8(text).ok()?, lenient),
        }
    }

    fn look_up(&self, text: &str, lenient: bool) -> Option<&str> {
        let index = match self.by_spelling[0].get(&fold(text)) {
            Some(None) => self.spellings.iter().position(|label| label == text),
            Some(index) => *index,
            None if lenient => self.dressed(text).unwrap_or_else(|| self.titled(text)),
            None => None,
        };
        Some(&self.spellings[index?])
    }

    fn dressed(&self, text: &str) -> Option<Option<usize>> {
        let bare = Some(bare(text)).filter(|bare| !bare.is_empty())?;
        let [_, by_bare, by_words] = &self.by_spelling;
        by_bare
            .get(&bare)
            .or_else(|| by_words.get(&words(&bare)))
            .copied()
    }

    /// The label in `Sentiment: positive`, whose title is a few words that name no label.
    fn titled(&self, text: &str) -> Option<usize> {
        let (title, rest) = text.split_once([':', '：'])?;
        let title = words(&bare(title));
        let is_plain = |word: &str| {
            !word.is_empty()
                && word.chars().all(char::is_alphabetic)
                && !HEDGES.contains(&word)
                && self.dressed(word).is_none()
        };
        let is_title = title.split(' ').count() <= 3 && title.split(' ').all(is_plain);
        (is_title && self.dressed(&title).is_none()).then(|| self.dressed(rest))??
    }
}
