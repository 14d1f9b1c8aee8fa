//! Reading free text: answers, and the rows that requests carry.

use arrow_array::ArrayRef;
use rowpack_core::chars::{is_blank, trim};
use rowpack_core::{Faults, PackedRows, RowScanner, entities};

use super::Reader;
use crate::pages::Pages;
use crate::strings::Strings;

/// Free text, trimmed and decoded.
#[derive(Default)]
pub struct PlainReader {
    scanner: RowScanner,
    column: Strings,
}

impl Reader for PlainReader {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) -> Faults {
        let faults = self.scanner.scan(text, m, None);
        for block in self.scanner.blocks() {
            found.push(block.is_some());
            let Some(block) = block else {
                self.column.push_null();
                continue;
            };
            entities::unescape_span(text, block.trim(text, is_blank), &mut self.column.bytes);
            self.column.end_value();
        }
        faults
    }

    fn read_single(&mut self, text: &[u8]) -> bool {
        let answer = Some(trim(text)).filter(|answer| !answer.is_empty());
        self.column.push(answer);
        answer.is_some()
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

/// Each row's own text in a request, just as it was before it was packed.
#[derive(Default)]
pub struct PromptReader(Strings);

impl Reader for PromptReader {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) -> Faults {
        let rows = PackedRows::find(text).rows;
        for row in (0..m).map(|slot| rows.get(slot)) {
            found.push(row.is_some());
            let Some(&row) = row else {
                self.0.push_null();
                continue;
            };
            entities::unescape_span(text, row, &mut self.0.bytes);
            self.0.end_value();
        }
        Faults::default()
    }

    fn read_single(&mut self, text: &[u8]) -> bool {
        self.0.push(Some(text).filter(|text| !text.is_empty()));
        !text.is_empty()
    }

    fn has_rows(&mut self, _: &[u8]) -> bool {
        false
    }

    fn reserve_times(&mut self, times: usize) {
        self.0.reserve_times(times);
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)> {
        vec![(self.0.finish(pages), 0)]
    }
}
