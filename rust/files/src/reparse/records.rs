//! Reading a block into records: one for each reply, with the values that go beside its answers.

use std::fs::File;

use arrow_array::{ArrayRef, RecordBatch};
use rowpack_columns::{Strings, Texts};
use rowpack_core::json::{Surrogates, Tape, Type, Value};

use super::blocks::{Block, Part, unreadable};
use super::counts::{Progress, Skipped, Trouble};
use super::facts::Kept;
use super::panics::without_panic;
use super::{Body, Error, Origin, Place, Plan, Source};
use crate::csv::{self, Fault};
use crate::documents::{Document, Objects};
use crate::lines::{is_blank, lines, read_lines};
use crate::members::{Member, push_written};
use crate::parquet::read::Cursor;
use crate::replies::Stored;
use crate::requests::{self, append_prompt, output_limit};
use crate::values::{Types, push_value};

/// The most text in one block's column, whose offsets have 32 bits.
const MOST_BYTES: usize = 1 << 30;

/// What a worker keeps from block to block.
#[derive(Default)]
pub struct Buffers {
    bytes: Vec<u8>,
    tape: Tape,
    /// With its source and its row group.
    cursor: Option<((usize, usize), Cursor)>,
}

/// What is known of a reply, beside its texts.
#[derive(Default)]
pub struct Record {
    pub source: usize,
    /// Its line or row in the block, over all parts. [`Progress`] finds the one in its file.
    pub line: usize,
    /// Its position among the block's replies and skipped lines.
    pub entry: usize,
    pub choice: usize,
    pub finish: Option<&'static str>,
    pub tokens: [Option<i64>; 2],
    /// The tokens out with thinking and without, if there may be a `limit` to compare them with.
    pub written: Option<[i64; 2]>,
    /// The output limit of the request on its line, or 0.
    pub limit: i64,
}

impl Record {
    /// Some servers say `stop` of a reply that used its whole `limit`. Some count thinking against
    /// that, and some do not.
    pub fn mark_if_full(&mut self, limit: i64) {
        let is_full = |[all, shown]: [i64; 2]| limit > 0 && (all == limit || shown >= limit);
        if matches!(self.finish, None | Some("stop")) && self.written.is_some_and(is_full) {
            self.finish = Some("length");
        }
    }
}

/// The texts of the records, a column each. One that the plan has no use for stays empty.
#[derive(Default)]
pub struct Columns<T> {
    pub text: T,
    pub id: T,
    pub m: T,
    pub error: T,
    pub prompt: T,
    pub kept: Vec<T>,
}

/// What a block held.
pub struct Records {
    pub all: Vec<Record>,
    pub columns: Columns<ArrayRef>,
    /// For each kept column, what could hold those of its values that were JSON.
    pub types: Vec<Types>,
    /// The number of replies and skipped lines.
    pub entries: usize,
    pub first_value: Option<&'static str>,
    pub progress: Progress,
}

/// A row of any source.
#[derive(Clone, Copy)]
enum Row<'a> {
    Json(Value<'a>),
    Csv(csv::Row<'a>),
    Cells(&'a [Option<&'a [u8]>]),
}

impl Row<'_> {
    /// Gives `take` the JSON in a column, if it holds any.
    fn with_json(self, column: usize, take: impl FnOnce(Option<Value>)) {
        let (mut tape, mut cell) = (Tape::default(), Vec::new());
        take(match self {
            Row::Json(root) => Some(root),
            Row::Csv(row) => {
                row.append(column, &mut cell);
                tape.parse_stored(&cell)
            }
            Row::Cells(cells) => cells[column].and_then(|cell| tape.parse_stored(cell)),
        });
    }

    #[inline]
    fn push(self, place: &Place, as_json: bool, column: &mut Strings, types: &mut Types) {
        match self {
            Row::Json(root) => push_value(Some(root), &place.steps, as_json, column, types),
            _ if !place.steps.is_empty() => self.with_json(place.column, |root| {
                push_value(root, &place.steps, as_json, column, types);
            }),
            Row::Csv(row) => {
                row.append(place.column, &mut column.bytes);
                column.end_value();
            }
            Row::Cells(cells) => column.push(cells[place.column]),
        }
    }

    fn push_text(self, place: &Place, column: &mut Strings) {
        self.push(place, false, column, &mut Types::ALL.clone());
    }
}

/// Gives `take` the whole reply that `value` is, or that it holds as text.
fn with_reply(value: Value, take: impl FnOnce(&Stored)) {
    let (mut tape, mut text) = (Tape::default(), Vec::new());
    let value = match value.is_string() {
        true => tape.parse_stored(value.content(Surrogates::Replace, &mut text)),
        false => Some(value),
    };
    Stored::recognise(Member(value)).inspect(take);
}

/// The records of one block, under construction.
pub struct Reader<'a> {
    plan: &'a Plan,
    sources: &'a [Source],
    /// The lines are requests, each of which gives an id and a prompt.
    are_requests: bool,
    kinds: &'a [Kept],
    source: usize,
    line: usize,
    entries: usize,
    all: Vec<Record>,
    columns: Columns<Strings>,
    given: Vec<Option<ArrayRef>>,
    types: Vec<Types>,
    first_value: Option<&'static str>,
    progress: Progress,
}

impl<'a> Reader<'a> {
    pub fn new(
        plan: &'a Plan,
        sources: &'a [Source],
        kinds: &'a [Kept],
        are_requests: bool,
    ) -> Self {
        Reader {
            plan,
            sources,
            are_requests,
            kinds,
            source: 0,
            line: 0,
            entries: 0,
            all: Vec::new(),
            columns: Columns {
                kept: kinds.iter().map(|_| Strings::default()).collect(),
                ..Columns::default()
            },
            given: vec![None; kinds.len()],
            types: vec![Types::ALL; kinds.len()],
            first_value: None,
            progress: Progress::default(),
        }
    }

    pub fn read(mut self, block: Block, buffers: &mut Buffers) -> Result<Records, Error> {
        self.progress.done = block.done;
        self.columns.text.bytes.reserve(self.plan.block_bytes);
        for (source, part) in block.parts {
            self.source = source;
            self.add_part(part, buffers)?;
        }
        Ok(self.finish())
    }

    pub fn finish(self) -> Records {
        let Columns {
            text,
            id,
            m,
            error,
            prompt,
            kept,
        } = self.columns;
        let kept = kept.into_iter().zip(self.given);
        Records {
            all: self.all,
            columns: Columns {
                text: text.into_array(),
                id: id.into_array(),
                m: m.into_array(),
                error: error.into_array(),
                prompt: prompt.into_array(),
                kept: kept
                    .map(|(texts, given)| given.unwrap_or_else(|| texts.into_array()))
                    .collect(),
            },
            types: self.types,
            entries: self.entries,
            first_value: self.first_value,
            progress: self.progress,
        }
    }

    fn add_part(&mut self, part: Part, buffers: &mut Buffers) -> Result<(), Error> {
        let (at, longest, first) = (self.source, self.plan.longest, self.line);
        let body = &self.sources[at].body;
        let open = || match body {
            Body::Lines(Origin::File(path)) | Body::Document(Origin::File(path)) => {
                File::open(path)
            }
            _ => unreachable!("only these are left for a worker to read"),
        };
        match part {
            Part::Stretch(stretch) => {
                let read =
                    open().and_then(|file| read_lines(file, stretch, longest, &mut buffers.bytes));
                let range = read.map_err(|cause| unreadable(at, cause))?;
                self.add_lines(&buffers.bytes[range], &mut buffers.tape);
            }
            Part::Lines(text) => self.add_lines(&text, &mut buffers.tape),
            Part::Document => {
                let size = self.sources[at].size as usize;
                let read =
                    open().and_then(|file| Document::default().next(file, size + 1, longest));
                let objects = read.map_err(|cause| unreadable(at, cause))?;
                self.add_objects(objects.map_err(|_| Error::NotRows(at))?, &mut buffers.tape)?;
            }
            Part::Objects(objects) => self.add_objects(objects, &mut buffers.tape)?,
            Part::Csv(rows) => return self.add_csv(&rows),
            Part::Ragged(0, _) => {}
            Part::Ragged(count, line) => self.progress.ragged.push((at, count, line)),
            Part::Parquet((group, rows)) => {
                let Body::Parquet(file, leaves) = body else {
                    unreachable!("a part is of its source's kind")
                };
                let (kept, count) = (buffers.cursor.take(), rows.len());
                let kept = kept.filter(|(place, _)| *place == (at, group));
                let columns = without_panic(|| {
                    let new = || Cursor::new(file, group, leaves);
                    let cursor = kept.map_or_else(new, |(_, cursor)| Ok(cursor))?;
                    buffers.cursor.insert(((at, group), cursor)).1.read(rows)
                });
                let columns = columns.map_err(|why| Error::Damaged(at, why))?;
                let cell = |column: usize, row: usize| Some(columns[column][row].as_ref()?.data());
                self.add_cells(columns.len(), count, cell)?;
            }
            Part::Batch(batch) => self.add_batch(&batch)?,
        }
        self.progress.parts.push((at, self.line - first));
        Ok(())
    }

    fn add_lines(&mut self, block: &[u8], tape: &mut Tape) {
        for line in lines(block, self.plan.longest) {
            self.line += 1;
            if !line.text.is_some_and(is_blank) {
                let root = line
                    .text
                    .and_then(|text| tape.parse_stored(text.as_bytes()));
                if !root
                    .is_some_and(|root| root.kind() == Type::Object && self.add(Row::Json(root)))
                {
                    self.skip(1, || Trouble::Json(line.bytes.into()));
                }
            }
        }
    }

    fn add_objects(&mut self, (text, objects): Objects, tape: &mut Tape) -> Result<(), Error> {
        for object in objects.into_iter().map(|range| &text[range]) {
            self.line += 1;
            let root = simdutf8::basic::from_utf8(object)
                .ok()
                .and_then(|_| tape.parse_stored(object));
            // After a stray quote there is no telling where the rows are.
            if !self.add(Row::Json(root.ok_or(Error::NotRows(self.source))?)) {
                self.skip(1, || Trouble::Json(object.into()));
            }
        }
        Ok(())
    }

    fn add_csv(&mut self, rows: &csv::SplitRows) -> Result<(), Error> {
        let (first, mut last) = (self.line, 0);
        for (line, row) in rows.rows() {
            (self.line, last) = (first + line, line);
            match row {
                Ok(row) => drop(self.add(Row::Csv(row))),
                Err(Fault::LongLine) => return Err(Error::LongLine(self.source, line)),
                Err(fault) => self.skip(fault.lines_lost(line), || Trouble::Csv(fault)),
            }
        }
        self.progress.parts.push((self.source, last));
        Ok(())
    }

    fn add_batch(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        let texts: Vec<_> = batch
            .columns()
            .iter()
            .map(|column| Texts::new(column).ok())
            .collect();
        let cell = |column: usize, row| texts[column].as_ref()?.get(row);
        let first = self.all.len();
        self.add_cells(texts.len(), batch.num_rows(), cell)?;
        let before = self.line - batch.num_rows() + 1;
        let rows: Vec<_> = self.all[first..]
            .iter()
            .map(|record| record.line - before)
            .collect();
        let places = self.sources[self.source].kept.iter().zip(self.kinds);
        for ((place, kind), given) in places.zip(&mut self.given) {
            if *kind == Kept::AsGiven {
                *given = Some(crate::arrays::pick(batch.column(place.column), &rows));
            }
        }
        Ok(())
    }

    fn add_cells<'c>(
        &mut self,
        width: usize,
        rows: usize,
        cell: impl Fn(usize, usize) -> Option<&'c [u8]>,
    ) -> Result<(), Error> {
        let (mut cells, mut bytes) = (Vec::new(), 0);
        for row in 0..rows {
            cells.clear();
            cells.extend((0..width).map(|column| cell(column, row)));
            for cell in cells.iter().flatten() {
                bytes += cell.len();
                let trouble = match simdutf8::basic::from_utf8(cell) {
                    Err(_) => "its text is not valid UTF-8",
                    Ok(_) if bytes > MOST_BYTES => "a few of its rows hold over 1 GiB of text",
                    Ok(_) => continue,
                };
                return Err(Error::Damaged(self.source, trouble.into()));
            }
            self.line += 1;
            self.add(Row::Cells(&cells));
        }
        Ok(())
    }

    fn skip(&mut self, lines: usize, trouble: impl FnOnce() -> Trouble) {
        self.entries += 1;
        self.progress.skip(lines, || Skipped {
            source: self.source,
            line: self.line,
            trouble: trouble(),
        });
    }

    /// Adds a row, unless its shape is unknown.
    #[inline]
    fn add(&mut self, row: Row) -> bool {
        let (source, before) = (&self.sources[self.source], self.all.len());
        match (row, &source.text) {
            (Row::Json(root), _) if self.are_requests => {
                if let Some((id, body)) = requests::recognise(Member(Some(root))) {
                    id.push_to(&mut self.columns.id);
                    push_written(&mut self.columns.prompt, |out| append_prompt(body, out));
                    let limit = output_limit(body);
                    self.end_record(
                        row,
                        Record {
                            limit,
                            ..Record::default()
                        },
                    );
                }
            }
            (Row::Json(root), None) => {
                if let Some(stored) = Stored::recognise(Member(Some(root))) {
                    self.add_stored(row, &stored);
                }
            }
            (_, None) => {}
            (_, Some(place)) => {
                if self.plan.recognises {
                    self.add_if_whole(row, place);
                }
                if self.all.len() == before {
                    row.push_text(place, &mut self.columns.text);
                    if self.plan.recognises {
                        self.columns.error.push_null();
                        self.columns.prompt.push_null();
                    }
                    self.push_id(row, Member(None));
                    self.end_record(row, Record::default());
                }
            }
        }
        self.all.len() > before
    }

    /// Adds the whole reply that a column holds, if it does.
    fn add_if_whole(&mut self, row: Row, place: &Place) {
        let mut seen = None;
        row.with_json(place.column, |root| {
            let Some(root) = root else { return };
            root.follow(&place.steps, &mut |value| {
                seen = match (value.kind(), row) {
                    (Type::Null, _) => None,
                    (Type::Array | Type::Object, Row::Json(_)) => Some("nested"),
                    _ => Some("text"),
                };
                with_reply(value, |stored| {
                    seen = stored.has_body().then_some("reply");
                    self.add_stored(row, stored);
                });
            });
        });
        self.first_value = self.first_value.or(seen);
    }

    fn add_stored(&mut self, row: Row, stored: &Stored) {
        let limit = output_limit(stored.request);
        for (index, choice) in stored.choices().enumerate() {
            let Columns {
                text,
                error,
                prompt,
                ..
            } = &mut self.columns;
            push_written(text, |out| choice.append_answer(out));
            push_written(error, |out| choice.append_error(out));
            push_written(prompt, |out| append_prompt(stored.request, out));
            self.push_id(row, stored.id);
            let record = Record {
                choice: index,
                finish: choice.finish(),
                tokens: if index == 0 {
                    stored.tokens()
                } else {
                    [None; 2]
                },
                written: (self.plan.has_input || limit > 0)
                    .then(|| stored.written())
                    .flatten(),
                limit,
                ..Record::default()
            };
            self.end_record(row, record);
        }
    }

    fn push_id(&mut self, row: Row, own: Member) {
        match &self.sources[self.source].id {
            Some(place) => row.push_text(place, &mut self.columns.id),
            None => own.push_to(&mut self.columns.id),
        }
    }

    #[inline]
    fn end_record(&mut self, row: Row, record: Record) {
        let source = &self.sources[self.source];
        if let Some(place) = &source.m {
            row.push_text(place, &mut self.columns.m);
        }
        let kept = self.columns.kept.iter_mut().zip(&mut self.types);
        for ((place, &kind), (column, types)) in source.kept.iter().zip(self.kinds).zip(kept) {
            row.push(place, kind == Kept::Json, column, types);
        }
        self.all.push(Record {
            source: self.source,
            line: self.line,
            entry: self.entries,
            ..record
        });
        self.entries += 1;
    }
}
