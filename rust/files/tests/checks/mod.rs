//! What must hold for any bytes. The property tests and the fuzzers both run these.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use rowpack_columns::{Format, Input, JsonColumns, Options, Shape, TagColumns};
use rowpack_core::Tags;
use rowpack_core::json::{Step, Tape, Type};
use rowpack_core::labels::Choices;
use rowpack_core::numbered::{Marker, Numbering};
use rowpack_core::scalars::Kind;
use rowpack_files::csv::{CsvReader, Fault, Layout, Ragged};
use rowpack_files::documents::{Document, NotRows};
use rowpack_files::parquet::{FileWriter, ParquetWriter};
use rowpack_files::values::{Types, push_value};
use rowpack_files::write::{self, JsonMember};
use serde_json::Value;

mod whole;
pub use whole::{fits, parquet, reparse};

const PATHS: [&str; 5] = ["a", "a.0", "a.-1.b", "a.*.b", "b.a"];

fn steps(path: &str) -> Vec<Step> {
    path.split('.').map(|name| Step::new(name.into())).collect()
}

/// The rules of a path, over serde_json's values. `*` gives a list if it `lists`, or else joins.
fn follow(value: &Value, path: &[&str], lists: bool) -> Option<Value> {
    let [step, rest @ ..] = path else {
        return Some(value.clone()).filter(|value| !value.is_null());
    };
    match value {
        Value::Object(members) => follow(members.get(*step)?, rest, lists),
        Value::Array(items) if *step == "*" && lists => {
            let found = items.iter().map(|item| follow(item, rest, lists));
            Some(found.map(Option::unwrap_or_default).collect())
        }
        Value::Array(items) if *step == "*" => {
            let parts = items
                .iter()
                .filter_map(|item| Some(follow(item, rest, lists)?.as_str()?.to_owned()));
            Some(parts.collect::<String>())
                .filter(|text| !text.is_empty())
                .map(Value::String)
        }
        Value::Array(items) if *step == "-1" => follow(items.last()?, rest, lists),
        Value::Array(items) => follow(items.get(step.parse::<usize>().ok()?)?, rest, lists),
        Value::String(text) => follow(
            &serde_json::from_str(text)
                .ok()
                .filter(|inner: &Value| !inner.is_string())?,
            path,
            lists,
        ),
        _ => None,
    }
}

/// Whether serde_json may refuse what we read: Python's constants, half a surrogate pair, a number
/// too large for a double, or deep nesting.
fn is_beyond_serde(text: &str) -> bool {
    let is_large = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    let exponent = |four: &[u8]| matches!(four[0], b'e' | b'E' | b'+') && is_large(&four[1..]);
    ["NaN", "Infinity", "ud", "uD"]
        .iter()
        .any(|mark| text.contains(mark))
        || text.matches(['[', '{']).count() > 120
        || text.as_bytes().windows(4).any(exponent)
        || text.as_bytes().windows(200).any(is_large)
}

fn validated(columns: &[ArrayRef]) -> RecordBatch {
    for column in columns {
        column.to_data().validate_full().unwrap();
    }
    let named = columns
        .iter()
        .enumerate()
        .map(|(index, column)| (index.to_string(), column.clone()));
    RecordBatch::try_from_iter(named).unwrap()
}

fn text_at(column: &ArrayRef, row: usize) -> Option<&str> {
    column
        .is_valid(row)
        .then(|| column.as_string::<i32>().value(row))
}

fn numbers(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<Int64Type>().values()
}

/// Lines are cut the same from any stretches of a file. Ours are read where serde_json reads them,
/// with the same values.
pub fn lines(block: &[u8]) {
    let is_crlf = |at: usize| block[at..].starts_with(b"\r\n");
    let unix: Vec<u8> = (0..block.len())
        .filter(|&at| !is_crlf(at))
        .map(|at| block[at])
        .collect();
    let mut plainly = unix.split_inclusive(|byte| b"\r\n".contains(byte));
    let step = block
        .first()
        .map_or(1, |&byte| usize::from(byte % 64) + 1)
        .max(block.len() / 50);
    let (mut buffer, mut tape) = (Vec::new(), Tape::default());
    for start in (0..block.len()).step_by(step) {
        let stretch = start as u64..block.len().min(start + step) as u64;
        let file = std::io::Cursor::new(block);
        let range =
            rowpack_files::lines::read_lines(file, stretch, usize::MAX, &mut buffer).unwrap();
        for line in rowpack_files::lines::lines(&buffer[range], usize::MAX) {
            let whole = str::from_utf8(plainly.next().unwrap()).ok();
            let whole = whole.map(|text| text.strip_prefix('\u{FEFF}').unwrap_or(text));
            assert_eq!(
                line.text,
                whole.map(|text| text.trim_end_matches(['\r', '\n']))
            );
            line.text.inspect(|text| values_agree(text, &mut tape));
        }
    }
    assert_eq!(plainly.next(), None);
}

fn values_agree(line: &str, tape: &mut Tape) {
    let ours = tape
        .parse_stored(line.as_bytes())
        .filter(|root| root.kind() == Type::Object);
    let read = |path, as_json| {
        let mut column = rowpack_columns::Strings::default();
        push_value(
            ours,
            &steps(path),
            as_json,
            &mut column,
            &mut Types::ALL.clone(),
        );
        validated(&[column.into_array()]).column(0).clone()
    };
    let columns = PATHS.map(|path| [read(path, false), read(path, true)]);
    if line.len() > 3990 || is_beyond_serde(line) {
        return;
    }
    let theirs = serde_json::from_str(line).ok().filter(Value::is_object);
    assert_eq!(ours.is_some(), theirs.is_some(), "{line}");
    let Some(theirs) = theirs else { return };
    for (path, [as_text, as_json]) in PATHS.iter().zip(&columns) {
        let expected = follow(&theirs, &path.split('.').collect::<Vec<_>>(), false);
        let parsed = |text| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(text_at(as_json, 0).map(parsed), expected, "{line}");
        match &expected {
            Some(Value::String(text)) => assert_eq!(text_at(as_text, 0), Some(&text[..])),
            _ => assert_eq!(text_at(as_text, 0), text_at(as_json, 0)),
        }
    }
}

/// A document has the same objects however much is read at once: those that serde_json finds.
pub fn documents(bytes: &[u8]) {
    let read = |step: usize| {
        let (mut document, mut source, mut found) = (Document::default(), bytes, Vec::new());
        while !document.is_at_end {
            let (text, objects) = document.next(&mut source, step, usize::MAX).unwrap()?;
            found.extend(objects.into_iter().map(|range| text[range].to_vec()));
        }
        Ok::<_, NotRows>(found)
    };
    let ours = read(bytes.len() + 1);
    assert_eq!(ours, read(1 + bytes.len() % 70));
    let all = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>();
    let Ok(mut theirs) = all.collect::<Result<Vec<_>, _>>() else {
        return;
    };
    if let [Value::Array(items)] = &theirs[..] {
        theirs = items.clone();
    }
    let parsed = |text: Vec<u8>| serde_json::from_slice::<Value>(&text).unwrap();
    let ours = ours.ok().map(|all| all.into_iter().map(parsed).collect());
    assert_eq!(ours, theirs.iter().all(Value::is_object).then_some(theirs));
}

/// Each row's line, and its cells or its fault.
type CsvRows = Vec<(usize, Result<Vec<String>, Fault>)>;

fn read_csv(bytes: &[u8], choice: u8, piece: usize, longest_cell: usize) -> CsvRows {
    let layout = Layout {
        delimiter: [',', 'é'][usize::from(choice & 1)],
        quotes: choice & 2 == 0,
        padded: choice & 4 != 0,
        fenced: choice & 8 != 0,
        ragged: [Ragged::Error, Ragged::Keep, Ragged::Skip, Ragged::Keep][usize::from(choice >> 6)],
        lines_above: usize::from(choice >> 4 & 1),
        has_header: choice & 32 != 0,
        width: 2,
        longest_cell,
        longest_line: usize::MAX,
    };
    let (mut reader, mut found) = (CsvReader::new(layout, vec![0, 1]), CsvRows::new());
    for piece in bytes.chunks(piece).chain([&b""[..]]) {
        reader.feed(piece);
        while let Some(rows) = reader.take(9) {
            validated(&rows.columns);
            for (row, &line) in numbers(&rows.columns[1]).iter().enumerate() {
                let cells = rows.columns[2..]
                    .iter()
                    .map(|column| text_at(column, row).unwrap().into());
                found.push((line as usize, Ok(cells.collect())));
            }
            found.extend(
                rows.faults
                    .into_iter()
                    .map(|(line, fault)| (line, Err(fault))),
            );
        }
    }
    found.sort_by_key(|(line, _)| *line);
    found
}

/// CSV reads the same however it is cut into blocks, and what we write of it reads back the same.
pub fn csv(bytes: &[u8]) {
    let [choice, piece, bytes @ ..] = bytes else {
        return;
    };
    let whole = read_csv(bytes, *choice, usize::MAX, 30);
    assert_eq!(
        whole,
        read_csv(bytes, *choice, usize::from(piece % 16 + 1), 30)
    );
    let cells =
        |rows: CsvRows| -> Vec<_> { rows.into_iter().filter_map(|(_, row)| row.ok()).collect() };
    let mut rows = cells(whole);
    rows.retain(|row| row.concat().contains(char::is_alphanumeric));
    let column = |at: usize| {
        Arc::new(StringArray::from_iter_values(
            rows.iter().map(|row| &row[at]),
        )) as ArrayRef
    };
    let written = write::csv(
        &[validated(&[column(0), column(1)])],
        [',', 'é'][usize::from(choice & 1)],
    );
    assert_eq!(
        cells(read_csv(
            &written.unwrap(),
            choice & 1,
            usize::MAX,
            usize::MAX
        )),
        rows
    );
}

/// Every parser gives valid Arrow arrays, and JSON fields hold what serde_json finds. NUL separates
/// the replies.
pub fn columns(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let replies: Vec<_> = text
        .split('\0')
        .map(|reply| (!reply.is_empty()).then_some(reply))
        .take(20)
        .collect();
    let batch = validated(&[Arc::new(StringArray::from(replies.clone()))]);
    let input = Input::new(&[batch], 3).unwrap();
    let careful = rowpack_columns::Reading::default();
    let numbered = |numbering| rowpack_columns::Reading {
        numbering: Some(numbering),
        ..careful.clone()
    };
    let marker = Numbering::Marker(Marker::new("<a id={n}>").unwrap());
    let exact = rowpack_columns::Reading {
        exact: true,
        keeps_first: true,
        ..careful.clone()
    };
    let parse = |format: &Format, reading: &rowpack_columns::Reading, packed, coerce| {
        let parsed = rowpack_columns::parse(
            &input,
            format,
            Options {
                reading,
                suspect: coerce,
                packed,
                usual_m: Some(2),
                coerce,
                threads: 1,
            },
        );
        validated(&parsed.unwrap().chunks[0])
    };
    let choices = Choices::new(vec!["x".into(), "é".into()]);
    let kinds = [
        Kind::Text,
        Kind::Integer,
        Kind::Float,
        Kind::Boolean,
        Kind::Choice(Box::new(choices)),
    ];
    let names = ["a", "b", "c", "d", "e"].map(String::from);
    let tags = Tags::new(&names).careful();
    let text = || Shape::Scalar(Kind::Text);
    let nested = Shape::Struct(vec![("b".into(), Shape::List(Box::new(text())))]);
    let json = |unescape| {
        let mut fields: Vec<_> = PATHS
            .iter()
            .map(|path| (steps(path), Shape::Json))
            .collect();
        let typed = kinds
            .iter()
            .cloned()
            .map(Shape::Scalar)
            .chain([nested.clone()]);
        fields.extend(typed.map(|shape| (steps("a"), shape)));
        fields.push((Vec::new(), Shape::Json));
        JsonColumns {
            fields,
            required: vec!["a".into()],
            unescape,
            scalars: unescape,
            value_key: "a".into(),
        }
    };
    let tagged = |lists| {
        Format::Tags(TagColumns {
            tags: &tags,
            names: &names,
            kinds: &kinds,
            lists,
            empty_as_null: false,
        })
    };
    let (tagged, listed) = (tagged(&[false; 5]), tagged(&[true; 5]));
    for format in [
        &Format::Plain,
        &tagged,
        &listed,
        &Format::Json(&json(true)),
        &Format::Json(&json(false)),
    ] {
        for (packed, coerce) in [(true, true), (true, false), (false, true), (false, false)] {
            parse(format, &careful, packed, coerce);
        }
        for reading in [
            &exact,
            &numbered(Numbering::Lines),
            &numbered(marker.clone()),
        ] {
            parse(format, reading, true, false);
        }
    }
    validated(&rowpack_columns::diagnose(&input, &careful, None, 1).unwrap()[0]);
    written_tables_read_back(&parse(&tagged, &careful, true, false));

    let single = parse(&Format::Json(&json(false)), &exact, false, false);
    for (row, reply) in replies.iter().enumerate() {
        let Some(reply) = reply.filter(|reply| !is_beyond_serde(reply)) else {
            continue;
        };
        let Some(theirs) = serde_json::from_str(reply).ok().filter(Value::is_object) else {
            continue;
        };
        for (path, column) in PATHS.iter().zip(single.columns()) {
            let ours =
                text_at(column, row).map(|text| serde_json::from_str::<Value>(text).unwrap());
            assert_eq!(
                ours,
                follow(&theirs, &path.split('.').collect::<Vec<_>>(), true),
                "{reply}"
            );
        }
        if let Some(string) = theirs["a"].as_str() {
            assert_eq!(text_at(single.column(PATHS.len()), row), Some(string));
        }
    }
}

/// Our Parquet, read by the parquet crate, holds what our JSON lines, read by serde_json, hold.
fn written_tables_read_back(batch: &RecordBatch) {
    let is_float = |index: &usize| batch.column(*index).data_type().is_floating();
    let others: Vec<_> = (0..batch.num_columns())
        .filter(|index| !is_float(index))
        .collect();
    let batch = batch.project(&others).unwrap();
    let batches = [
        batch.slice(0, 1),
        batch.slice(1, batch.num_rows() - 1),
        batch.clone(),
    ];
    let fields = batch.schema_ref().fields().iter();
    let declared: Vec<_> = fields
        .map(|field| (field.name().clone(), field.data_type().clone()))
        .collect();
    let member = |(name, _): &(String, _)| JsonMember {
        name: name.clone(),
        is_json: false,
        optional: false,
    };
    let lines = write::json(
        &batches,
        &declared.iter().map(member).collect::<Vec<_>>(),
        "",
        "\n",
    )
    .unwrap();
    let mut writer = ParquetWriter::new(FileWriter::new(&batch.schema(), None).unwrap());
    let mut file: Vec<u8> = batches
        .iter()
        .flat_map(|batch| writer.write(batch).unwrap().concat())
        .collect();
    file.extend(writer.finish().unwrap().concat());
    let reader = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
    let value = |(name, field): (String, Field)| match field {
        Field::Str(text) => (name, Value::String(text)),
        other => (name, other.to_string().parse().unwrap()),
    };
    let object = |row: parquet::record::Row| row.into_columns().into_iter().map(value).collect();
    let rows: Vec<Value> = reader
        .get_row_iter(None)
        .unwrap()
        .map(|row| object(row.unwrap()))
        .collect();
    let expected = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
    assert_eq!(rows, expected.map(Result::unwrap).collect::<Vec<_>>());
}
