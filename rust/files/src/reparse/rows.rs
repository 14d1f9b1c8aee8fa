//! One piece's rows of the output, with every column in its place.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray,
};
use arrow_schema::Field;
use rowpack_columns::{DIAGNOSIS, Input, POSITION, Strings, diagnose};

use super::counts::Counts;
use super::facts::{Coerced, Facts, Kept};
use super::index::RequestIndex;
use super::pieces::{Reply, text_at};
use super::records::{Record, Records};
use super::{Error, Plan, Source};
use crate::arrays::{concat, json_field, pick, repeat, value_type};
use crate::requests::RequestRows;

/// Columns of one length. One that is [`repeat`]ed has the type of its values in its field.
#[derive(Default)]
pub struct Rows {
    pub fields: Vec<Field>,
    pub columns: Vec<ArrayRef>,
}

impl Rows {
    fn add(&mut self, name: &str, column: ArrayRef) {
        self.fields
            .push(Field::new(name, value_type(&column), true));
        self.columns.push(column);
    }
}

/// Some replies of one block, and all that it takes to make their rows.
pub struct Piece<'a> {
    pub plan: &'a Plan,
    pub sources: &'a [Source],
    pub index: Option<&'a RequestIndex>,
    pub records: &'a Records,
    pub replies: &'a [Reply<'a>],
}

impl Piece<'_> {
    fn each_record(&self) -> impl Iterator<Item = &Record> {
        self.replies
            .iter()
            .map(|reply| &self.records.all[reply.record])
    }

    fn own(&self, column: &ArrayRef) -> ArrayRef {
        let rows: Vec<_> = self.replies.iter().map(|reply| reply.record).collect();
        pick(column, &rows)
    }

    /// The replies, as the parsers take them.
    fn batch(&self) -> RecordBatch {
        let flags = |flags: Vec<bool>| Arc::new(BooleanArray::from(flags)) as ArrayRef;
        let is_cut = |record: &Record| matches!(record.finish, Some("length" | "error" | "other"));
        let is_refused = |record: &Record| record.finish == Some("refusal");
        let mut columns = vec![
            ("text", self.own(&self.records.columns.text)),
            ("cut", flags(self.each_record().map(is_cut).collect())),
            (
                "refused",
                flags(self.each_record().map(is_refused).collect()),
            ),
        ];
        if self.plan.packed {
            let counts = self.replies.iter().map(|reply| reply.m as i64);
            columns.push(("m", Arc::new(Int64Array::from_iter_values(counts))));
            columns.push((
                "bare",
                flags(self.replies.iter().map(|it| it.is_bare).collect()),
            ));
        }
        RecordBatch::try_from_iter(columns).expect("each has a value for each reply")
    }

    fn first_answer(&self) -> usize {
        if self.plan.packed { POSITION.len() } else { 0 }
    }

    /// The types that its answers would have by themselves.
    pub fn coerced(&self) -> Result<Vec<Coerced>, Error> {
        let columns = joined(&self.plan.parser.parse(&self.batch(), true, None)?.chunks);
        let answers = &columns[self.first_answer()..][..self.plan.answers.len()];
        Ok(answers.iter().map(Coerced::of).collect())
    }

    /// Its rows. `first` is the number of its block's first entry.
    pub fn rows(
        &self,
        first: usize,
        kinds: &[Kept],
        facts: &Facts,
    ) -> Result<(Rows, Counts), Error> {
        let (plan, columns, replies) = (self.plan, &self.records.columns, self.batch());
        let mut rows = 0;
        let ends = Int32Array::from_iter_values(self.replies.iter().map(|reply| {
            rows += if plan.diagnose { 1 } else { reply.m as i32 };
            rows
        }));
        let (mut out, mut counts) = (Rows::default(), self.counts(&replies));
        counts.written = rows as usize;
        let repeated = |column| repeat(column, &ends);
        if let Some(name) = &plan.file_column {
            let labels = self
                .each_record()
                .map(|record| &self.sources[record.source].label);
            out.add(
                name,
                repeated(Arc::new(StringArray::from_iter_values(labels))),
            );
        }
        for ((name, column), kind) in plan.kept.iter().zip(&columns.kept).zip(kinds) {
            out.add(name, repeated(kind.convert(self.own(column))));
            if *kind == Kept::Json {
                out.fields.pop();
                out.fields.push(json_field(name));
            }
        }
        if plan.recognises {
            out.add("id", repeated(self.own(&columns.id)));
        }
        let entries = self
            .each_record()
            .map(|record| (first + record.entry) as i64);
        out.add(
            POSITION[0],
            repeated(Arc::new(Int64Array::from_iter_values(entries))),
        );
        let mut errors = plan.recognises.then(|| self.own(&columns.error));
        if plan.diagnose {
            self.add_diagnosis(&replies, &mut out, &mut counts)?;
        } else {
            self.add_answers(&replies, facts, &mut out, &mut counts)?;
        }
        if let Some(misfits) = plan.parser.misfits(&replies)? {
            counts.faulty = (misfits.len() - misfits.null_count()).saturating_sub(counts.failed);
            let valid = (0..misfits.len()).map(|row| misfits.is_null(row));
            out.add(
                "valid",
                Arc::new(BooleanArray::from(valid.collect::<Vec<_>>())),
            );
            // One `error` serves for both.
            let either = |row| {
                errors
                    .iter()
                    .chain([&misfits])
                    .find_map(|it| text_at(it, row))
            };
            errors = Some(Arc::new(
                (0..misfits.len()).map(either).collect::<StringArray>(),
            ));
        }
        if plan.recognises {
            let endings = self.each_record().map(|record| record.finish);
            out.add(
                "finish",
                repeated(Arc::new(endings.collect::<StringArray>())),
            );
        }
        errors
            .into_iter()
            .for_each(|errors| out.add("error", repeated(errors)));
        if plan.recognises {
            out.add("input_tokens", self.on_first_rows(0, &ends));
            out.add("output_tokens", self.on_first_rows(1, &ends));
            let choices = self.each_record().map(|record| record.choice as i64);
            out.add(
                "choice",
                repeated(Arc::new(Int64Array::from_iter_values(choices))),
            );
        }
        Ok((out, counts))
    }

    fn counts(&self, replies: &RecordBatch) -> Counts {
        let errors = &self.records.columns.error;
        let has_failed = |reply: &&Reply| text_at(errors, reply.record).is_some();
        let failed = self.replies.iter().filter(has_failed).count();
        Counts {
            replies: self.replies.len(),
            failed,
            without_text: replies.column(0).null_count().saturating_sub(failed),
            cut: self
                .each_record()
                .filter(|it| it.finish == Some("length"))
                .count(),
            guessed: self.replies.iter().filter(|reply| reply.is_guessed).count(),
            ..Counts::default()
        }
    }

    /// A request's tokens stand on its first row alone, so that the column adds up to the bill.
    fn on_first_rows(&self, side: usize, ends: &Int32Array) -> ArrayRef {
        let (mut values, mut runs, mut start) = (Vec::new(), Vec::new(), 0);
        for (record, &end) in self.each_record().zip(ends.values()) {
            values.push(record.tokens[side]);
            runs.push(start + 1);
            if end > start + 1 {
                values.push(None);
                runs.push(end);
            }
            start = end;
        }
        repeat(Arc::new(Int64Array::from(values)), &runs.into())
    }

    fn add_diagnosis(
        &self,
        replies: &RecordBatch,
        out: &mut Rows,
        counts: &mut Counts,
    ) -> Result<(), Error> {
        let input = Input::new(std::slice::from_ref(replies), 1)?;
        let columns = joined(&diagnose(&input, &self.plan.reading, self.plan.is_json, 1)?);
        for (&name, column) in DIAGNOSIS.iter().zip(columns).skip(1) {
            let total = || {
                column
                    .as_primitive::<Int32Type>()
                    .values()
                    .iter()
                    .sum::<i32>() as usize
            };
            match name {
                "ok" => counts.faulty = column.as_boolean().false_count(),
                "expected" => counts.rows = total(),
                "found" => counts.found = total(),
                _ => {}
            }
            out.add(name, column);
        }
        counts.sample = (counts.found == 0).then(|| replies.column(0).clone());
        Ok(())
    }

    fn add_answers(
        &self,
        replies: &RecordBatch,
        facts: &Facts,
        out: &mut Rows,
        counts: &mut Counts,
    ) -> Result<(), Error> {
        let (plan, first) = (self.plan, self.first_answer());
        let usual_m = facts.usual_m().filter(|_| counts.guessed > 0);
        let parsed = plan.parser.parse(replies, false, usual_m)?;
        let mut columns = joined(&parsed.chunks);
        let mut after = columns.split_off(first + plan.answers.len()).into_iter();
        let (problems, suspect) = (after.next(), after.next());
        let mut answers = columns.split_off(first);
        if plan.coerce {
            let typed = joined(&plan.parser.parse(replies, true, usual_m)?.chunks);
            let both = answers.iter_mut().zip(&typed[first..]);
            for ((plain, typed), seen) in both.zip(&facts.coerced) {
                *plain = seen.settle(plain.clone(), typed.clone());
            }
        }
        let found = columns.get(2).cloned().unwrap_or_else(|| {
            let has_any = |row| answers.iter().any(|column| column.is_valid(row));
            Arc::new(BooleanArray::from(
                (0..counts.written).map(has_any).collect::<Vec<_>>(),
            ))
        });
        (counts.rows, counts.found) = (counts.written, found.as_boolean().true_count());
        (counts.suspect, counts.problems) = (parsed.suspect, parsed.problems);
        for (column, &misfits) in answers.iter().zip(&parsed.misfits) {
            let values = column.len() - column.null_count();
            counts
                .columns
                .push([values, counts.found.saturating_sub(values), misfits]);
            if values < counts.found.max(1) {
                counts.sample = Some(replies.column(0).clone());
            }
        }
        if let Some(problems) = problems.as_ref().filter(|_| parsed.problems > 0) {
            let rows =
                (0..problems.len()).filter(|&row| !plan.packed || found.as_boolean().value(row));
            counts.first_problem = rows
                .filter_map(|row| text_at(problems, row))
                .next()
                .map(String::from);
        }

        columns
            .get(1)
            .inspect(|&rows| out.add(POSITION[1], rows.clone()));
        out.add(POSITION[2], found);
        if plan.has_input {
            out.add("input", self.inputs()?);
        }
        suspect
            .into_iter()
            .for_each(|marks| out.add("suspect", marks));
        for (name, column) in plan.answers.iter().zip(answers) {
            out.add(name, column);
        }
        problems
            .into_iter()
            .for_each(|column| out.add(&plan.problem, column));
        Ok(())
    }

    /// Each row's own text in its request.
    fn inputs(&self) -> Result<ArrayRef, Error> {
        let (mut column, mut stored) = (Strings::default(), Vec::new());
        for reply in self.replies {
            let own = text_at(&self.records.columns.prompt, reply.record);
            stored.clear();
            if let Some((index, request)) = self.index.zip(reply.request).filter(|_| own.is_none())
            {
                index
                    .read_prompt(request, &mut stored)
                    .map_err(Error::Spool)?;
            }
            let prompt = own.map_or(&stored[..], str::as_bytes);
            if !self.plan.packed || reply.is_bare && reply.m == 1 {
                column.push(Some(prompt).filter(|prompt| !prompt.is_empty()));
                continue;
            }
            let rows = RequestRows::find(
                if reply.has_inputs { prompt } else { b"" },
                self.plan.reading.has_lines(),
            );
            (0..reply.m).for_each(|row| rows.push_row(prompt, row, &mut column));
        }
        Ok(column.into_array())
    }
}

/// The columns of a table, each in one array.
fn joined(chunks: &[Vec<ArrayRef>]) -> Vec<ArrayRef> {
    let column = |at: usize| concat(&chunks.iter().map(|it| it[at].clone()).collect::<Vec<_>>());
    (0..chunks[0].len()).map(column).collect()
}
