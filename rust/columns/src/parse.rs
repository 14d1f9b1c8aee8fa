//! Replies in, columns of answers out.

use std::mem;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Int32Array, Int64Array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use rowpack_core::scalars::Kind;
use rowpack_core::{Faults, RowState};

use crate::builder::Shape;
use crate::findings::Findings;
use crate::input::{Chunks, Input, PART_BYTES, Reply};
use crate::pages::Pages;
use crate::problems::{Circumstances, Problems};
use crate::readers::Reader;
use crate::readers::json::{JsonColumns, JsonReader};
use crate::readers::plain::PlainReader;
use crate::readers::tags::{TagColumns, TagReader};
use crate::reading::{Blocks, Reading, Transcriber};
use crate::{Error, coerce};

/// The columns that come before the answers of packed replies.
pub const POSITION: [&str; 3] = ["reply", "row", "found"];

/// This much of a part tells how large its columns will be.
const SAMPLE_BYTES: usize = 1 << 17;

/// The format of the answers.
pub enum Format<'a> {
    /// Free text.
    Plain,
    /// Tags.
    Tags(TagColumns<'a>),
    /// JSON.
    Json(&'a JsonColumns),
}

/// How to run [`parse`].
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// How to read the texts.
    pub reading: &'a Reading,
    /// After the column of problems, which follows the answers, mark each line that has one.
    pub suspect: bool,
    /// The texts are packed replies. The output then has `m` lines for each, led by [`POSITION`].
    pub packed: bool,
    /// Where `m` was guessed, its commonest value. A reply with another has a problem.
    pub usual_m: Option<usize>,
    /// Choose types from the values, for columns of text or of JSON text.
    pub coerce: bool,
    /// The most threads to use.
    pub threads: usize,
}

/// The columns of answers, and what they do not show.
#[derive(Default)]
pub struct Parsed {
    /// The table.
    pub chunks: Chunks,
    /// How many replies have answers that may be on the wrong rows, or have two readings.
    pub suspect: usize,
    /// How many lines have a problem.
    pub problems: usize,
    /// For each column of answers, how many values were not of its type.
    pub misfits: Vec<usize>,
}

/// Parses every text of `input`.
pub fn parse(input: &Input, format: &Format, options: Options) -> Result<Parsed, Error> {
    let lenient = !options.reading.exact;
    let text = Blocks {
        tags: &[],
        kinds: &[&Kind::Text],
    };
    let (mut parsed, untyped) = match format {
        Format::Plain => (
            read(input, options, 1, Some(text), || PlainReader::new(lenient))?,
            vec![true],
        ),
        Format::Tags(wanted) => {
            let kinds = wanted.kinds.iter().zip(wanted.lists);
            let untyped = kinds.map(|(kind, is_list)| matches!(kind, Kind::Text) && !is_list);
            let blocks = Blocks {
                tags: wanted.names,
                kinds: &wanted.kinds.iter().collect::<Vec<_>>(),
            };
            let parsed = read(input, options, untyped.len(), Some(blocks), || {
                TagReader::new(wanted, options.reading)
            })?;
            (parsed, untyped.collect())
        }
        Format::Json(wanted) => {
            let shapes = || wanted.fields.iter().map(|(_, shape)| shape);
            let width = shapes().map(Shape::width).sum();
            let parsed = read(input, options, width, None, || {
                JsonReader::new(wanted, options.reading)
            })?;
            (
                parsed,
                shapes().map(|shape| matches!(shape, Shape::Json)).collect(),
            )
        }
    };
    let coerce = if let Format::Json(_) = format {
        coerce::json
    } else {
        coerce::tags
    };
    let first = if options.packed { POSITION.len() } else { 0 };
    for (index, _) in (first..)
        .zip(untyped)
        .filter(|&(_, untyped)| untyped && options.coerce)
    {
        let chunks = &mut parsed.chunks;
        let column: Vec<_> = chunks.iter().map(|chunk| chunk[index].clone()).collect();
        for (chunk, typed) in chunks.iter_mut().zip(coerce(&column, options.threads)) {
            chunk[index] = typed;
        }
    }
    Ok(parsed)
}

/// Each reply's highest row number, which serves where `m` is not known.
pub fn highest_numbers(
    input: &Input,
    reading: &Reading,
    is_json: bool,
    threads: usize,
) -> Result<Chunks, Error> {
    input.each_part(threads, || {
        |texts: &mut dyn Iterator<Item = Reply>, _: &mut Pages| {
            let highest = |reply: Reply| {
                reading.highest_number(reply.text.unwrap_or_default(), is_json) as i64
            };
            vec![Arc::new(Int64Array::from(texts.map(highest).collect::<Vec<_>>())) as ArrayRef]
        }
    })
}

/// `blocks` is for a reader of row tags, for which other formats are rewritten.
fn read<R: Reader>(
    input: &Input,
    options: Options,
    width: usize,
    blocks: Option<Blocks>,
    new_reader: impl Fn() -> R + Sync,
) -> Result<Parsed, Error> {
    input.check_room(width)?;
    let reading = options.reading;
    let names = blocks.iter().flat_map(|blocks| blocks.tags);
    let own_tags: String = names
        .map(|name| format!("<{}>", name.to_ascii_lowercase()))
        .collect();
    let is_open = reading
        .numbering
        .as_ref()
        .is_some_and(|each| each.closer().is_none());
    let lacks_words = reading
        .after
        .as_ref()
        .map(|words| format!("the reply has nothing after '{words}'"));
    let parts = input.each_part(options.threads, || {
        let (mut reader, mut positions) = (new_reader(), Positions::default());
        let (mut transcriber, mut findings) = (Transcriber::default(), Findings::default());
        let (mut problems, own_tags) = (Problems::default(), own_tags.as_bytes());
        let lacks_words = lacks_words.as_deref();
        move |replies: &mut dyn Iterator<Item = Reply>, pages: &mut Pages| {
            let mut size = 0;
            for reply in replies {
                let (text, m) = (reply.text.unwrap_or_default(), reply.m);
                if size > 0 && size < SAMPLE_BYTES && size + text.len() >= SAMPLE_BYTES {
                    reader.reserve_times(PART_BYTES / SAMPLE_BYTES);
                    positions.reserve_times(PART_BYTES / SAMPLE_BYTES);
                }
                size += text.len();
                findings.clear();
                let is_single = !options.packed || (reply.bare && m == 1 && !reader.has_rows(text));
                let faults = if is_single {
                    reader.read_single(reading.reply(text, own_tags), &mut findings);
                    Faults::default()
                } else {
                    let (reader, findings) = (&mut reader, &mut findings);
                    read_packed(reader, &mut transcriber, reading, blocks, text, m, findings)
                };
                let circumstances = Circumstances {
                    faults,
                    cut: reply.cut,
                    refused: reply.refused,
                    is_open: is_single || is_open,
                    absence: match text {
                        [] => Some("the reply has no text"),
                        _ => lacks_words.filter(|_| reading.reply(text, own_tags).is_empty()),
                    },
                    usual_m: options.usual_m.filter(|&usual| usual != m),
                };
                if problems.add(&findings, circumstances) && !reading.keeps_first {
                    reader.erase(&problems.doubted);
                }
                if options.packed {
                    positions.add(reply.index, &findings.states);
                }
            }
            let leading = options.packed.then(|| positions.finish(pages));
            let (answers, suspect) = (reader.finish(pages), mem::take(&mut problems.suspect));
            (
                leading.unwrap_or_default(),
                answers,
                problems.finish(pages),
                suspect,
            )
        }
    })?;
    let mut parsed = Parsed::default();
    for (mut chunk, answers, problems, suspect) in parts {
        parsed.suspect += suspect;
        parsed.problems += problems.len() - problems.null_count();
        parsed.misfits.resize(answers.len(), 0);
        for ((column, misfits), total) in answers.into_iter().zip(&mut parsed.misfits) {
            chunk.push(column);
            *total += misfits;
        }
        let marks = options.suspect.then(|| {
            let all = || BooleanBuffer::new_set(problems.len());
            let marks = problems
                .nulls()
                .map_or_else(all, |nulls| nulls.inner().clone());
            Arc::new(BooleanArray::new(marks, None)) as ArrayRef
        });
        chunk.extend([problems].into_iter().chain(marks));
        parsed.chunks.push(chunk);
    }
    Ok(parsed)
}

/// Reads one packed reply, less its thinking, and rewritten if it is in another format.
#[inline]
fn read_packed(
    reader: &mut impl Reader,
    transcriber: &mut Transcriber,
    reading: &Reading,
    blocks: Option<Blocks>,
    text: &[u8],
    m: usize,
    findings: &mut Findings,
) -> Faults {
    let is_as_asked = match blocks {
        _ if reading.after.is_some() => false,
        Some(_) => text.starts_with(b"<row_") && reading.numbering.is_none(),
        None => text.starts_with(b"{"),
    };
    if is_as_asked && let Some(faults) = reader.read_packed(text, m, findings, !reading.exact) {
        return faults;
    }
    let text = reading.reply(text, b"");
    let rewritten = blocks.and_then(|blocks| transcriber.rewrite(reading, text, m, blocks));
    let source = rewritten.map_or(text, |_| &transcriber.text);
    let faults = reader.read_packed(source, m, findings, false);
    if rewritten.is_some() {
        findings.limit_to(&transcriber.states);
    }
    rewritten.or(faults).unwrap_or_default()
}

/// Builds the columns of [`POSITION`].
#[derive(Default)]
struct Positions {
    replies: Vec<i64>,
    rows: Vec<i32>,
    /// The lines that were not found.
    missing: Vec<usize>,
}

impl Positions {
    fn reserve_times(&mut self, times: usize) {
        self.replies.reserve(self.replies.len() * times);
        self.rows.reserve(self.rows.len() * times);
    }

    fn add(&mut self, reply: usize, states: &[RowState]) {
        let m = states.len();
        let are_all_found = states
            .iter()
            .fold(true, |all, state| all & state.is_found());
        if !are_all_found {
            let missing = (self.rows.len()..)
                .zip(states)
                .filter(|(_, state)| !state.is_found());
            self.missing.extend(missing.map(|(line, _)| line));
        }
        self.replies.resize(self.replies.len() + m, reply as i64);
        self.rows.extend(1..m as i32 + 1);
    }

    fn finish(&mut self, pages: &mut Pages) -> Vec<ArrayRef> {
        let mut found = BooleanBufferBuilder::new(self.rows.len());
        found.append_n(self.rows.len(), true);
        for line in self.missing.drain(..) {
            found.set_bit(line, false);
        }
        vec![
            Arc::new(Int64Array::new(pages.keep(&mut self.replies), None)),
            Arc::new(Int32Array::new(pages.keep(&mut self.rows), None)),
            Arc::new(BooleanArray::new(found.finish(), None)),
        ]
    }
}
