//! The Python module `rowpack._core`. It converts arguments and results, and holds no logic.

mod arguments;
mod arrow;
mod careful;
mod columns;
mod errors;
mod files;
mod objects;
mod quotes;
mod strings;
mod student;
mod texts;
mod typed;
mod workspace;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::arguments::{row_count, tag_names};
    #[pymodule_export]
    use crate::arrow::Table;
    #[pymodule_export]
    use crate::careful::{
        Scan, decode, find_json, line_as_tags, scan_lines, scan_results, scan_rows,
        without_thinking,
    };
    #[pymodule_export]
    use crate::columns::{Packer, Parser, Reading, Replies};
    #[pymodule_export]
    use crate::files::{
        CsvReader, FirstRow, ParquetFile, ParquetWriter, Pass, Reparser, csv_lines, formulas,
        json_lines,
    };
    #[pymodule_export]
    use crate::quotes::find_quotes;
    #[pymodule_export]
    use crate::student::Learner;
    #[pymodule_export]
    use crate::texts::{
        escape, guess_encoding, pack, parse_rowpack_tags, parse_tags, split_results, split_rows,
        unescape,
    };
    #[pymodule_export]
    use crate::typed::{TypedTags, ValueReader};

    #[pymodule_export]
    const MAX_ROWS: usize = rowpack_core::MAX_ROWS;
}
