//! The formats of answer. Each reader turns replies into lines of its columns.

pub mod json;
pub mod plain;
pub mod tags;

use arrow_array::ArrayRef;
use rowpack_core::{Faults, after_thinking};

use crate::findings::Findings;
use crate::pages::Pages;

const SAMPLE: &str = "the answer is the instruction's own sample";

fn has_thinking(text: &[u8]) -> bool {
    after_thinking(text, b"").len() < text.len()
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
    /// The same for a single answer, which is one line.
    fn read_single(&mut self, text: &[u8], findings: &mut Findings);
    /// Makes nulls of those of its last lines that are `doubted`.
    fn erase(&mut self, doubted: &[bool]);
    /// Whether a text has numbered rows.
    fn has_rows(&mut self, text: &[u8]) -> bool;
    /// Makes room for `times` as much text as it has read.
    fn reserve_times(&mut self, times: usize);
    /// The columns built so far, each with the number of values that were not of its type.
    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)>;
}
