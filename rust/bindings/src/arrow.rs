//! Taking and giving Arrow data through the PyCapsule interface, without a copy.

use std::ffi::CStr;
use std::sync::Arc;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{Field, Schema};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rowpack_columns::Chunks;

use crate::errors::{ArgumentError, refused};

const STREAM: &CStr = c"arrow_array_stream";

/// The batches of a table that has at least one column.
pub fn import(table: &Bound<PyAny>) -> PyResult<Vec<RecordBatch>> {
    let capsule = table
        .call_method0("__arrow_c_stream__")?
        .cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast().as_ptr();
    // SAFETY: a capsule of this name holds an ArrowArrayStream, which its consumer may move out.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream) }.map_err(refused)?;
    let batches: Vec<_> = reader.collect::<Result<_, _>>().map_err(refused)?;
    if batches.iter().any(|batch| batch.num_columns() == 0) {
        return Err(ArgumentError::new_err("The table has no column."));
    }
    Ok(batches)
}

/// A result, for `pyarrow.table` to take. Columns that Python will name are numbered.
#[pyclass(frozen, module = "rowpack._core")]
pub struct Table {
    batches: Vec<RecordBatch>,
}

impl Table {
    pub fn new(chunks: Chunks, first_names: &[&str]) -> PyResult<Self> {
        let fields = chunks[0].iter().enumerate().map(|(index, column)| {
            let name = first_names
                .get(index)
                .map_or_else(|| index.to_string(), |name| name.to_string());
            Field::new(name, column.data_type().clone(), true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let batches = chunks
            .into_iter()
            .map(|columns| RecordBatch::try_new(schema.clone(), columns));
        Ok(Table {
            batches: batches.collect::<Result<_, _>>().map_err(refused)?,
        })
    }
}

impl From<RecordBatch> for Table {
    fn from(batch: RecordBatch) -> Self {
        Table {
            batches: vec![batch],
        }
    }
}

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema; // The protocol lets a producer keep its own schema.
        let batches = self.batches.clone().into_iter().map(Ok);
        let reader = RecordBatchIterator::new(batches, self.batches[0].schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
    }
}
