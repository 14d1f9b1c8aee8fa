//! What must hold for any text. The property tests and the fuzzers both run these.

mod naive;

use std::sync::LazyLock;

use rowpack_core::json::{Extracted, ItemRule, ResultScanner, Style, Tape, Value};
use rowpack_core::labels::Choices;
use rowpack_core::numbered::{Marker, Numbering};
use rowpack_core::scalars::{self, Decimal, Kind};
use rowpack_core::{
    Field, Narrowed, Payload, RowScanner, Scalar, Span, Tags, after_thinking, chars, entities,
    says_nothing, without_thinking,
};

const ROWS: usize = 12;

static TAG_LISTS: LazyLock<[Tags; 3]> =
    LazyLock::new(|| [1, 2, 3].map(|count| Tags::new(&naive::TAGS[..count])));

fn values(text: &[u8], fields: &[Field]) -> Vec<Option<Vec<u8>>> {
    let value = |field: &Field| {
        field
            .value(text, false, &mut Vec::new())
            .map(<[u8]>::to_vec)
    };
    fields.iter().map(value).collect()
}

/// The row scanner agrees with the naive rules, with tags and without.
pub fn rows(text: &[u8]) {
    narrowed(&String::from_utf8_lossy(text));
    let (slots, nesting) = naive::split_rows(text, ROWS);
    let mut scanner = RowScanner::default();
    let faults = scanner.scan(text, ROWS, None);
    assert_eq!(faults.nesting, nesting);
    let blocks = |scanner: &RowScanner| -> Vec<_> {
        scanner
            .blocks()
            .map(|block| Some(block?.of(text)))
            .collect()
    };
    assert_eq!(blocks(&scanner), slots);
    for tags in TAG_LISTS.iter() {
        assert_eq!(scanner.scan(text, ROWS, Some(tags)), faults);
        assert_eq!(blocks(&scanner), slots);
        for (fields, slot) in scanner.fields().zip(&slots) {
            let expected = slot.map(|block| naive::parse_tags(block, tags.count()));
            assert_eq!(fields.map(|fields| values(text, fields)), expected);
        }
    }
}

/// A narrowed text has its rows and tags at the same characters, if it says that it is faithful.
fn narrowed(text: &str) {
    let (points, mut narrowed): (Vec<_>, _) =
        (text.chars().map(u32::from).collect(), Narrowed::default());
    let copy = |out: &mut [u32]| {
        out.copy_from_slice(&points);
        Ok::<_, ()>(())
    };
    narrowed.fill(points.len(), copy).unwrap();
    let read = |text: &[u8], place: &dyn Fn(usize) -> usize| {
        let (reply, mut scanner) = (after_thinking(text, b""), RowScanner::default());
        scanner.scan(reply, ROWS, Some(&TAG_LISTS[2]));
        let place = |at| place(text.len() - reply.len() + at);
        let places = |field: &Field| match *field {
            Field::Missing => None,
            Field::Plain(span) | Field::Encoded(span) | Field::Unclear(span) => {
                Some((place(span.start()), place(span.end())))
            }
        };
        let rows = scanner
            .fields()
            .map(|row| Some(row?.iter().map(places).collect::<Vec<_>>()));
        (
            rows.collect::<Vec<_>>(),
            scanner.was_regular() && reply == text,
        )
    };
    let (ours, is_regular) = read(narrowed.bytes(), &|at| at);
    if narrowed.is_faithful() || (is_regular && text.starts_with("<row")) {
        let bytes = text.as_bytes();
        assert_eq!(ours, read(bytes, &|at| chars::count(&bytes[..at])).0);
    }
}

/// Tags and entities agree with the naive rules, and a packed row comes back as it was.
pub fn tags(text: &[u8]) {
    let mut scanner = RowScanner::default();
    for tags in TAG_LISTS.iter() {
        let fields = scanner.scan_single(text, tags);
        assert_eq!(values(text, fields), naive::parse_tags(text, tags.count()));
    }
    let unescaped = |text: &[u8]| {
        let mut out = Vec::new();
        entities::unescape(text, &mut out);
        out
    };
    assert_eq!(unescaped(text), naive::unescape(text));
    let mut payload = Payload::default();
    payload.push(text);
    assert_eq!(
        scanner.scan(payload.as_bytes(), 1, None),
        Default::default()
    );
    let block = scanner.blocks().next().flatten().unwrap();
    assert_eq!(
        unescaped(block.of(payload.as_bytes())),
        [b"\n", text, b"\n"].concat()
    );
}

/// The careful readers stay inside their text, agree with the exact ones on what needs no
/// mending, and write only valid JSON. No row can forge a line.
pub fn careful(text: &[u8]) {
    let reply = after_thinking(text, b"");
    assert!(text.ends_with(reply) && reply.starts_with(without_thinking(text, b"")));
    says_nothing(text);
    let mut decoded = Vec::new();
    entities::decode(text, &mut decoded);
    assert!(str::from_utf8(&decoded).is_ok() || str::from_utf8(text).is_err());

    let mut scanner = RowScanner::default();
    let tags = TAG_LISTS[1].clone().careful();
    let faults = scanner.scan(text, ROWS, None);
    assert_eq!(scanner.scan(text, ROWS, Some(&tags)), faults);
    // The single-text functions do not search such a reply for thinking.
    assert!(!(scanner.was_regular() && chars::trim(text).starts_with(b"<")) || reply == text);
    let first = scanner.scan_single(text, &tags)[0];
    let whole = Span::new(0, text.len());
    let mut each = tags
        .each(0, text, whole)
        .filter(|field| *field != Field::Unclear(Span::default()));
    assert_eq!(
        values(text, &[first]),
        values(text, &[each.next().unwrap_or(Field::Missing)])
    );

    let markers = ["Q{n}:", "{n}.", "<a id={n}>"].map(|marker| Marker::new(marker).unwrap());
    for numbering in markers
        .map(Numbering::Marker)
        .into_iter()
        .chain([Numbering::Lines])
    {
        let mut end = 0;
        for entry in numbering.entries(text) {
            assert!(end <= entry.whole.start() && entry.answer.end() <= entry.whole.end());
            assert!(str::from_utf8(entry.whole.of(text)).is_ok() || str::from_utf8(text).is_err());
            end = entry.whole.end();
        }
        let (faults, slots) = numbering.scan(text, ROWS, &[&Kind::Integer]);
        let unplaced = numbering.entries(text).len() - slots.iter().flatten().count();
        assert_eq!(unplaced > 0, faults.stray || faults.conflict);
    }
    let mut payload = Payload::default();
    [text, text].iter().for_each(|row| payload.push_line(row));
    let lines = Numbering::Lines.entries(payload.as_bytes());
    assert_eq!(lines.iter().map(|line| line.id).collect::<Vec<_>>(), [1, 2]);

    let labels = ["a_b", "a-b", "x?", "-1"];
    let choice = Kind::Choice(Box::new(Choices::new(labels.map(String::from).into())));
    for kind in [choice, Kind::Integer, Kind::Float, Kind::Boolean] {
        let (exact, read) = (kind.exact(text), kind.read(text, "a").map(|found| found.0));
        assert!(exact.is_none() || exact == read);
        assert!(!matches!(read, Some(Scalar::Float(number)) if !number.is_finite()));
        kind.is_named_in(text);
    }
    mended(text);
}

fn mended(text: &[u8]) {
    let (mut tape, mut scratch) = (Tape::default(), Vec::new());
    let standard = tape.parse(text).map(|value| compact(value, false));
    let (outcome, found) = tape.extract_carefully(text, true, &mut scratch);
    let found = found.map(|value| compact(value, false));
    assert!(standard.is_none() || standard == found);
    assert_eq!(
        found.is_some(),
        matches!(outcome, Extracted::Sound | Extracted::Unclear)
    );

    let (mut scanner, mut states) = (ResultScanner::default(), Vec::new());
    for row_key in ["row", "a"] {
        let rule = ItemRule {
            row_key,
            value_key: "v",
            by_position: true,
        };
        states.clear();
        let (faults, items) = scanner.scan_carefully(text, ROWS, rule, &mut states);
        for (id, (item, state)) in (1..).zip(items.iter().zip(&states)) {
            assert_eq!(item.is_some(), state.is_found());
            let Some(item) = item else { continue };
            assert!(tape.parse(&compact(item, false)).is_some());
            let own = item
                .get(row_key.as_bytes())
                .and_then(|row| scalars::integer(row.raw()));
            assert!(own.is_none_or(|own| own == id) || faults.conflict);
        }
        assert!(
            faults
                .doubt(&states, faults.cut, |_| false)
                .is_none_or(|d| d.rows(ROWS) <= ROWS)
        );
    }
}

fn compact(value: Value, without_row: bool) -> Vec<u8> {
    let mut out = Vec::new();
    value.write(
        Style {
            without_row,
            unescape: false,
            exact: true,
        },
        &mut out,
    );
    out
}

fn serde(text: &[u8]) -> Option<serde_json::Value> {
    serde_json::from_slice(text).ok()
}

/// A cut can only take answers away, and each item is on the row that it names.
pub fn results(text: &[u8]) {
    let mut scanner = ResultScanner::default();
    let mut split = |text: &[u8]| -> Vec<_> {
        let items = scanner.scan(text, ROWS).1;
        items
            .iter()
            .map(|item| Some(compact(item?, false)))
            .collect()
    };
    let slots = split(text);
    for (row, slot) in (1..).zip(&slots) {
        let Some(item) = slot else { continue };
        assert!(Tape::default().parse(item).is_some());
        if let Some(named) = serde(item).and_then(|item| item["row"].as_f64()) {
            assert_eq!(named, f64::from(row));
        }
    }
    let Some(serde_json::Value::Array(items)) = serde(text) else {
        return;
    };
    if items
        .iter()
        .all(|item| item["row"].is_u64() || item["row"].is_null())
    {
        for (row, slot) in (1..).zip(&slots) {
            let first = items.iter().find(|item| item["row"].as_u64() == Some(row));
            assert_eq!(slot.as_deref().and_then(serde).as_ref(), first);
        }
    }
    for (kept, whole) in split(&text[..text.len() * 2 / 3]).iter().zip(&slots) {
        assert!(kept.is_none() || kept == whole);
    }
}

/// The parser agrees with serde_json on standard JSON, and numbers with the standard library.
pub fn json(text: &[u8]) {
    let mut tape = Tape::default();
    let ours = tape.parse(text).map(|value| compact(value, false));
    if let Some(theirs) = serde(text) {
        assert_eq!(ours.as_deref().and_then(serde), Some(theirs));
    } else if let Ok(utf8) = str::from_utf8(text)
        && ours.is_some()
        && !utf8.contains(['/', '\u{B}', '\u{C}', '\u{FEFF}'])
    {
        let mut stream =
            serde_json::Deserializer::from_str(utf8).into_iter::<serde::de::IgnoredAny>();
        assert!(matches!(stream.next(), Some(Ok(_))));
    }
    if let Some(found) = tape.extract(text, true) {
        let mut decoded = Vec::new();
        found.write(
            Style {
                without_row: true,
                unescape: true,
                exact: true,
            },
            &mut decoded,
        );
        assert!(Tape::default().parse(&decoded).is_some());
    }
    if let Ok(number) = str::from_utf8(chars::trim(text)) {
        if let Ok(integer) = number.parse() {
            assert_eq!(scalars::integer(text), Some(integer));
        }
        if let Some(decimal) = Decimal::read(text) {
            assert_eq!(Ok(decimal.nearest()), number.trim().parse());
            assert!(!decimal.fits_double() || decimal.nearest().is_finite());
            assert!(
                decimal
                    .integer()
                    .is_none_or(|whole| whole as f64 == decimal.nearest())
            );
        }
    }
}
