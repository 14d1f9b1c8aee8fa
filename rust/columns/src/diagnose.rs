//! Saying what was wrong with each reply.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array};
use rowpack_core::chars::trim;
use rowpack_core::json::ResultScanner;
use rowpack_core::{Faults, RowScanner, says_nothing};

use crate::Error;
use crate::findings::Findings;
use crate::input::{Chunks, Input, Reply};
use crate::pages::Pages;
use crate::reading::{Blocks, Reading, Transcriber};
use crate::strings::Strings;

/// The columns of [`diagnose`], in order.
pub const DIAGNOSIS: [&str; 12] = [
    "reply",
    "ok",
    "expected",
    "found",
    "missing",
    "nesting",
    "cut",
    "damaged",
    "stray",
    "conflict",
    "renumbered",
    "problem",
];

/// One line for each reply. With no `json` given, each is read in the way that finds more rows.
pub fn diagnose(
    input: &Input,
    reading: &Reading,
    json: Option<bool>,
    threads: usize,
) -> Result<Chunks, Error> {
    input.check_room(0)?;
    input.each_part(threads, || {
        let mut scanners = Scanners::default();
        move |replies: &mut dyn Iterator<Item = Reply>, _: &mut Pages| {
            let findings: Vec<_> = replies
                .map(|reply| scanners.examine(&reply, reading, json))
                .collect();
            columns(&findings)
        }
    })
}

#[derive(Default)]
struct Scanners {
    rows: RowScanner,
    results: ResultScanner,
    transcriber: Transcriber,
}

impl Scanners {
    fn examine(&mut self, reply: &Reply, reading: &Reading, json: Option<bool>) -> Finding {
        let (mut text, m) = (reading.reply(reply.text.unwrap_or_default(), b""), reply.m);
        let whole = text;
        let mut as_json = || {
            let (mut findings, rule) = (Findings::default(), reading.items(""));
            let (faults, items) = self
                .results
                .scan_carefully(whole, m, rule, &mut findings.states);
            let row_key = rule.row_key.as_bytes();
            findings.note_blanks(|row| {
                items
                    .get(row)
                    .is_some_and(|item| item.says_nothing(row_key))
            });
            Finding::new(reply, faults, &findings)
        };
        if json == Some(true) {
            return as_json();
        }
        let blocks = Blocks {
            tags: &[],
            kinds: &[],
        };
        let numbering = reading.numbering.as_ref();
        let rewritten = numbering.and_then(|_| self.transcriber.rewrite(reading, text, m, blocks));
        if rewritten.is_some() {
            text = &self.transcriber.text;
        }
        let (faults, mut findings) = (self.rows.scan(text, m, None), Findings::default());
        findings.states.extend(self.rows.states());
        findings.limit_to(&self.transcriber.states);
        findings.note_blanks(|row| {
            self.rows
                .block(row)
                .is_some_and(|block| says_nothing(block.of(text)))
        });
        let as_rows = Finding::new(reply, rewritten.unwrap_or(faults), &findings);
        if json == Some(false) || rewritten.is_some() || as_rows.missing.is_empty() {
            return as_rows;
        }
        let as_json = as_json();
        let no_markers = as_rows.found() == 0 && as_rows.faults == Faults::default();
        if no_markers || as_json.found() > as_rows.found() {
            as_json
        } else {
            as_rows
        }
    }
}

struct Finding {
    index: usize,
    is_null: bool,
    m: usize,
    missing: Vec<i32>,
    faults: Faults,
    renumbered: bool,
}

impl Finding {
    fn new(reply: &Reply, faults: Faults, findings: &Findings) -> Self {
        let mut found: Vec<_> = findings
            .states
            .iter()
            .map(|state| state.is_found())
            .collect();
        if reply.bare && faults == Faults::default() {
            found.fill(!trim(reply.text.unwrap_or_default()).is_empty());
        }
        let missing = (1..)
            .zip(&found)
            .filter(|(_, found)| !**found)
            .map(|(row, _)| row)
            .collect();
        Finding {
            index: reply.index,
            is_null: reply.text.is_none(),
            m: reply.m,
            missing,
            faults,
            renumbered: findings.doubt(faults, reply.cut || faults.cut).is_some(),
        }
    }

    fn found(&self) -> usize {
        self.m - self.missing.len()
    }

    fn is_ok(&self) -> bool {
        self.missing.is_empty() && self.faults == Faults::default() && !self.renumbered
    }

    fn problem(&self) -> String {
        let Faults {
            stray,
            conflict,
            stray_line,
            nesting,
            cut,
            damaged,
            unnumbered,
            ..
        } = self.faults;
        let (absent, outside) = (
            self.absent_rows(),
            format!("has a row number outside 1 to {}", self.m),
        );
        let problems = [
            (!self.missing.is_empty(), absent.as_str()),
            (cut, "cut off"),
            (
                unnumbered,
                "its list has no numbers, and is not of the length expected",
            ),
            (damaged, "the JSON is damaged"),
            (nesting, "a row opens inside another"),
            (stray_line, "a line may be an answer with no row number"),
            (conflict, "a row is answered twice"),
            (stray, &outside),
            (
                self.renumbered,
                "looks renumbered, so answers may be on the wrong rows",
            ),
        ];
        let present: Vec<_> = problems
            .iter()
            .filter(|(is, _)| *is)
            .map(|(_, words)| *words)
            .collect();
        present.join("; ")
    }

    fn absent_rows(&self) -> String {
        let first: Vec<_> = self.missing.iter().take(5).map(i32::to_string).collect();
        match self.missing.len() {
            _ if self.is_null => "no reply".into(),
            count if count == self.m => "no row was found".into(),
            1 => format!("row {} is missing", first[0]),
            ..=5 => format!("rows {} are missing", first.join(", ")),
            count => format!(
                "rows {} and {} more are missing",
                first.join(", "),
                count - 5
            ),
        }
    }
}

fn columns(findings: &[Finding]) -> Vec<ArrayRef> {
    let flags = |flag: fn(&Finding) -> bool| -> ArrayRef {
        Arc::new(BooleanArray::from(
            findings.iter().map(flag).collect::<Vec<_>>(),
        ))
    };
    let counts = |count: fn(&Finding) -> usize| -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(
            findings.iter().map(|finding| count(finding) as i32),
        ))
    };
    let (mut missing, mut problems) = (ListBuilder::new(Int32Builder::new()), Strings::default());
    for finding in findings {
        missing.values().append_slice(&finding.missing);
        missing.append(true);
        problems.push(
            (!finding.is_ok())
                .then(|| finding.problem())
                .as_deref()
                .map(str::as_bytes),
        );
    }
    vec![
        Arc::new(Int64Array::from_iter_values(
            findings.iter().map(|finding| finding.index as i64),
        )),
        flags(Finding::is_ok),
        counts(|finding| finding.m),
        counts(Finding::found),
        Arc::new(missing.finish()),
        flags(|finding| finding.faults.nesting),
        flags(|finding| finding.faults.cut),
        flags(|finding| finding.faults.damaged),
        flags(|finding| finding.faults.stray),
        flags(|finding| finding.faults.conflict),
        flags(|finding| finding.renumbered),
        problems.into_array(),
    ]
}
