//! What a reader found of one reply's rows, and why it does not trust some.

use std::ops::Range;

use rowpack_core::{Doubt, Faults, RowState};

#[derive(Clone, Default)]
struct Flaw {
    /// The first reason that was given, in `Findings::words`.
    reason: Range<usize>,
    /// It puts all of the row's values in doubt.
    spoils_row: bool,
}

#[derive(Default)]
pub struct Findings {
    pub states: Vec<RowState>,
    /// Whether each answer says nothing. Left empty unless the last one does.
    blanks: Vec<bool>,
    /// One for each row. Left empty while no row has any.
    flaws: Vec<Flaw>,
    words: Vec<u8>,
}

impl Findings {
    #[inline]
    pub fn clear(&mut self) {
        self.states.clear();
        self.blanks.clear();
        self.flaws.clear();
        self.words.clear();
    }

    #[inline]
    pub fn note_blanks(&mut self, is_blank: impl Fn(usize) -> bool) {
        if is_blank(self.states.len() - 1) {
            self.blanks.extend((0..self.states.len()).map(is_blank));
        }
    }

    /// Lowers the state of a row that has an answer, because of one of its values.
    #[inline]
    pub fn flag(&mut self, row: usize, to: RowState, reason: &[&str]) {
        if self.states[row].is_found() {
            self.add_flaw(row, to, reason);
        }
    }

    /// The same for a flaw of the whole answer.
    #[cold]
    pub fn spoil(&mut self, row: usize, to: RowState, reason: &[&str]) {
        if self.states[row].is_found() {
            self.add_flaw(row, to, reason);
            self.flaws[row].spoils_row = true;
        }
    }

    #[inline(never)]
    fn add_flaw(&mut self, row: usize, to: RowState, reason: &[&str]) {
        if to < self.states[row] {
            self.states[row] = to;
        }
        self.flaws.resize(self.states.len(), Flaw::default());
        if self.flaws[row].reason.is_empty() {
            let start = self.words.len();
            for piece in reason {
                self.words.extend_from_slice(piece.as_bytes());
            }
            self.flaws[row].reason = start..self.words.len();
        }
    }

    /// Why a row that has an answer is not sound.
    pub fn reason(&self, row: usize) -> Option<&[u8]> {
        let reason = self.flaws.get(row)?.reason.clone();
        (self.states[row].is_found() && !reason.is_empty()).then(|| &self.words[reason])
    }

    pub fn is_spoiled(&self, row: usize) -> bool {
        self.flaws.get(row).is_some_and(|flaw| flaw.spoils_row)
    }

    /// Lowers each state to what the reply's own format allowed, before it was rewritten.
    pub fn limit_to(&mut self, limits: &[RowState]) {
        for (row, &limit) in limits.iter().enumerate() {
            if !limit.is_found() {
                self.states[row] = limit;
            } else if limit != RowState::Sound {
                let reason = "the answer runs on to a line with no number";
                self.spoil(row, limit, &[reason]);
            }
        }
    }

    #[inline]
    pub fn are_all_sound(&self) -> bool {
        let is_sound = |all, &state| all & (state == RowState::Sound);
        self.states.iter().fold(self.blanks.is_empty(), is_sound)
    }

    #[inline]
    pub fn doubt(&self, faults: Faults, is_cut: bool) -> Option<Doubt> {
        faults.doubt(&self.states, is_cut, |row| {
            self.blanks.get(row) == Some(&true)
        })
    }
}
