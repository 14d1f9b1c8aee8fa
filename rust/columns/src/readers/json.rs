//! Reading answers that are JSON.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use rowpack_core::json::{Extracted, ResultScanner, Run, Step, Tape, TokenIndex, Value};
use rowpack_core::{Faults, RowState};

use super::{Reader, has_thinking};
use crate::builder::{Builder, Decoding, Shape};
use crate::findings::Findings;
use crate::keys::Keys;
use crate::manner::Manner;
use crate::pages::Pages;
use crate::reading::Reading;

/// Which parts of JSON answers to read, and how.
pub struct JsonColumns {
    /// The path to each column's value, and its type.
    pub fields: Vec<(Vec<Step>, Shape)>,
    /// The members that every answer must have.
    pub required: Vec<String>,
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
    /// That key, if every answer must have it.
    required: Option<&'a str>,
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

    fn push_absent(&mut self, findings: &mut Findings, row: usize) {
        self.builder.push_null();
        if let Some(key) = self.required {
            findings.flag(row, RowState::Misfit, &["the member ", key, " is missing"]);
        }
    }

    /// Adds a value for each item of a `run` that starts at `row`.
    #[inline]
    fn push_run(&mut self, run: Run, start: Option<Value>, findings: &mut Findings, row: usize) {
        let Some(start) = start else {
            return (row..row + run.count()).for_each(|row| self.push_absent(findings, row));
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
                for (row, value) in (row..).zip(values) {
                    self.push_checked(value, findings, row);
                }
            }
        }
    }

    #[inline]
    fn push_checked(&mut self, start: Value, findings: &mut Findings, row: usize) {
        if self.steps.is_empty() {
            self.builder.push_json(Some(start), &mut self.decoding);
        } else {
            self.push_followed(start);
        }
        self.decoding.manner.report(findings, row);
    }
}

/// Spoils a row whose object gives one key two values.
#[cold]
fn check_repeats(object: Value, findings: &mut Findings, row: usize) {
    let mut seen = HashMap::new();
    for (key, value) in object.members() {
        if *seen.entry(key.raw()).or_insert(value.raw()) != value.raw() {
            let key = String::from_utf8_lossy(key.raw());
            return findings.spoil(
                row,
                RowState::Unclear,
                &["the member ", &key, " has two values"],
            );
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
            let first = path.first().and_then(Step::as_key);
            let key = first.map(|key| keys.add(key));
            let name = path.iter().rev().find_map(Step::as_key);
            JsonColumn {
                key,
                required: first.filter(|key| wanted.required.iter().any(|each| each == key)),
                steps: &path[usize::from(key.is_some())..],
                builder: Builder::new(shape),
                decoding: Decoding {
                    unescape: wanted.unescape,
                    manner: Manner::new(reading, name.unwrap_or_default()),
                    scratch: Vec::new(),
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
        let mut row = 0;
        for run in items.runs() {
            let first = run.first();
            let indices = first.map_or(&[][..], |first| self.keys.find(first, lenient));
            for column in &mut self.columns {
                let start = first.and_then(|first| column.start(first, indices));
                column.push_run(run, start, findings, row);
            }
            if let Some(first) = first.filter(|_| self.keys.has_repeat) {
                for (row, item) in (row..).zip(run.same_member(first)) {
                    check_repeats(item, findings, row);
                }
            }
            row += run.count();
        }
        let row_key = self.reading.row_key.as_bytes();
        findings.note_blanks(|row| {
            items
                .get(row)
                .is_some_and(|item| item.says_nothing(row_key))
        });
        Some(faults)
    }

    fn read_single(&mut self, text: &[u8], findings: &mut Findings) {
        let (scalars, lenient) = (self.wanted.scalars, !self.reading.exact);
        let (outcome, root) = match lenient {
            true => self.tape.extract_carefully(text, scalars, &mut self.mended),
            false => (Extracted::Sound, self.tape.extract(text, scalars)),
        };
        findings.states.push(match (outcome, root) {
            (Extracted::Damaged(_), None) => RowState::Broken,
            (_, None) => RowState::Missing,
            _ => RowState::Sound,
        });
        if outcome == Extracted::Unclear {
            let reason = "the answer holds two JSON objects that disagree";
            findings.spoil(0, RowState::Unclear, &[reason]);
        }
        let indices = root.map_or(&[][..], |root| self.keys.find(root, lenient));
        for column in &mut self.columns {
            match root.and_then(|root| column.start(root, indices)) {
                Some(start) => column.push_checked(start, findings, 0),
                None => column.push_absent(findings, 0),
            }
        }
        if let Some(root) = root.filter(|_| self.keys.has_repeat) {
            check_repeats(root, findings, 0);
        }
    }

    fn erase(&mut self, doubted: &[bool]) {
        for column in &mut self.columns {
            column.builder.erase(doubted);
        }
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
            let misfits = std::mem::take(&mut column.decoding.manner.misfits);
            (column.builder.finish(pages), misfits)
        };
        self.columns.iter_mut().map(finish).collect()
    }
}
