//! Reading and writing Parquet.
//!
//! The `parquet` crate spells the headers and the footer. The pages are encoded here, since general
//! writers look up every value in a dictionary, and most of a reparsed table repeats the value
//! above it. A batch goes through four steps, of which the costly two can run on any thread:
//!
//! | Step | Runs | Does |
//! |---|---|---|
//! | [`Draft::new`] | anywhere | lays out each column, with a dictionary of its own |
//! | [`Groups::admit`] | in order | gives it a row group, and numbers from that group's dictionaries |
//! | [`Draft::compress`] | anywhere | makes a finished page of each column |
//! | [`FileWriter::append`] | in order | holds the pages until their group is full |

mod bounds;
mod dictionary;
mod file;
mod levels;
mod pages;
pub mod read;

use arrow_array::RecordBatch;
use parquet::errors::Result;

use dictionary::Dictionary;
pub use file::FileWriter;
pub use pages::Snappy;
use pages::{DraftPage, Page};

const GROUP_ROWS: usize = 500_000;
const GROUP_BYTES: usize = 32 << 20;

/// A batch on its way to being pages.
pub struct Draft {
    rows: usize,
    pages: Vec<DraftPage>,
    ended: Option<Vec<Dictionary>>,
}

/// A page for each column.
pub struct Pages {
    rows: usize,
    pages: Vec<Page>,
    /// If they start a row group, the dictionary pages of the one before.
    ended: Option<Vec<Option<Page>>>,
}

impl Draft {
    /// The batch has at least one row, and the columns that [`FileWriter::new`] was given.
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let leaves = batch.columns().iter().flat_map(levels::leaves);
        Ok(Draft {
            rows: batch.num_rows(),
            pages: leaves.map(DraftPage::new).collect::<Result<_>>()?,
            ended: None,
        })
    }

    /// Finishes a draft that has been admitted.
    pub fn compress(self, snappy: &mut Snappy) -> Result<Pages> {
        let ended = self.ended.map(|all| dictionary_pages(all, snappy));
        let pages = self.pages.into_iter().map(|page| page.compress(snappy));
        Ok(Pages {
            rows: self.rows,
            pages: pages.collect::<Result<_>>()?,
            ended: ended.transpose()?,
        })
    }
}

fn dictionary_pages(all: Vec<Dictionary>, snappy: &mut Snappy) -> Result<Vec<Option<Page>>> {
    let mut page = |each: Dictionary| each.is_used.then(|| Page::of_dictionary(&each, snappy));
    all.into_iter().map(|each| page(each).transpose()).collect()
}

/// The row group that is being filled.
#[derive(Default)]
pub struct Groups {
    dictionaries: Vec<Dictionary>,
    rows: usize,
    bytes: usize,
}

impl Groups {
    /// Gives the next batch its place.
    pub fn admit(&mut self, draft: &mut Draft) {
        if self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES {
            draft.ended = Some(std::mem::take(self).dictionaries);
        }
        self.dictionaries
            .resize_with(draft.pages.len(), Dictionary::default);
        for (page, dictionary) in draft.pages.iter_mut().zip(&mut self.dictionaries) {
            self.bytes += page.join(dictionary);
        }
        self.rows += draft.rows;
    }

    /// Ends the last group.
    pub fn finish(&mut self) -> Result<Pages> {
        let all = std::mem::take(self).dictionaries;
        Ok(Pages {
            rows: 0,
            pages: Vec::new(),
            ended: Some(dictionary_pages(all, &mut Snappy::default())?),
        })
    }
}

/// All four steps on one thread.
pub struct ParquetWriter {
    groups: Groups,
    snappy: Snappy,
    file: FileWriter,
}

impl ParquetWriter {
    /// Writes through `file`.
    pub fn new(file: FileWriter) -> Self {
        ParquetWriter {
            groups: Groups::default(),
            snappy: Snappy::default(),
            file,
        }
    }

    /// Returns the file's next bytes, if a row group is now full.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let mut draft = Draft::new(batch)?;
        self.groups.admit(&mut draft);
        self.file.append(draft.compress(&mut self.snappy)?)
    }

    /// The rest of the file.
    pub fn finish(&mut self) -> Result<Vec<Vec<u8>>> {
        self.file.finish(self.groups.finish()?)
    }
}
