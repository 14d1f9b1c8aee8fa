//! Reading answers that are tags.

use arrow_array::ArrayRef;
use rowpack_core::chars::{is_blank, trim};
use rowpack_core::scalars::Kind;
use rowpack_core::{
    Faults, Field, LONGEST_FILLER, RowScanner, RowState, Span, Tags, entities, is_sample,
    says_nothing,
};

use super::{Reader, SAMPLE, has_thinking};
use crate::builder::{Builder, Shape};
use crate::findings::Findings;
use crate::manner::Manner;
use crate::pages::Pages;
use crate::reading::Reading;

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
    builder: Builder,
    manner: Manner,
    empty_as_null: bool,
    scratch: Vec<u8>,
}

impl<'a> TagReader<'a> {
    pub fn new(wanted: &'a TagColumns, reading: &Reading) -> Self {
        let column = |(index, name): (usize, &String)| {
            let shape = Shape::Scalar(wanted.kinds[index].clone());
            let mut manner = Manner::new(reading, name);
            manner.is_item = wanted.lists[index];
            TagColumn {
                builder: Builder::new(&match wanted.lists[index] {
                    true => Shape::List(Box::new(shape)),
                    false => shape,
                }),
                manner,
                empty_as_null: wanted.empty_as_null,
                scratch: Vec::new(),
            }
        };
        TagReader {
            wanted,
            scanner: RowScanner::default(),
            columns: wanted.names.iter().enumerate().map(column).collect(),
        }
    }
}

const UNCLEAR: &str = "> has more than one reading";

/// The field to read in a row, having flagged one that is missing or unclear.
#[inline(always)]
fn checked(field: Field, manner: &Manner, findings: &mut Findings, row: usize) -> Field {
    let name = &manner.name;
    match field {
        Field::Missing => {
            findings.flag(row, RowState::Misfit, &["the tag <", name, "> is missing"])
        }
        Field::Unclear(_) => {
            findings.flag(row, RowState::Unclear, &["the tag <", name, UNCLEAR]);
            if !manner.keeps_first {
                return Field::Missing;
            }
        }
        _ => {}
    }
    field
}

impl TagColumn {
    /// Adds a value for each row, and flags a row whose value is not sound.
    #[inline(always)]
    fn push(
        &mut self,
        text: &[u8],
        fields: impl ExactSizeIterator<Item = Field>,
        findings: &mut Findings,
    ) {
        let (manner, empty_as_null) = (&mut self.manner, self.empty_as_null);
        let Builder::Text(strings) = &mut self.builder else {
            return fields.enumerate().for_each(|(row, field)| {
                let field = checked(field, manner, findings, row);
                match field.value(text, manner.lenient, &mut self.scratch) {
                    None | Some([]) => self.builder.push_null(),
                    Some(value) => self.builder.push_text(value, manner),
                }
                manner.report(findings, row);
            });
        };
        let plain = |field| match field {
            Field::Plain(span) if !(empty_as_null && span.is_empty()) => Some(span),
            _ => None,
        };
        let first = strings.count();
        strings.extend(text, fields, plain, |strings, field| {
            match checked(field, manner, findings, strings.count() - first) {
                Field::Encoded(span) | Field::Unclear(span)
                    if !(empty_as_null && span.is_empty()) =>
                {
                    entities::decode_span(text, span, manner.lenient, &mut strings.bytes);
                    strings.end_value();
                }
                _ => strings.push_null(),
            }
        });
    }

    /// Adds the list of one row, from its `items` if it may have any.
    fn push_list(
        &mut self,
        text: &[u8],
        items: Option<impl Iterator<Item = Field>>,
        findings: &mut Findings,
        row: usize,
    ) {
        let manner = &mut self.manner;
        let Some(items) = items else {
            checked(Field::Missing, manner, findings, row);
            return self.builder.push_null();
        };
        self.builder.push_list(|elements| {
            let mut count = 0;
            for field in items {
                if let Field::Unclear(_) = field {
                    findings.spoil(
                        row,
                        RowState::Unclear,
                        &["the tag <", &manner.name, UNCLEAR],
                    );
                }
                if let Some(value @ [_, ..]) = field.value(text, manner.lenient, &mut self.scratch)
                {
                    elements.push_text(value, manner);
                    count += 1;
                }
            }
            count
        });
        manner.report(findings, row);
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
        findings.states.extend(scanner.states());
        for (tag, column) in self.columns.iter_mut().enumerate() {
            if self.wanted.lists[tag] {
                for (row, (block, fields)) in scanner.blocks().zip(scanner.fields()).enumerate() {
                    let block = block.filter(|block| {
                        Field::allow_lists(fields.unwrap_or_default(), block.of(text))
                    });
                    let items = block.map(|block| tags.each(tag, text, block));
                    column.push_list(text, items, findings, row);
                }
            } else {
                let fields = scanner
                    .fields()
                    .map(|row| row.map_or(Field::Missing, |row| row[tag]));
                column.push(text, fields, findings);
            }
        }
        let is_copied = |field: &Field| matches!(field, Field::Plain(span) if span.len() == 3 && is_sample(span.of(text)));
        if scanner
            .fields()
            .next()
            .flatten()
            .is_some_and(|first| first.iter().all(is_copied))
        {
            findings.spoil(0, RowState::Misfit, &[SAMPLE]);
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

    fn read_single(&mut self, text: &[u8], findings: &mut Findings) {
        let tags = self.wanted.tags;
        let mut fields = self.scanner.scan_single(text, tags);
        // The one value that is wanted needs no tag, if its type shows that the answer is that.
        let untagged = [Field::Plain(Span::new(0, text.len()).trim(text, is_blank))];
        if let ([Field::Missing], [kind], [false]) = (fields, self.wanted.kinds, self.wanted.lists)
            && let Manner {
                lenient: true,
                name,
                ..
            } = &self.columns[0].manner
            && kind.read(trim(text), name).is_some()
        {
            fields = &untagged;
        }
        findings
            .states
            .push(match fields.iter().any(|field| *field != Field::Missing) {
                true => RowState::Sound,
                false => RowState::Missing,
            });
        for (tag, column) in self.columns.iter_mut().enumerate() {
            if self.wanted.lists[tag] {
                let may_list = !text.is_empty() && Field::allow_lists(fields, text);
                let items = may_list.then(|| tags.each(tag, text, Span::new(0, text.len())));
                column.push_list(text, items, findings, 0);
            } else {
                column.push(text, [fields[tag]].into_iter(), findings);
            }
        }
    }

    fn erase(&mut self, doubted: &[bool]) {
        for column in &mut self.columns {
            column.builder.erase(doubted);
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
                    std::mem::take(&mut column.manner.misfits),
                )
            })
            .collect()
    }
}
