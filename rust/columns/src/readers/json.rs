//! Reading answers that are JSON.

use arrow_array::ArrayRef;
use rowpack_core::json::{ResultScanner, Style, Tape, Type, Value};

use super::Reader;
use crate::builder::{Builder, Decoding, Shape};
use crate::keys::Keys;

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

impl JsonLines<'_> {
    #[inline(always)]
    fn push(&mut self, root: Option<Value>, is_item: bool) {
        let Some(root) = root else {
            return self
                .columns
                .iter_mut()
                .for_each(|column| column.builder.push_text(None));
        };
        let places = self.keys.find(root);
        for JsonColumn {
            key,
            steps,
            builder,
        } in &mut self.columns
        {
            let start = match (*key, &mut *builder) {
                (Some(key), _) => places[key].map(|place| root.at(place)),
                (None, Builder::Json(strings)) if is_item && steps.is_empty() => {
                    let style = Style {
                        without_row: true,
                        unescape: self.decoding.unescape,
                    };
                    root.write(style, &mut strings.bytes);
                    strings.end_value();
                    continue;
                }
                (None, _) => Some(root),
            };
            let value = steps.iter().fold(start, |value, step| {
                value.and_then(|value| step.follow(value))
            });
            builder.push_json(value, &mut self.decoding);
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
    fn reserve(&mut self, lines: usize) {
        self.lines
            .columns
            .iter_mut()
            .for_each(|column| column.builder.reserve(lines));
    }

    fn read_packed(&mut self, text: &[u8], m: usize, found: &mut Vec<bool>) {
        for item in self.scanner.scan(text, m).1 {
            found.push(item.is_some());
            self.lines.push(item, true);
        }
    }

    fn read_single(&mut self, text: &[u8]) {
        self.lines
            .push(self.tape.extract(text, self.scalars), false);
    }

    fn finish(&mut self) -> Vec<ArrayRef> {
        self.lines
            .columns
            .iter_mut()
            .map(|column| column.builder.finish())
            .collect()
    }
}
