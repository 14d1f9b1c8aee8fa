//! Rows to the bytes of the output: the workers' share, and what is left to do in order.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{Field, Schema};

use super::Error;
use super::rows::Rows;
use crate::arrays::{is_json, spread};
use crate::parquet::Draft;
use crate::write::{self, JsonMember, as_text, guarded};

/// The form of the output.
#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    /// Arrow, for the caller to use or to write. Text may come as a dictionary.
    Batches,
    /// CSV and its kin.
    Csv {
        /// What separates cells.
        delimiter: char,
        /// Protect the cells that a spreadsheet would run.
        guard: bool,
    },
    /// An object on each line.
    JsonLines,
    /// An array, with an object on each line.
    Json,
    /// Parquet.
    Parquet,
}

/// Some rows, as far as a worker can take them by itself.
pub enum Encoded {
    Batch(RecordBatch),
    /// With the number of cells that were protected.
    Text(Vec<u8>, usize),
    Parquet(Draft),
}

impl Sink {
    pub(super) fn encode(self, rows: Rows) -> Result<Encoded, Error> {
        let Rows { fields, columns } = rows;
        if self == Sink::Parquet {
            return Ok(Encoded::Parquet(Draft::new(&batch(&fields, columns))?));
        }
        let mut columns: Vec<_> = columns.iter().map(spread).collect();
        let (before, after) = match self {
            Sink::Csv { delimiter, guard } => {
                let mut count = 0;
                for column in &mut columns {
                    *column = as_text(column, false).unwrap_or_else(|| {
                        let (safe, cells) = if guard {
                            guarded(column)
                        } else {
                            (column.clone(), 0)
                        };
                        count += cells;
                        safe
                    });
                }
                let lines = write::csv(&[batch(&fields, columns)], delimiter)?;
                return Ok(Encoded::Text(lines, count));
            }
            Sink::JsonLines => ("", "\n"),
            Sink::Json => (",\n", ""),
            _ => return Ok(Encoded::Batch(batch(&fields, columns))),
        };
        let member = |(field, column): (&Field, &mut ArrayRef)| {
            let text = as_text(column, true).inspect(|text| *column = text.clone());
            JsonMember {
                name: field.name().clone(),
                is_json: text.is_some() || is_json(field),
                optional: false,
            }
        };
        let members: Vec<_> = fields.iter().zip(&mut columns).map(member).collect();
        let lines = write::json(&[batch(&fields, columns)], &members, before, after)?;
        Ok(Encoded::Text(lines, 0))
    }

    /// What goes before the first row of a text, and how many cells of it were protected.
    pub(super) fn opening(self, schema: &Schema) -> Result<(Vec<u8>, usize), Error> {
        let Sink::Csv { .. } = self else {
            return Ok((Vec::from_iter((self == Sink::Json).then_some(b'[')), 0));
        };
        let name = |field: &Arc<Field>| Arc::new(StringArray::from(vec![&field.name()[..]])) as _;
        let names = Rows {
            fields: schema.fields().iter().map(|it| Field::clone(it)).collect(),
            columns: schema.fields().iter().map(name).collect(),
        };
        match self.encode(names)? {
            Encoded::Text(line, count) => Ok((line, count)),
            _ => unreachable!("CSV is text"),
        }
    }
}

/// The fields take the types that their columns have now.
fn batch(fields: &[Field], columns: Vec<ArrayRef>) -> RecordBatch {
    let field = |(field, column): (&Field, &ArrayRef)| match field.data_type() == column.data_type()
    {
        true => field.clone(),
        false => Field::new(field.name(), column.data_type().clone(), true),
    };
    let schema = Schema::new(fields.iter().zip(&columns).map(field).collect::<Vec<_>>());
    RecordBatch::try_new(Arc::new(schema), columns).expect("the columns have one length")
}
