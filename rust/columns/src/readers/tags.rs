//! Reading answers that are tags.

use arrow_array::ArrayRef;
use rowpack_core::scalars::Kind;
use rowpack_core::{Faults, Field, RowScanner, Tags, entities};

use super::Reader;
use crate::builder::{Builder, Shape};
use crate::pages::Pages;

/// Which tags to read, and how.
pub struct TagColumns<'a> {
    /// The tags.
    pub tags: &'a Tags,
    /// The type of each.
    pub kinds: &'a [Kind],
    /// An empty text tag is a null, as an empty tag of any other type is.
    pub empty_as_null: bool,
}

pub struct TagReader<'a> {
    wanted: &'a TagColumns<'a>,
    scanner: RowScanner,
    /// Each column, and how many of its values were not of its type.
    columns: Vec<(Builder, usize)>,
    scratch: Vec<u8>,
}

impl<'a> TagReader<'a> {
    pub fn new(wanted: &'a TagColumns) -> Self {
        let columns = wanted
            .kinds
            .iter()
            .map(|kind| (Builder::new(&Shape::Scalar(kind.clone())), 0))
            .collect();
        TagReader {
            wanted,
            scanner: RowScanner::default(),
            columns,
            scratch: Vec::new(),
        }
    }
}

#[inline(always)]
fn push_fields(
    (column, misfits): &mut (Builder, usize),
    text: &[u8],
    fields: impl ExactSizeIterator<Item = Field>,
    empty_as_null: bool,
    scratch: &mut Vec<u8>,
) {
    let Builder::Text(strings) = column else {
        return fields.for_each(|field| {
            let value = field.value(text, scratch);
            *misfits += usize::from(
                !column.push_text(value) && value.is_some_and(|value| !value.is_empty()),
            );
        });
    };
    let plain = |field| match field {
        Field::Plain(span) if !(empty_as_null && span.is_empty()) => Some(span),
        _ => None,
    };
    strings.extend(text, fields, plain, |strings, field| match field {
        Field::Encoded(span) if !span.is_empty() => {
            entities::unescape_span(text, span, &mut strings.bytes);
            strings.end_value();
        }
        _ => strings.push_null(),
    });
}

impl Reader for TagReader<'_> {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) -> Faults {
        let faults = self.scanner.scan(text, m, Some(self.wanted.tags));
        found.extend(self.scanner.blocks().map(|block| block.is_some()));
        for (tag, column) in self.columns.iter_mut().enumerate() {
            let fields = self
                .scanner
                .fields()
                .map(|row| row.map_or(Field::Missing, |row| row[tag]));
            push_fields(
                column,
                text,
                fields,
                self.wanted.empty_as_null,
                &mut self.scratch,
            );
        }
        faults
    }

    fn read_single(&mut self, text: &[u8]) -> bool {
        let fields = self.scanner.scan_single(text, self.wanted.tags);
        for (column, &field) in self.columns.iter_mut().zip(fields) {
            push_fields(
                column,
                text,
                [field].into_iter(),
                self.wanted.empty_as_null,
                &mut self.scratch,
            );
        }
        fields.iter().any(|field| !matches!(field, Field::Missing))
    }

    fn has_rows(&mut self, text: &[u8]) -> bool {
        self.scanner.has_rows(text)
    }

    fn reserve_times(&mut self, times: usize) {
        for (column, _) in &mut self.columns {
            column.reserve_times(times);
        }
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)> {
        self.columns
            .iter_mut()
            .map(|(column, misfits)| (column.finish(pages), std::mem::take(misfits)))
            .collect()
    }
}
