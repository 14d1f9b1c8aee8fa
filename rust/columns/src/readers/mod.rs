//! The formats of answer. Each reader turns replies into lines of its columns.

pub mod json;
pub mod plain;
pub mod tags;

use arrow_array::ArrayRef;
use rowpack_core::{Doubt, Faults, RowState, without_thinking};

use crate::pages::Pages;

/// What a reader found of one packed reply's rows.
#[derive(Default)]
pub struct Findings {
    pub states: Vec<RowState>,
    /// Whether each answer says nothing. Left empty unless the last one does.
    blanks: Vec<bool>,
}

impl Findings {
    #[inline]
    pub fn clear(&mut self) {
        self.states.clear();
        self.blanks.clear();
    }

    #[inline]
    pub fn note_blanks(&mut self, is_blank: impl Fn(usize) -> bool) {
        if is_blank(self.states.len() - 1) {
            self.blanks.extend((0..self.states.len()).map(is_blank));
        }
    }

    /// Lowers each state to what the reply's own format allowed, before it was rewritten.
    pub fn limit_to(&mut self, limits: &[RowState]) {
        for (state, &limit) in self.states.iter_mut().zip(limits) {
            if !limit.is_found() || limit < *state {
                *state = limit;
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

fn has_thinking(text: &[u8]) -> bool {
    without_thinking(text, b"").len() < text.len()
}

pub trait Reader {
    /// Adds `m` lines for a packed reply, and their states to `findings`, which is empty.
    ///
    /// If it `may_think`, and does, nothing is added. Only an irregular reply is searched for that.
    fn read_packed(
        &mut self,
        text: &[u8],
        m: usize,
        findings: &mut Findings,
        may_think: bool,
    ) -> Option<Faults>;
    /// Adds one line for a single answer.
    fn read_single(&mut self, text: &[u8]) -> RowState;
    /// Whether a text has numbered rows.
    fn has_rows(&mut self, text: &[u8]) -> bool;
    /// Makes room for `times` as much text as it has read.
    fn reserve_times(&mut self, times: usize);
    /// The columns built so far, each with the number of values that were not of its type.
    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)>;
}
