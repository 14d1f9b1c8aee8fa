//! The remarks after a value that change what it says. Only English ones are known.

/// Beside a value, one of these may take it back.
pub const HEDGES: &str = "not|no|non|never|neither|false|wrong|incorrect|except|excluded|\
    unlikely|maybe|perhaps|or";
/// A remark that opens with one of these takes back even a `no`.
const SECOND_THOUGHTS: &str = "actually|wait|sorry|oops|correction|rather";
/// After a negation, these give it nothing to deny but the value.
const PADDING: &str = "really|quite|exactly|so|at|all|sure|true";
/// A longer clause that ends in a negation has a subject of its own.
const SHORT_CLAUSE: usize = 4;
const MAGNITUDES: &str = "hundred|thousand|million|billion|trillion|dozen|lakh|crore|half|\
    percent|k|m|mm|mn|mio|b|bn|mrd";
const MAGNITUDE_SIGNS: &str = "%‰百千万萬亿億";
const CLAUSE_ENDS: &str = ",.;:!?()[]\n–—。、";

pub fn is_among(list: &str, word: &str) -> bool {
    list.split('|').any(|each| each == word)
}

fn words(clause: &str) -> Vec<&str> {
    let pieces = clause.split(|c: char| !c.is_ascii_alphanumeric() && c != '\'');
    let words = pieces.map(|piece| piece.trim_matches('\''));
    words.filter(|word| !word.is_empty()).collect()
}

fn is_negation(word: &str) -> bool {
    is_among("not|never|cannot", word) || word.ends_with("n't")
}

/// Whether `remark` takes back, denies or scales the `value` before it, which is in lower case.
pub fn disputes(value: &str, remark: &str, is_number: bool) -> bool {
    let remark = remark.to_ascii_lowercase().replace('’', "'");
    let remark = remark.replace(" - ", ",");
    let says_something = |c: char| c.is_ascii_alphanumeric() || MAGNITUDE_SIGNS.contains(c);
    let mut clauses = remark
        .split(|c| CLAUSE_ENDS.contains(c))
        .filter(|clause| clause.contains(says_something));
    let opening = clauses.clone().next().unwrap_or_default();
    let (first, own) = (words(opening), words(value));
    let next = first.first().copied().unwrap_or_default();
    let is_magnitude = |word: &&str| is_among(MAGNITUDES, word.strip_suffix('s').unwrap_or(word));
    let is_scaled =
        || first.iter().any(is_magnitude) || opening.contains(|c| MAGNITUDE_SIGNS.contains(c));
    let denies_value = |clause: &str| {
        let words = words(clause);
        let negation = words.iter().rposition(|word| is_negation(word));
        negation.is_some_and(|at| {
            let denied = &words[at + 1..];
            (at < SHORT_CLAUSE && denied.iter().all(|word| is_among(PADDING, word)))
                || (!own.is_empty() && denied == own)
        })
    };
    // `spam: no` and `spam: 0.02` do not say spam, while `No, not at all` does say no.
    next.starts_with(|c: char| c.is_ascii_digit())
        || is_among(SECOND_THOUGHTS, next)
        || (is_number && is_scaled())
        || (!is_among(HEDGES, value) && (is_among(HEDGES, next) || clauses.any(denies_value)))
}
