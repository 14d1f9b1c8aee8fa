//! Reading answers that are tags.

use arrow_array::ArrayRef;
use rowpack_core::scalars::Kind;
use rowpack_core::{
    Faults, Field, LONGEST_FILLER, RowScanner, RowState, Span, Tags, entities, is_sample,
    says_nothing,
};

use super::{Findings, Reader, has_thinking};
use crate::builder::{Builder, Shape};
use crate::pages::Pages;

/// Which tags to read, and how.
pub struct TagColumns<'a> {
    /// The tags.
    pub tags: &'a Tags,
    /// Their names.
    pub names: &'a [String],
    /// The type of each, or of its elements.
    pub kinds: &'a [Kind],
    /// Whether each is a list, written by repeating the tag.
    pub lists: &'a [bool],
    /// An empty text tag is a null, as an empty tag of any other type is.
    pub empty_as_null: bool,
}

pub struct TagReader<'a> {
    wanted: &'a TagColumns<'a>,
    scanner: RowScanner,
    columns: Vec<TagColumn>,
}

struct TagColumn {
    name: String,
    builder: Builder,
    /// How many of its values were not of its type.
    misfits: usize,
    lenient: bool,
    empty_as_null: bool,
    scratch: Vec<u8>,
}

impl<'a> TagReader<'a> {
    pub fn new(wanted: &'a TagColumns, lenient: bool) -> Self {
        let column = |(name, (kind, &is_list)): (&String, (&Kind, _))| {
            let shape = Shape::Scalar(kind.clone());
            TagColumn {
                name: name.clone(),
                builder: Builder::new(&if is_list {
                    Shape::List(Box::new(shape))
                } else {
                    shape
                }),
                misfits: 0,
                lenient,
                empty_as_null: wanted.empty_as_null,
                scratch: Vec::new(),
            }
        };
        TagReader {
            wanted,
            scanner: RowScanner::default(),
            columns: wanted
                .names
                .iter()
                .zip(wanted.kinds.iter().zip(wanted.lists))
                .map(column)
                .collect(),
        }
    }
}

fn lower(state: &mut RowState, to: RowState) {
    if to < *state {
        *state = to;
    }
}

impl TagColumn {
    /// Adds a value for each row, and lowers the state of a row whose value is not sound.
    #[inline(always)]
    fn push(
        &mut self,
        text: &[u8],
        fields: impl ExactSizeIterator<Item = Field>,
        states: &mut [RowState],
    ) {
        let (lenient, empty_as_null) = (self.lenient, self.empty_as_null);
        let mut note = |row: usize, field| match field {
            Field::Missing => lower(&mut states[row], RowState::Misfit),
            Field::Unclear(_) => lower(&mut states[row], RowState::Unclear),
            _ => {}
        };
        let Builder::Text(strings) = &mut self.builder else {
            return fields.enumerate().for_each(|(row, field)| {
                let value = field.value(text, lenient, &mut self.scratch);
                let is_misfit = !self.builder.push_text(value, lenient.then_some(&self.name))
                    && value.is_some_and(|value| !value.is_empty());
                self.misfits += usize::from(is_misfit);
                note(row, if is_misfit { Field::Missing } else { field });
            });
        };
        let plain = |field| match field {
            Field::Plain(span) if !(empty_as_null && span.is_empty()) => Some(span),
            _ => None,
        };
        let first = strings.count();
        strings.extend(text, fields, plain, |strings, field| {
            note(strings.count() - first, field);
            match field {
                Field::Encoded(span) | Field::Unclear(span)
                    if !(empty_as_null && span.is_empty()) =>
                {
                    entities::decode_span(text, span, lenient, &mut strings.bytes);
                    strings.end_value();
                }
                _ => strings.push_null(),
            }
        });
    }

    /// Adds the list of the tag at `index` in one row's block, given that block's `fields`.
    fn push_list(
        &mut self,
        tags: &Tags,
        index: usize,
        text: &[u8],
        row: Option<(Span, &[Field])>,
        state: &mut RowState,
    ) {
        let Some((block, _)) =
            row.filter(|(block, fields)| Field::allow_lists(fields, block.of(text)))
        else {
            lower(state, RowState::Misfit);
            return self.builder.push_null();
        };
        self.builder.push_list(|elements| {
            let mut count = 0;
            for field in tags.each(index, text, block) {
                if let Field::Unclear(_) = field {
                    lower(state, RowState::Unclear);
                }
                match field.value(text, self.lenient, &mut self.scratch) {
                    Some([]) => {}
                    value => {
                        count += 1;
                        if !elements.push_text(value, self.lenient.then_some(&self.name)) {
                            self.misfits += 1;
                            lower(state, RowState::Misfit);
                        }
                    }
                }
            }
            count
        });
    }
}

impl Reader for TagReader<'_> {
    fn read_packed(
        &mut self,
        text: &[u8],
        m: usize,
        findings: &mut Findings,
        may_think: bool,
    ) -> Option<Faults> {
        let (scanner, tags) = (&mut self.scanner, self.wanted.tags);
        let faults = scanner.scan(text, m, Some(tags));
        if may_think && !scanner.was_regular() && has_thinking(text) {
            return None;
        }
        let states = &mut findings.states;
        states.extend(scanner.states());
        for (tag, column) in self.columns.iter_mut().enumerate() {
            if self.wanted.lists[tag] {
                for ((block, fields), state) in
                    scanner.blocks().zip(scanner.fields()).zip(&mut *states)
                {
                    column.push_list(tags, tag, text, block.zip(fields), state);
                }
            } else {
                let fields = scanner
                    .fields()
                    .map(|row| row.map_or(Field::Missing, |row| row[tag]));
                column.push(text, fields, states);
            }
        }
        let is_copied = |field: &Field| matches!(field, Field::Plain(span) if span.len() == 3 && is_sample(span.of(text)));
        if scanner
            .fields()
            .next()
            .flatten()
            .is_some_and(|first| first.iter().all(is_copied))
        {
            states[0] = RowState::Misfit;
        }
        // One long value in the last row spares a second look at its text.
        let is_long =
            |field: &Field| matches!(field, Field::Plain(span) if span.len() > LONGEST_FILLER);
        let last = scanner.fields().next_back().flatten();
        if !last.is_some_and(|fields| fields.iter().any(is_long)) {
            findings.note_blanks(|row| {
                scanner
                    .block(row)
                    .is_some_and(|block| says_nothing(block.of(text)))
            });
        }
        Some(faults)
    }

    fn read_single(&mut self, text: &[u8]) -> RowState {
        let (tags, mut state) = (self.wanted.tags, [RowState::Sound]);
        let fields = self.scanner.scan_single(text, tags);
        for (tag, column) in self.columns.iter_mut().enumerate() {
            if self.wanted.lists[tag] {
                let row = (!text.is_empty()).then_some((Span::new(0, text.len()), fields));
                column.push_list(tags, tag, text, row, &mut state[0]);
            } else {
                column.push(text, [fields[tag]].into_iter(), &mut state);
            }
        }
        let is_found = fields.iter().any(|field| *field != Field::Missing);
        if is_found {
            state[0]
        } else {
            RowState::Missing
        }
    }

    fn has_rows(&mut self, text: &[u8]) -> bool {
        self.scanner.has_rows(text)
    }

    fn reserve_times(&mut self, times: usize) {
        for column in &mut self.columns {
            column.builder.reserve_times(times);
        }
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)> {
        self.columns
            .iter_mut()
            .map(|column| {
                (
                    column.builder.finish(pages),
                    std::mem::take(&mut column.misfits),
                )
            })
            .collect()
    }
}
