//! Reading answers that are free text.

use arrow_array::ArrayRef;
use rowpack_core::chars::{is_blank, trim};
use rowpack_core::{Faults, RowScanner, RowState, entities, is_sample, says_nothing};

use super::{Reader, SAMPLE, has_thinking};
use crate::findings::Findings;
use crate::pages::Pages;
use crate::strings::Strings;

/// Free text, trimmed and decoded.
pub struct PlainReader {
    scanner: RowScanner,
    column: Strings,
    lenient: bool,
}

impl PlainReader {
    pub fn new(lenient: bool) -> Self {
        PlainReader {
            scanner: RowScanner::default(),
            column: Strings::default(),
            lenient,
        }
    }
}

fn found_if(is_found: bool) -> RowState {
    if is_found {
        RowState::Sound
    } else {
        RowState::Missing
    }
}

impl Reader for PlainReader {
    fn read_packed(
        &mut self,
        text: &[u8],
        m: usize,
        findings: &mut Findings,
        may_think: bool,
    ) -> Option<Faults> {
        let faults = self.scanner.scan(text, m, None);
        if may_think && !self.scanner.was_regular() && has_thinking(text) {
            return None;
        }
        findings.states.extend(self.scanner.states());
        for (row, block) in self.scanner.blocks().enumerate() {
            let Some(answer) = block.map(|block| block.trim(text, is_blank)) else {
                self.column.push_null();
                continue;
            };
            if answer.is_empty() {
                findings.spoil(row, RowState::Misfit, &["the answer is empty"]);
            } else if row == 0 && is_sample(answer.of(text)) {
                findings.spoil(row, RowState::Misfit, &[SAMPLE]);
            }
            entities::decode_span(text, answer, self.lenient, &mut self.column.bytes);
            self.column.end_value();
        }
        let block = |row| self.scanner.block(row);
        findings.note_blanks(|row| block(row).is_some_and(|block| says_nothing(block.of(text))));
        Some(faults)
    }

    fn read_single(&mut self, text: &[u8], findings: &mut Findings) {
        let answer = Some(trim(text)).filter(|answer| !answer.is_empty());
        self.column.push(answer);
        findings.states.push(found_if(answer.is_some()));
    }

    fn erase(&mut self, doubted: &[bool]) {
        self.column.erase(doubted);
    }

    fn has_rows(&mut self, text: &[u8]) -> bool {
        self.scanner.has_rows(text)
    }

    fn reserve_times(&mut self, times: usize) {
        self.column.reserve_times(times);
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)> {
        vec![(self.column.finish(pages), 0)]
    }
}
