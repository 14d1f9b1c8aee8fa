//! What must hold for a whole pass over a file of any bytes.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::file::reader::{FileReader, SerializedFileReader};
use rowpack_columns::{Format, Input, Options, Parsed, Reading};
use rowpack_core::json::{Step, Tape};
use rowpack_files::csv::{Layout, Ragged};
use rowpack_files::parquet::read::ParquetFile;
use rowpack_files::parquet::{FileWriter, ParquetWriter};
use rowpack_files::reparse::{
    Body, Error, Facts, Goal, Kept, Origin, Output, Parser, Place, Plan, RequestIndex, Rule, Run,
    Sink, Source, without_panic,
};
use serde_json::Value;

struct Plain;

impl Parser for Plain {
    fn parse(
        &self,
        replies: &RecordBatch,
        coerce: bool,
        usual_m: Option<usize>,
    ) -> Result<Parsed, Error> {
        let options = Options {
            reading: &Reading::default(),
            suspect: false,
            usual_m,
            packed: true,
            coerce,
            threads: 1,
        };
        let input = Input::new(std::slice::from_ref(replies), 1)?;
        Ok(rowpack_columns::parse(&input, &Format::Plain, options)?)
    }

    fn misfits(&self, _: &RecordBatch) -> Result<Option<ArrayRef>, Error> {
        Ok(None)
    }
}

/// A temporary file of this thread's.
struct Saved(PathBuf, u64);

impl Saved {
    fn new(bytes: &[u8]) -> Self {
        let name = format!(
            "rowpack-{}-{:?}",
            std::process::id(),
            std::thread::current().id()
        );
        let path = std::env::temp_dir().join(name);
        std::fs::write(&path, bytes).unwrap();
        Saved(path, bytes.len() as u64)
    }

    fn source(&self, body: Body) -> Source {
        let is_json = matches!(body, Body::Lines(_) | Body::Document(_));
        let place = |column, steps| Place { column, steps };
        Source {
            label: String::new(),
            size: self.1,
            body,
            text: (!is_json).then(|| place(0, Vec::new())),
            m: None,
            id: None,
            kept: vec![place(
                1,
                Vec::from_iter(is_json.then(|| Step::new("a".into()))),
            )],
        }
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).unwrap();
    }
}

/// The output, and the lines that were skipped; or nothing, if the file was refused.
type Outcome = Option<(Vec<u8>, usize, Vec<(usize, usize)>)>;

fn pass(saved: &Saved, body: &dyn Fn() -> Body, block_bytes: usize, sink: Sink) -> Outcome {
    let plan = Arc::new(Plan {
        parser: Box::new(Plain),
        reading: Reading::default(),
        is_json: None,
        answers: vec!["text".into()],
        problem: "problem".into(),
        kept: vec!["a".into()],
        file_column: None,
        packed: true,
        diagnose: false,
        coerce: false,
        recognises: true,
        has_input: true,
        m: Some(2),
        guesses: false,
        has_bare_requests: true,
        block_bytes,
        longest: 4000,
        threads: if block_bytes < 1 << 20 { 3 } else { 1 },
    });
    let finished = |index, goal| {
        let sources = vec![saved.source(body()), saved.source(body())];
        let (mut run, mut all) = (
            Run::start(plan.clone(), sources, index, goal).unwrap(),
            vec![],
        );
        loop {
            match run.advance() {
                Ok(Some(Output::Bytes(parts))) => all.extend(parts.concat()),
                Ok(_) => return Some((run, all)),
                Err(Error::Damaged(..) | Error::NotRows(_)) => return None,
                Err(other) => panic!("{other:?}"),
            }
        }
    };
    let index = RequestIndex::new(&saved.0.with_extension("requests")).unwrap();
    let index = finished(None, Goal::Index(index))?
        .0
        .index
        .take()
        .map(Arc::new);
    let facts: Facts = finished(index.clone(), Goal::Survey { whole: true })?
        .0
        .facts
        .clone();
    let kinds = vec![Kept::Text];
    let (run, output) = finished(index, Goal::Write { sink, kinds, facts })?;
    let named = run.counts.named.iter().map(|each| (each.source, each.line));
    Some((output, run.counts.skipped, named.collect()))
}

/// The rows and the skipped lines are the same for any size of block and any number of threads,
/// and Parquet has as many rows as JSON.
pub fn reparse(bytes: &[u8]) {
    let saved = Saved::new(bytes);
    let origin = || Origin::File(saved.0.clone());
    let layout = Layout {
        delimiter: ',',
        quotes: true,
        padded: false,
        fenced: false,
        ragged: Ragged::Keep,
        lines_above: 0,
        has_header: false,
        width: 2,
        longest_cell: 1000,
        longest_line: usize::MAX,
    };
    let small = 20 + bytes.len() / 5;
    let body: &dyn Fn() -> Body = match bytes.len() % 4 {
        0 => &|| Body::Csv(origin(), layout.clone()),
        1 => &|| Body::Document(origin()),
        _ => &|| Body::Lines(origin()),
    };
    let whole = pass(&saved, body, 1 << 20, Sink::Json);
    assert_eq!(whole, pass(&saved, body, small, Sink::Json));
    let Some((json, ..)) = whole else { return };
    let rows: Vec<Value> = serde_json::from_slice(&json).unwrap();
    let (file, ..) = pass(&saved, body, small, Sink::Parquet).unwrap();
    let reader = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
    let read = reader.get_row_iter(None).unwrap().map(Result::unwrap);
    assert_eq!(read.count(), rows.len());
}

/// A Parquet file with some bytes changed, three to a change, is read or refused.
pub fn parquet(changes: &[u8]) {
    let texts = (0..90).map(|row| (row % 7 > 0).then(|| format!("<row_1>{}</row_1>", row % 50)));
    let batch = RecordBatch::try_from_iter([
        ("text", Arc::new(texts.collect::<StringArray>()) as ArrayRef),
        ("a", Arc::new(Int64Array::from_iter_values(0..90))),
    ]);
    let batch = batch.unwrap();
    let mut writer = ParquetWriter::new(FileWriter::new(&batch.schema(), None).unwrap());
    let pages = [batch.slice(0, 5), batch].map(|batch| writer.write(&batch).unwrap().concat());
    let mut file = [pages.concat(), writer.finish().unwrap().concat()].concat();
    for &[low, high, byte] in changes.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % file.len();
        file[at] = byte;
    }
    let saved = Saved::new(&file);
    let file = without_panic(|| ParquetFile::open(&saved.0))
        .ok()
        .map(Arc::new);
    let file = file.filter(|file| matches!(file.columns()[..], [(_, Some(_)), (_, Some(_))]));
    let read = |file: Arc<ParquetFile>| {
        pass(
            &saved,
            &|| Body::Parquet(file.clone(), vec![0, 1]),
            500,
            Sink::JsonLines,
        )
    };
    let lines = file
        .and_then(read)
        .map(|(lines, ..)| lines.split(|&byte| byte == b'\n').count() - 1);
    assert!(changes.len() >= 3 || lines == Some(2 * 95 * 2));
}

/// What a rule proves to fit, does.
pub fn fits(bytes: &[u8]) {
    let schema = r##"{"type": "object", "required": ["a"], "$defs": {"n": {"type": "integer", "maximum": 5}},
        "properties": {"a": {"enum": ["é", 1]}, "b": {"type": "array", "maxItems": 2,
        "items": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]}}}}"##;
    let rule = Rule::new(schema).unwrap();
    let mut tape = Tape::default();
    let mut proves = |text: &[u8]| {
        tape.parse_stored(text)
            .is_some_and(|value| rule.proves(value))
    };
    assert!(proves(br#"{"a": 1, "b": [5, null]}"#));
    if str::from_utf8(bytes).is_ok() && proves(bytes) {
        let end = bytes.iter().rposition(|&byte| byte == b'}').unwrap();
        let value: Value = serde_json::from_slice(&bytes[..=end]).unwrap();
        let is_item = |item: &Value| {
            item.is_null() || item.as_i64().is_some_and(|it| it <= 5) || item == -0.0
        };
        let is_list = |list: &Value| {
            list.as_array()
                .is_some_and(|all| all.len() <= 2 && all.iter().all(is_item))
        };
        assert!(value["a"] == "é" || value["a"] == 1, "{value}");
        assert!(value.get("b").is_none_or(is_list), "{value}");
    }
}
