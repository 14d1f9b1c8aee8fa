//! The kernels on one typical reply of 20 rows, beside a copy of its bytes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rowpack_core::json::{ResultScanner, Tape};
use rowpack_core::{Payload, RowScanner, Tags, entities};

const ROWS: usize = 20;

fn reply(row: impl Fn(usize, &str) -> String, separator: &str) -> String {
    let reason = "the price was too high and delivery was slow";
    let rows: Vec<_> = (1..=ROWS).map(|id| row(id, &reason[..20 + id])).collect();
    rows.join(separator)
}

fn measure(criterion: &mut Criterion, name: &str, text: &str, mut kernel: impl FnMut(&[u8])) {
    let mut group = criterion.benchmark_group("kernels");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function(name, |bencher| {
        bencher.iter(|| kernel(black_box(text.as_bytes())))
    });
}

fn markup(criterion: &mut Criterion) {
    let row = |id, reason: &str| {
        format!("<row_{id}>\n<label>negative</label>\n<reason>{reason}</reason>\n</row_{id}>")
    };
    let text = reply(row, "\n");
    let (mut scanner, tags) = (RowScanner::default(), Tags::new(&["label", "reason"]));
    let mut scan = |name, text: &str, tags| {
        measure(criterion, name, text, |text| {
            black_box(scanner.scan(text, ROWS, tags));
        })
    };
    scan("rows", &text, None);
    scan("rows and tags", &text, Some(&tags));
    scan(
        "rows and tags, loosely spelled",
        &text.to_uppercase(),
        Some(&tags),
    );

    let mut out = Vec::new();
    let mut rewrite = |name, text: &str, write: fn(&[u8], &mut Vec<u8>)| {
        measure(criterion, name, text, |text| {
            out.clear();
            write(text, black_box(&mut out));
        })
    };
    rewrite("memory copy", &text, |text, out| {
        out.extend_from_slice(text)
    });
    rewrite("escape", &text, entities::escape);
    rewrite("unescape", &text.replace('<', "&lt;"), entities::unescape);
    measure(
        criterion,
        "payload",
        &text.replace(['<', '>'], " "),
        |text| {
            let mut payload = Payload::default();
            text.chunks(text.len() / ROWS)
                .for_each(|row| payload.push(row));
            black_box(payload);
        },
    );
}

fn json(criterion: &mut Criterion) {
    let item =
        |id, reason: &str| format!(r#"{{"row": {id}, "label": "negative", "reason": "{reason}"}}"#);
    let text = format!(r#"{{"results": [{}]}}"#, reply(item, ", "));
    let in_prose = format!("Here you are: {text} Anything else?");
    let (mut scanner, mut tape) = (ResultScanner::default(), Tape::default());
    for (name, text) in [("results", &text), ("results in prose", &in_prose)] {
        measure(criterion, name, text, |text| {
            black_box(scanner.scan(text, ROWS));
        });
    }
    measure(criterion, "extraction from prose", &in_prose, |text| {
        black_box(tape.extract(text, false));
    });
}

criterion_group!(benches, markup, json);
criterion_main!(benches);
