//! Reading answers that are JSON.

use arrow_array::ArrayRef;
use rowpack_core::Faults;
use rowpack_core::json::{ResultScanner, Run, Step, Style, Tape, TokenIndex, Value};

use super::Reader;
use crate::builder::{Builder, Decoding, Shape};
use crate::keys::Keys;
use crate::pages::Pages;

/// Which parts of JSON answers to read, and how.
pub struct JsonColumns {
    /// The path to each column's value, and its type.
    pub fields: Vec<(Vec<Step>, Shape)>,
    /// Decode entities in strings.
    pub unescape: bool,
    /// A single answer may be a bare string, number or boolean.
    pub scalars: bool,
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
        start.follow(self.steps, &mut |value| {
            self.builder.push_json(Some(value), &mut self.decoding);
            found = true;
        });
        if !found {
            self.builder.push_null();
        }
    }

    #[inline]
    fn push_run(&mut self, run: Run, start: Option<Value>) {
        let Some(start) = start else {
            return (0..run.count()).for_each(|_| self.builder.push_null());
        };
        let values = run.same_member(start);
        match &mut self.builder {
            _ if !self.steps.is_empty() => values.for_each(|value| self.push_followed(value)),
            Builder::Json(strings) if self.key.is_none() => {
                let style = Style {
                    without_row: true,
                    unescape: self.decoding.unescape,
                };
                for item in values {
                    item.write(style, &mut strings.bytes);
                    strings.end_value();
                }
            }
            builder => builder.extend_json(start.source(), values, &mut self.decoding),
        }
    }
}

pub struct JsonReader<'a> {
    scanner: ResultScanner,
    tape: Tape,
    scalars: bool,
    keys: Keys,
    columns: Vec<JsonColumn<'a>>,
}

impl<'a> JsonReader<'a> {
    pub fn new(wanted: &'a JsonColumns) -> Self {
        let mut keys = Keys::default();
        let column = |(path, shape): &'a (Vec<Step>, Shape)| {
            let key = path.first().and_then(Step::as_key).map(|key| keys.add(key));
            JsonColumn {
                key,
                steps: &path[usize::from(key.is_some())..],
                builder: Builder::new(shape),
                decoding: Decoding {
                    unescape: wanted.unescape,
                    ..Decoding::default()
                },
            }
        };
        let columns = wanted.fields.iter().map(column).collect();
        JsonReader {
            scanner: ResultScanner::default(),
            tape: Tape::default(),
            scalars: wanted.scalars,
            keys,
            columns,
        }
    }
}

impl Reader for JsonReader<'_> {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) -> Faults {
        let (faults, items) = self.scanner.scan(text, m);
        for run in items.runs() {
            let first = run.first();
            found.resize(found.len() + run.count(), first.is_some());
            let indices = first.map_or(&[][..], |first| self.keys.find(first));
            for column in &mut self.columns {
                column.push_run(run, first.and_then(|first| column.start(first, indices)));
            }
        }
        faults
    }

    fn read_single(&mut self, text: &[u8]) -> bool {
        let root = self.tape.extract(text, self.scalars);
        let indices = root.map_or(&[][..], |root| self.keys.find(root));
        for column in &mut self.columns {
            match root.and_then(|root| column.start(root, indices)) {
                Some(start) => column.push_followed(start),
                None => column.builder.push_null(),
            }
        }
        root.is_some()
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
