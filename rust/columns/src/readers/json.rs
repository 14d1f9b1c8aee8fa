//! Reading answers that are JSON.

use arrow_array::ArrayRef;
use rowpack_core::json::{Place, ResultScanner, Run, Style, Tape, Type, Value};

use super::Reader;
use crate::builder::{Builder, Decoding, Shape};
use crate::keys::Keys;
use crate::pages::Pages;

/// One step down into a JSON value. A step of a JSON Pointer can be either a key or an index.
pub struct Step {
    /// The member to take from an object.
    pub key: Option<String>,
    /// The element to take from an array.
    pub index: Option<usize>,
}

impl Step {
    fn follow<'a>(&self, value: Value<'a>) -> Option<Value<'a>> {
        match value.kind() {
            Type::Array => value.children().nth(self.index?),
            _ => value.get(self.key.as_ref()?.as_bytes()),
        }
    }
}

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
    /// The number in `JsonLines::keys` of the path's first step, which `steps` then leaves out.
    key: Option<usize>,
    steps: &'a [Step],
    builder: Builder,
}

struct JsonLines<'a> {
    keys: Keys,
    columns: Vec<JsonColumn<'a>>,
    decoding: Decoding,
}

impl JsonColumn<'_> {
    /// Its value in `root`, whose keys were found at `places`.
    #[inline]
    fn locate<'a>(&self, root: Value<'a>, places: &[Option<Place>]) -> Option<Value<'a>> {
        let start = match self.key {
            Some(key) => root.at(places[key]?),
            None => root,
        };
        self.steps
            .iter()
            .try_fold(start, |value, step| step.follow(value))
    }

    fn push_nulls(&mut self, count: usize) {
        (0..count).for_each(|_| self.builder.push_text(None));
    }
}

impl JsonLines<'_> {
    fn push_single(&mut self, root: Option<Value>) {
        let places = root.map_or(&[][..], |root| self.keys.find(root));
        for column in &mut self.columns {
            let value = root.and_then(|root| column.locate(root, places));
            column.builder.push_json(value, &mut self.decoding);
        }
    }

    #[inline]
    fn push_run(&mut self, run: Run) {
        let Some(first) = run.first() else {
            return self
                .columns
                .iter_mut()
                .for_each(|column| column.push_nulls(run.count()));
        };
        let places = self.keys.find(first);
        for column in &mut self.columns {
            let is_whole = column.key.is_none() && column.steps.is_empty();
            match (column.locate(first, places), &mut column.builder) {
                (None, _) => column.push_nulls(run.count()),
                (Some(_), Builder::Json(strings)) if is_whole => {
                    let style = Style {
                        without_row: true,
                        unescape: self.decoding.unescape,
                    };
                    for item in run.counterparts(first) {
                        item.write(style, &mut strings.bytes);
                        strings.end_value();
                    }
                }
                (Some(part), builder) => {
                    builder.extend_json(first.source(), run.counterparts(part), &mut self.decoding)
                }
            }
        }
    }
}

pub struct JsonReader<'a> {
    scanner: ResultScanner,
    tape: Tape,
    scalars: bool,
    lines: JsonLines<'a>,
}

impl<'a> JsonReader<'a> {
    pub fn new(wanted: &'a JsonColumns) -> Self {
        let mut keys = Keys::default();
        let column = |(path, shape): &'a (Vec<Step>, Shape)| {
            let (key, steps) = match &path[..] {
                [
                    Step {
                        key: Some(key),
                        index: None,
                    },
                    rest @ ..,
                ] => (Some(keys.add(key)), rest),
                whole => (None, whole),
            };
            JsonColumn {
                key,
                steps,
                builder: Builder::new(shape),
            }
        };
        let columns = wanted.fields.iter().map(column).collect();
        let decoding = Decoding {
            unescape: wanted.unescape,
            scratch: Vec::new(),
        };
        JsonReader {
            scanner: ResultScanner::default(),
            tape: Tape::default(),
            scalars: wanted.scalars,
            lines: JsonLines {
                keys,
                columns,
                decoding,
            },
        }
    }
}

impl Reader for JsonReader<'_> {
    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) {
        for run in self.scanner.scan(text, m).1.runs() {
            found.resize(found.len() + run.count(), run.first().is_some());
            self.lines.push_run(run);
        }
    }

    fn read_single(&mut self, text: &[u8]) {
        self.lines
            .push_single(self.tape.extract(text, self.scalars));
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef> {
        self.lines
            .columns
            .iter_mut()
            .map(|column| column.builder.finish(pages))
            .collect()
    }
}
