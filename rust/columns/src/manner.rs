//! How one column's values are read, and what is noted of those that do not fit.

use rowpack_core::scalars::{self, Kind};
use rowpack_core::{RowState, Scalar};

use crate::findings::Findings;
use crate::reading::Reading;

/// How much of a value a reason shows.
const SHOWN: usize = 60;

#[derive(Default)]
pub struct Manner {
    /// Read `Positive.` as a label, `Yes` as true and so on.
    pub lenient: bool,
    /// Keep the first reading of a value that has two.
    pub keeps_first: bool,
    /// The name of the field being read, which may stand before its value.
    pub name: String,
    /// The value being read is an item of a list.
    pub is_item: bool,
    /// Counts the values that were not of their type.
    pub misfits: usize,
    /// What the first of them that is yet to be reported makes of its row, and why.
    flaw: Option<RowState>,
    reason: String,
}

impl Manner {
    pub fn new(reading: &Reading, name: &str) -> Self {
        Manner {
            lenient: !reading.exact,
            keeps_first: reading.keeps_first,
            name: name.into(),
            ..Manner::default()
        }
    }

    /// The value to keep for `text`.
    #[inline(always)]
    pub fn read<'a>(&mut self, kind: &'a Kind, text: &[u8]) -> Option<Scalar<'a>> {
        let found = match self.lenient {
            true => kind.read_as(text, &self.name, self.is_item),
            false => kind.exact(text).map(|value| (value, true)),
        };
        if let Some((value, true)) = found {
            return Some(value);
        }
        let wanted = match kind {
            Kind::Text => "text",
            Kind::Integer => "a whole number",
            Kind::Float => "a number",
            Kind::Boolean => "true or false",
            Kind::Choice(_) => "one of the choices",
        };
        self.refuse(text, wanted);
        Some(found.filter(|_| self.keeps_first)?.0)
    }

    /// Flags `row` if one of its values did not fit.
    #[inline]
    pub fn report(&mut self, findings: &mut Findings, row: usize) {
        if let Some(state) = self.flaw.take() {
            findings.flag(row, state, &[&self.reason]);
        }
    }

    /// Notes that `text` is not what is `wanted`.
    #[cold]
    pub fn refuse(&mut self, text: &[u8], wanted: &str) {
        self.misfits += 1;
        if self.flaw.is_some() {
            return;
        }
        // `4.5` for a whole number is a real try, and no padding that would put its pack in doubt.
        let is_a_try = wanted == "a whole number" && scalars::float(text).is_some();
        self.flaw = Some(match is_a_try {
            true => RowState::Unclear,
            false => RowState::Misfit,
        });
        let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
        let more = if text.len() > SHOWN { "..." } else { "" };
        let name = if self.name.is_empty() {
            "the answer"
        } else {
            &self.name
        };
        let shown = shown.trim_end_matches(char::REPLACEMENT_CHARACTER);
        self.reason.clear();
        self.reason.extend([
            name,
            " holds '",
            shown,
            more,
            "', which cannot be read as ",
            wanted,
        ]);
    }
}
