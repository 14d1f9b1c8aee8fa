//! Reading answers that are tags.

use arrow_array::ArrayRef;
use rowpack_core::scalars::Kind;
use rowpack_core::{Field, RowScanner, Tags, entities};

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
    columns: Vec<Builder>,
    scratch: Vec<u8>,
}

impl<'a> TagReader<'a> {
    pub fn new(wanted: &'a TagColumns) -> Self {
        let columns = wanted
            .kinds
            .iter()
            .map(|kind| Builder::new(&Shape::Scalar(kind.clone())))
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
    column: &mut Builder,
    text: &[u8],
    fields: impl ExactSizeIterator<Item = Field>,
    empty_as_null: bool,
    scratch: &mut Vec<u8>,
) {
    let Builder::Text(strings) = column else {
        return fields.for_each(|field| column.push_text(field.value(text, scratch)));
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
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) {
        self.scanner.scan(text, m, Some(self.wanted.tags));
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
    }

    fn read_single(&mut self, text: &[u8]) {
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
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef> {
        self.columns
            .iter_mut()
            .map(|column| column.finish(pages))
            .collect()
    }
}
