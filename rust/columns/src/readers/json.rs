//! Reading answers that are JSON.

use arrow_array::ArrayRef;
use rowpack_core::json::{Extracted, ResultScanner, Run, Step, Tape, TokenIndex, Value};
use rowpack_core::{Faults, RowState};

use super::{Findings, Reader, has_thinking};
use crate::builder::{Builder, Decoding, Shape};
use crate::keys::Keys;
use crate::pages::Pages;
use crate::reading::Reading;

/// Which parts of JSON answers to read, and how.
pub struct JsonColumns {
    /// The path to each column's value, and its type.
    pub fields: Vec<(Vec<Step>, Shape)>,
    /// Decode entities in strings.
    pub unescape: bool,
    /// A single answer may be a bare string, number or boolean.
    pub scalars: bool,
    /// The member that a packed answer is taken for, if it is not an object.
    pub value_key: String,
}

struct JsonColumn<'a> {
    /// The number in `JsonReader::keys` of the path's first step, which `steps` then leaves out.
    key: Option<usize>,
    steps: &'a [Step],
    builder: Builder,
    decoding: Decoding,
}

impl JsonColumn<'_> {
    /// Where its steps start in `root`, whose keys were found at `indices`.
    #[inline]
    fn start<'a>(&self, root: Value<'a>, indices: &[Option<TokenIndex>]) -> Option<Value<'a>> {
        match self.key {
            Some(key) => Some(root.at(indices[key]?)),
            None => Some(root),
        }
    }

    fn push_followed(&mut self, start: Value) {
        let mut found = false;
        start.select(self.steps, &mut |value| {
            self.builder.push_json(Some(value), &mut self.decoding);
            found = true;
        });
        if !found {
            self.builder.push_null();
        }
    }

    #[inline]
    fn push_run(&mut self, run: Run, start: Option<Value>, states: &mut [RowState]) {
        let Some(start) = start else {
            return (0..run.count()).for_each(|_| self.builder.push_null());
        };
        let values = run.same_member(start);
        match &mut self.builder {
            Builder::Json(strings) if self.key.is_none() && self.steps.is_empty() => {
                for item in values {
                    item.write(self.decoding.style(true), &mut strings.bytes);
                    strings.end_value();
                }
            }
            builder @ Builder::Text(_) if self.steps.is_empty() => {
                builder.extend_json(start.source(), values, &mut self.decoding)
            }
            _ => {
                for (value, state) in values.zip(states) {
                    self.push_checked(value, state);
                }
            }
        }
    }

    #[inline]
    fn push_checked(&mut self, start: Value, state: &mut RowState) {
        let before = self.decoding.misfits;
        if self.steps.is_empty() {
            self.builder.push_json(Some(start), &mut self.decoding);
        } else {
            self.push_followed(start);
        }
        if self.decoding.misfits > before {
            *state = RowState::Misfit;
        }
    }
}

pub struct JsonReader<'a> {
    scanner: ResultScanner,
    tape: Tape,
    mended: Vec<u8>,
    wanted: &'a JsonColumns,
    reading: &'a Reading,
    keys: Keys,
    columns: Vec<JsonColumn<'a>>,
}

impl<'a> JsonReader<'a> {
    pub fn new(wanted: &'a JsonColumns, reading: &'a Reading) -> Self {
        let mut keys = Keys::default();
        let column = |(path, shape): &'a (Vec<Step>, Shape)| {
            let key = path.first().and_then(Step::as_key).map(|key| keys.add(key));
            JsonColumn {
                key,
                steps: &path[usize::from(key.is_some())..],
                builder: Builder::new(shape),
                decoding: Decoding {
                    unescape: wanted.unescape,
                    lenient: !reading.exact,
                    name: path
                        .iter()
                        .rev()
                        .find_map(Step::as_key)
                        .unwrap_or_default()
                        .into(),
                    ..Decoding::default()
                },
            }
        };
        let columns = wanted.fields.iter().map(column).collect();
        JsonReader {
            scanner: ResultScanner::default(),
            tape: Tape::default(),
            mended: Vec::new(),
            wanted,
            reading,
            keys,
            columns,
        }
    }
}

impl Reader for JsonReader<'_> {
    fn read_packed(
        &mut self,
        text: &[u8],
        m: usize,
        findings: &mut Findings,
        may_think: bool,
    ) -> Option<Faults> {
        let (states, lenient) = (&mut findings.states, !self.reading.exact);
        let (faults, items) = if lenient {
            let rule = self.reading.items(&self.wanted.value_key);
            self.scanner.scan_carefully(text, m, rule, states)
        } else {
            let (faults, items) = self.scanner.scan(text, m);
            states.extend(
                items
                    .iter()
                    .map(|item| item.map_or(RowState::Missing, |_| RowState::Sound)),
            );
            (faults, items)
        };
        if may_think && !items.is_whole && has_thinking(text) {
            states.clear();
            return None;
        }
        let mut rest = &mut states[..];
        for run in items.runs() {
            let (first, own);
            (first, (own, rest)) = (run.first(), rest.split_at_mut(run.count()));
            let indices = first.map_or(&[][..], |first| self.keys.find(first, lenient));
            for column in &mut self.columns {
                column.push_run(
                    run,
                    first.and_then(|first| column.start(first, indices)),
                    own,
                );
            }
        }
        let row_key = self.reading.row_key.as_bytes();
        findings.note_blanks(|row| {
            items
                .get(row)
                .is_some_and(|item| item.says_nothing(row_key))
        });
        Some(faults)
    }

    fn read_single(&mut self, text: &[u8]) -> RowState {
        let (scalars, lenient) = (self.wanted.scalars, !self.reading.exact);
        let (outcome, root) = match lenient {
            true => self.tape.extract_carefully(text, scalars, &mut self.mended),
            false => (Extracted::Sound, self.tape.extract(text, scalars)),
        };
        let mut state = match (outcome, root) {
            (_, None) => RowState::Missing,
            (Extracted::Unclear, _) => RowState::Unclear,
            _ => RowState::Sound,
        };
        let indices = root.map_or(&[][..], |root| self.keys.find(root, lenient));
        for column in &mut self.columns {
            match root.and_then(|root| column.start(root, indices)) {
                Some(start) => column.push_checked(start, &mut state),
                None => column.builder.push_null(),
            }
        }
        state
    }

    fn has_rows(&mut self, text: &[u8]) -> bool {
        let (faults, items) = self.scanner.scan(text, 1);
        faults.stray || items.iter().any(|item| item.is_some())
    }

    fn reserve_times(&mut self, times: usize) {
        for column in &mut self.columns {
            column.builder.reserve_times(times);
        }
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<(ArrayRef, usize)> {
        let finish = |column: &mut JsonColumn| {
            let misfits = std::mem::take(&mut column.decoding.misfits);
            (column.builder.finish(pages), misfits)
        };
        self.columns.iter_mut().map(finish).collect()
    }
}
