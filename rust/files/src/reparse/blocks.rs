//! Handing out the sources a block at a time. Only one worker can be here, so it does the least
//! that tells where a block ends: for local JSON lines and Parquet, it does not even read it.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::panics::without_panic;
use super::{Body, Error, Fed, Feed, Foreign, Origin, Source};
use crate::csv::{CsvReader, SplitRows};
use crate::documents::{Document, Objects};
use crate::parquet::read::Rows;

/// Some of one source.
pub enum Part {
    /// The lines that start in these bytes of a local file.
    Stretch(Range<u64>),
    Lines(Vec<u8>),
    /// All of a small local document.
    Document,
    Objects(Objects),
    Csv(SplitRows),
    /// The end of a CSV file: how many rows did not fit its header, and the line of the first.
    Ragged(usize, usize),
    Parquet(Rows),
    Batch(RecordBatch),
}

/// Parts of sources, each after its source's position. Small files share a block.
pub struct Block {
    pub parts: Vec<(usize, Part)>,
    /// How much of the whole input it completes, from 0 to 1.
    pub done: f64,
}

/// Each part, with its size and how much of its source it completes.
type Parts = Box<dyn FnMut() -> Result<Option<(Part, usize, f64)>, Error> + Send>;

pub struct Blocks {
    sources: Arc<[Source]>,
    bytes: usize,
    longest: usize,
    at: usize,
    open: Option<Parts>,
    /// The size of the sources before `at`, and of all.
    before: u64,
    total: u64,
}

impl Blocks {
    pub fn new(sources: Arc<[Source]>, bytes: usize, longest: usize) -> Self {
        Blocks {
            total: sources.iter().map(|source| source.size).sum(),
            sources,
            bytes,
            longest,
            at: 0,
            open: None,
            before: 0,
        }
    }

    pub fn next(&mut self) -> Result<Option<Block>, Error> {
        let (mut parts, mut bytes, mut done) = (Vec::new(), 0, 1.0);
        while self.at < self.sources.len() && 2 * bytes < self.bytes {
            let (at, size) = (self.at, self.sources[self.at].size);
            let mut open = self.open.take().map_or_else(|| self.start(at), Ok)?;
            let Some((part, length, share)) = open()? else {
                (self.at, self.before) = (at + 1, self.before + size);
                continue;
            };
            self.open = Some(open);
            parts.push((at, part));
            bytes += length;
            done = (self.before as f64 + share * size as f64) / self.total.max(1) as f64;
        }
        Ok((!parts.is_empty()).then_some(Block { parts, done }))
    }

    fn start(&self, at: usize) -> Result<Parts, Error> {
        let (source, bytes, longest) = (&self.sources[at], self.bytes, self.longest);
        let size = source.size;
        Ok(match &source.body {
            Body::Lines(Origin::File(_)) => {
                let mut starts = (0..size).step_by(bytes);
                Box::new(move || {
                    Ok(starts.next().map(|start| {
                        let end = size.min(start + bytes as u64);
                        let share = end as f64 / size as f64;
                        (Part::Stretch(start..end), (end - start) as usize, share)
                    }))
                })
            }
            Body::Document(Origin::File(_)) if size <= bytes as u64 => {
                let mut only = Some((Part::Document, size as usize, 1.0));
                Box::new(move || Ok(only.take()))
            }
            Body::Lines(Origin::Caller(open)) | Body::Batches(open) => {
                let mut feed = open().map_err(Error::Foreign)?;
                Box::new(move || {
                    let next = feed.next().transpose().map_err(Error::Foreign)?;
                    Ok(next.map(|(fed, share)| match fed {
                        Fed::Bytes(text) => {
                            let length = text.len();
                            (Part::Lines(text), length, share)
                        }
                        Fed::Batch(batch) => (Part::Batch(batch), bytes, share),
                    }))
                })
            }
            Body::Document(origin) => {
                let (mut stream, mut document) = (Stream::new(origin, at)?, Document::default());
                Box::new(move || {
                    if document.is_at_end {
                        return Ok(None);
                    }
                    let objects = document.next(stream.reader(), bytes, longest);
                    let objects = objects.map_err(|cause| unreadable(at, cause))?;
                    let objects = objects.map_err(|_| Error::NotRows(at))?;
                    let length = objects.0.len();
                    Ok(Some((Part::Objects(objects), length, stream.share(size))))
                })
            }
            Body::Csv(origin, layout) => {
                let mut stream = Stream::new(origin, at)?;
                let mut reader = Some(CsvReader::new(layout.clone(), Vec::new()));
                Box::new(move || {
                    while let Some(csv) = &mut reader {
                        let count = csv.read_from(stream.reader(), bytes);
                        let count = count.map_err(|cause| unreadable(at, cause))?;
                        if let Some(rows) = csv.split_off() {
                            let length = rows.bytes();
                            return Ok(Some((Part::Csv(rows), length, stream.share(size))));
                        } else if count == 0 {
                            let (count, first) = csv.ragged_rows();
                            reader = None;
                            return Ok(Some((Part::Ragged(count, first), 0, 1.0)));
                        }
                    }
                    Ok(None)
                })
            }
            Body::Parquet(file, leaves) => {
                let (file, leaves) = (file.clone(), leaves.clone());
                let (mut group, mut ranges) = (0, Vec::new().into_iter());
                let mut count = 0;
                Box::new(move || {
                    while ranges.len() == 0 && group < file.groups() {
                        let cut = without_panic(|| file.cut(group, &leaves, bytes));
                        ranges = cut.map_err(|why| Error::Damaged(at, why))?.into_iter();
                        (group, count) = (group + 1, ranges.len());
                    }
                    Ok(ranges.next().map(|rows| {
                        let groups = group as f64 - ranges.len() as f64 / count as f64;
                        (Part::Parquet(rows), bytes, groups / file.groups() as f64)
                    }))
                })
            }
        })
    }
}

/// A file's bytes from start to end.
enum Stream {
    File(File),
    Fed(Parcels),
}

/// A feed of bytes, the last that it gave, and how much of its file that completes.
struct Parcels(Feed, Cursor<Vec<u8>>, f64);

/// A feed's error, on its way through `Read`.
#[derive(Debug)]
struct Carried(Foreign);

impl std::fmt::Display for Carried {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Carried {}

pub fn unreadable(source: usize, cause: io::Error) -> Error {
    match cause.downcast() {
        Ok(Carried(foreign)) => Error::Foreign(foreign),
        Err(cause) => Error::Unreadable(source, cause),
    }
}

impl Stream {
    fn new(origin: &Origin, at: usize) -> Result<Self, Error> {
        Ok(match origin {
            Origin::File(path) => {
                Stream::File(File::open(path).map_err(|cause| unreadable(at, cause))?)
            }
            Origin::Caller(open) => Stream::Fed(Parcels(
                open().map_err(Error::Foreign)?,
                Cursor::default(),
                0.0,
            )),
        })
    }

    fn reader(&mut self) -> &mut dyn Read {
        match self {
            Stream::File(file) => file,
            Stream::Fed(parcels) => parcels,
        }
    }

    fn share(&mut self, size: u64) -> f64 {
        match self {
            Stream::File(file) => {
                file.stream_position().unwrap_or(0).min(size) as f64 / size.max(1) as f64
            }
            Stream::Fed(Parcels(.., share)) => *share,
        }
    }
}

impl Read for Parcels {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Parcels(feed, held, share) = self;
        loop {
            let count = held.read(buffer)?;
            if count > 0 {
                return Ok(count);
            }
            let next = feed.next().transpose();
            let next = next.map_err(|cause| io::Error::other(Carried(cause)))?;
            let Some((Fed::Bytes(text), done)) = next else {
                return Ok(0);
            };
            (*held, *share) = (Cursor::new(text), done);
        }
    }
}
