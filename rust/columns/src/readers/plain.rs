//! Reading answers that are free text.

use arrow_array::ArrayRef;
use rowpack_core::chars::is_blank;
use rowpack_core::{RowScanner, entities};

use super::Reader;
use crate::pages::Pages;
use crate::strings::Strings;

/// Free text, trimmed and decoded.
pub struct PlainReader {
    scanner: RowScanner,
    column: Strings,
}

impl PlainReader {
    pub fn new() -> Self {
        PlainReader {
            scanner: RowScanner::default(),
            column: Strings::new(),
        }
    }
}

impl Reader for PlainReader {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) {
        self.scanner.scan(text, m, None);
        for block in self.scanner.blocks() {
            found.push(block.is_some());
            let Some(block) = block else {
                self.column.push_null();
                continue;
            };
            entities::unescape_span(text, block.trim(text, is_blank), &mut self.column.bytes);
            self.column.end_value();
        }
    }

    fn read_single(&mut self, text: &[u8]) {
        self.column.push(Some(rowpack_core::chars::trim(text)));
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef> {
        vec![self.column.finish(pages)]
    }
}
