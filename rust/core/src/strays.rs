//! The lines of a numbered reply that show that its numbers may not be the rows'.

use crate::blank::says_nothing;
use crate::chars::trim;
use crate::scalars::Kind;

/// A line that is not blank, trimmed and without its number.
pub struct Line<'a> {
    pub number: Option<usize>,
    pub text: &'a [u8],
}

/// Whether some line may be an answer that lacks its number, or has a number that is no row's.
/// `kinds` are the types of an answer's fields, as far as they are known.
pub fn has_stray(lines: &[Line], kinds: &[&Kind]) -> bool {
    let names_value = |text: &[u8]| kinds.iter().any(|kind| kind.is_named_in(text));
    let is_free = !kinds.is_empty() && kinds.iter().all(|kind| matches!(kind, Kind::Text));
    let may_answer = |text: &[u8]| {
        names_value(text)
            || says_nothing(text)
            || (is_free && (kinds.len() == 1 || text.contains(&b'|')))
    };
    let numbered = lines.iter().enumerate();
    let numbered: Vec<_> = numbered
        .filter_map(|(at, line)| Some((at, line.number?, line.text)))
        .collect();
    let (Some(&(first, number, opening)), Some(&(last, ..))) = (numbered.first(), numbered.last())
    else {
        return false;
    };
    let is_unnumbered_answer = |(at, line): (usize, &Line)| {
        let is_table_head = || {
            let next = lines.get(at + 1).filter(|next| next.number.is_none());
            next.is_some_and(|next| is_layout(next.text) && next.text.contains(&b'|'))
        };
        line.number.is_none()
            && !is_layout(line.text)
            && ((first..last).contains(&at)
                || (!is_heading(line.text) && !is_table_head() && may_answer(line.text)))
    };
    // As in `10 items follow:`.
    let opens_with_count = numbered.get(1).is_some_and(|next| next.1 < number)
        && (is_heading(opening) || !names_value(opening));
    // A number alone is an empty answer, or else an answer with no row number.
    let mut bare = numbered.iter().filter(|line| line.2.is_empty());
    let has_bare_answer = match bare.clone().count() {
        0 => false,
        _ if !numbered.is_sorted_by_key(|line| line.1) => true,
        count => {
            count == numbered.len() && bare.any(|line| may_answer(line.1.to_string().as_bytes()))
        }
    };
    opens_with_count || has_bare_answer || lines.iter().enumerate().any(is_unnumbered_answer)
}

/// A code fence, or a rule such as `---` or `|---|---|`.
fn is_layout(line: &[u8]) -> bool {
    line.starts_with(b"```")
        || (line.len() > 1 && line.iter().all(|byte| b"-=*_|: ".contains(byte)))
}

fn is_heading(line: &[u8]) -> bool {
    trim(line.strip_suffix(b"**").unwrap_or(line)).ends_with(b":")
}
