//! What a student sees of a text: its words and their pairs, and the runs of letters in each word.

use std::cmp::Reverse;

use crate::parallel::in_parallel;

/// Words and pairs are hashed into this many buckets, and runs of letters into as many more.
const HALF: u32 = 1 << 19;
/// Only a text's first letters make runs. They are costly, and a long text has words enough.
const MOST_SPELLED: usize = 400;
const SHORTEST_RUN: usize = 3;
const LONGEST_RUN: usize = 5;
/// Added to a row's squared length, so that a text with few known features scores less surely.
const DAMPING: f32 = 300.0;
const UNKNOWN: u32 = u32::MAX;

/// The features that a text has, each once.
pub struct Row {
    /// Those of words, and then those of runs.
    features: Vec<u32>,
    words: usize,
    /// What gives each of the two halves the same length.
    scales: [f32; 2],
}

/// The buckets that at least two texts have, numbered from the commonest.
pub struct Vocabulary {
    numbers: Vec<u32>,
    /// By number. The rarer a feature, the more it weighs.
    rarity: Vec<f32>,
}

impl Vocabulary {
    /// The vocabulary of some texts, and their rows.
    pub fn of(texts: &[&str]) -> (Self, Vec<Row>) {
        let hashed = in_parallel(texts, |text| buckets(text));
        let mut counts = vec![0u32; 2 * HALF as usize];
        for &bucket in hashed.iter().flatten() {
            counts[bucket as usize] += 1;
        }
        let mut kept: Vec<_> = (0..counts.len()).filter(|&at| counts[at] > 1).collect();
        kept.sort_by_key(|&bucket| Reverse(counts[bucket]));
        let mut numbers = vec![UNKNOWN; counts.len()];
        for (number, &bucket) in (0..).zip(&kept) {
            numbers[bucket] = number;
        }
        let rarity = |&bucket: &usize| 1.0 + (texts.len() as f32 / counts[bucket] as f32).ln();
        let rarity = kept.iter().map(rarity).collect();
        let vocabulary = Vocabulary { numbers, rarity };
        let rows = hashed.into_iter().map(|each| vocabulary.numbered(each));
        let rows = rows.collect();
        (vocabulary, rows)
    }

    pub fn size(&self) -> usize {
        self.rarity.len()
    }

    pub fn row(&self, text: &str) -> Row {
        self.numbered(buckets(text))
    }

    /// Each feature's number and value.
    #[inline(always)]
    pub fn values(&self, row: &Row) -> impl Iterator<Item = (usize, f32)> {
        row.features.iter().enumerate().map(|(at, &number)| {
            let scale = row.scales[usize::from(at >= row.words)];
            (number as usize, self.rarity[number as usize] * scale)
        })
    }

    fn numbered(&self, mut features: Vec<u32>) -> Row {
        features.retain(|&bucket| self.numbers[bucket as usize] != UNKNOWN);
        let words = features.partition_point(|&bucket| bucket < HALF);
        for feature in &mut features {
            *feature = self.numbers[*feature as usize];
        }
        let scales = [&features[..words], &features[words..]].map(|half| {
            let squares = half.iter().map(|&at| self.rarity[at as usize].powi(2));
            (2.0 * squares.sum::<f32>() + DAMPING).sqrt().recip()
        });
        Row {
            features,
            words,
            scales,
        }
    }
}

/// In order, and each once.
fn buckets(text: &str) -> Vec<u32> {
    let (mut found, mut last, mut spelled) = (Vec::with_capacity(4 * text.len()), 0, 0);
    each_word(text, |word| {
        let hash = word.iter().fold(0, |hash, &c| mix(hash, c.into()));
        found.extend([bucket(hash), bucket(mix(mix(1, last), hash))]);
        last = hash;
        let room = MOST_SPELLED.saturating_sub(spelled);
        spelled += word.len();
        for start in 0..word.len().min(room) {
            let mut hash = 0;
            for (length, &c) in (1..=LONGEST_RUN).zip(&word[start..]) {
                hash = mix(hash, c.into());
                if length >= SHORTEST_RUN {
                    found.push(HALF + bucket(hash));
                }
            }
        }
    });
    found.sort_unstable();
    found.dedup();
    found.shrink_to_fit();
    found
}

/// Each word in lower case, between two spaces.
///
/// A symbol is a word of its own. So is a character of Chinese or Japanese, which have no spaces.
fn each_word(text: &str, mut take: impl FnMut(&[char])) {
    let mut word = vec![' '];
    let mut end = |word: &mut Vec<char>| {
        if word.len() > 1 {
            word.push(' ');
            take(word);
            word.truncate(1);
        }
    };
    for c in text.chars() {
        if c.is_alphanumeric() && !('\u{2e80}'..='\u{9fff}').contains(&c) {
            word.extend(c.to_lowercase());
            continue;
        }
        end(&mut word);
        if !c.is_whitespace() {
            word.push(c);
            end(&mut word);
        }
    }
    end(&mut word);
}

/// One step of a hash. It is the same on every machine.
pub fn mix(hash: u64, value: u64) -> u64 {
    let mixed = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 29)
}

fn bucket(hash: u64) -> u32 {
    (mix(hash, 0) >> 32) as u32 % HALF
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        let mut found = Vec::new();
        each_word(text, |word| {
            found.push(word[1..word.len() - 1].iter().collect())
        });
        found
    }

    #[test]
    fn words_are_found_in_any_script() {
        assert_eq!(words(" Où EST\tça?"), ["où", "est", "ça", "?"]);
        assert_eq!(words("退款ok👍"), ["退", "款", "ok", "👍"]);
        assert!(words(" \n").is_empty());
    }

    #[test]
    fn what_only_one_text_has_is_dropped() {
        let (vocabulary, rows) = Vocabulary::of(&["card", "CARD", "xyz"]);
        assert!(vocabulary.values(&rows[0]).count() > 0);
        assert!(
            vocabulary
                .values(&rows[0])
                .eq(vocabulary.values(&vocabulary.row("Card")))
        );
        assert_eq!(vocabulary.values(&rows[2]).count(), 0);
    }
}
