//! The column that says, for each line, why it cannot be trusted.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use rowpack_core::{Faults, RowState};

use crate::findings::Findings;
use crate::pages::Pages;

/// What is known of a reply beyond its rows.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub faults: Faults,
    /// Its provider says that it was cut off.
    pub cut: bool,
    /// Its provider says that the model or a filter refused.
    pub refused: bool,
    /// Nothing closes its answers, so a cut may have left half of one.
    pub is_open: bool,
    /// Why it has no text to read, if it has none.
    pub absence: Option<&'a str>,
    /// What other replies' `m` was guessed to be, if its own differs.
    pub usual_m: Option<usize>,
}

impl Circumstances<'_> {
    #[inline]
    fn is_usual(&self) -> bool {
        !self.cut && !self.refused && self.usual_m.is_none()
    }
}

pub struct Problems {
    lines: usize,
    /// Each line that has a problem, and where its words end in `bytes`.
    ends: Vec<(u32, i32)>,
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    /// Shared by all the parts that have no problem.
    nulls: StringArray,
    /// Which rows of the last reply have no value that can be trusted.
    pub doubted: Vec<bool>,
    /// How many replies have answers that may be on the wrong rows, or have two readings.
    pub suspect: usize,
}

impl Default for Problems {
    fn default() -> Self {
        Problems {
            lines: 0,
            ends: Vec::new(),
            bytes: Vec::new(),
            offsets: Vec::new(),
            nulls: StringArray::new_null(0),
            doubted: Vec::new(),
            suspect: 0,
        }
    }
}

impl Problems {
    /// Adds a reply's lines. True if some of its rows are `doubted`.
    #[inline]
    pub fn add(&mut self, findings: &Findings, reply: Circumstances) -> bool {
        let is_plain = reply.faults == Faults::default() && reply.is_usual();
        let has_doubts = !(is_plain && findings.are_all_sound()) && self.explain(findings, reply);
        self.lines += findings.states.len();
        has_doubts
    }

    #[inline(never)]
    fn explain(&mut self, findings: &Findings, reply: Circumstances) -> bool {
        let (states, is_cut) = (&findings.states, reply.cut || reply.faults.cut);
        let (m, doubt) = (states.len(), findings.doubt(reply.faults, is_cut));
        let slipped = doubt.map_or(0, |doubt| doubt.rows(m));
        let last = states.iter().rposition(|state| state.is_found());
        self.suspect += usize::from(
            slipped > 0 || reply.faults.unnumbered || states.contains(&RowState::Unclear),
        );
        self.doubted.clear();
        self.doubted.resize(m, false);
        for (row, &state) in states.iter().enumerate() {
            if state == RowState::Sound && row >= slipped && reply.is_usual() {
                continue;
            }
            let is_at_cut = reply.cut && Some(row) == last;
            let is_half = is_at_cut && reply.is_open;
            let is_doubted = row < slipped || is_half || reply.refused || findings.is_spoiled(row);
            self.doubted[row] = is_doubted && state.is_found();
            let mut say = |words: &str| self.bytes.extend_from_slice(words.as_bytes());
            if reply.refused {
                say("the model or its content filter refused");
            } else if is_half || (is_cut && Some(row) > last) {
                say("the reply was cut off");
            } else if !state.is_found() {
                say(reply.absence.unwrap_or(match state {
                    RowState::Broken => "the answer is unclosed or damaged",
                    _ if reply.faults.unnumbered => {
                        "the reply's list is unnumbered, and not m long"
                    }
                    _ => "the reply has no answer for this row",
                }));
            } else if let Some(reason) = findings.reason(row) {
                self.bytes.extend_from_slice(reason);
            } else if let Some(doubt) = doubt.filter(|_| row < slipped) {
                say("the reply ");
                say(doubt.describe());
                say(", so its numbering may have slipped");
            } else if is_at_cut {
                say("the reply was cut off after this row");
            } else if let Some(usual) = reply.usual_m {
                let words =
                    format_args!("the reply ends at row {m}, and others at {usual}; give m");
                self.bytes.write_fmt(words).expect("a Vec takes any write");
            } else {
                continue;
            }
            let end = i32::try_from(self.bytes.len()).expect("the size of a part is limited");
            self.ends.push(((self.lines + row) as u32, end));
        }
        self.doubted.contains(&true)
    }

    /// The column so far. It starts afresh.
    pub fn finish(&mut self, pages: &mut Pages) -> ArrayRef {
        let lines = std::mem::take(&mut self.lines);
        if self.ends.is_empty() {
            if self.nulls.len() < lines {
                self.nulls = StringArray::new_null(lines + lines / 8);
            }
            return Arc::new(self.nulls.slice(0, lines));
        }
        let (mut valid, mut start) = (BooleanBufferBuilder::new(lines), 0);
        valid.append_n(lines, false);
        self.offsets.reserve_exact(lines + 1);
        for (line, end) in self.ends.drain(..) {
            valid.set_bit(line as usize, true);
            self.offsets.resize(line as usize + 1, start);
            start = end;
        }
        self.offsets.resize(lines + 1, start);
        let (offsets, bytes) = (pages.keep(&mut self.offsets), pages.keep(&mut self.bytes));
        let nulls = Some(NullBuffer::new(valid.finish()));
        // SAFETY: the offsets are lengths that `bytes` had as it grew by whole strings.
        Arc::new(unsafe {
            let offsets = OffsetBuffer::new_unchecked(offsets);
            StringArray::new_unchecked(offsets, bytes.into_inner(), nulls)
        })
    }
}
