//! The requests of a batch, to be matched with their replies by id.
//!
//! Ids and prompts lie in a temporary file. Memory holds about 60 bytes for each request.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use arrow_array::cast::AsArray;
use hashbrown::HashTable;

use super::counts::Ids;
use super::records::{Record, Records};
use crate::requests::RequestRows;

/// What is known of one id.
pub struct Request {
    /// Two hashes of the id, so that no two ids have the same.
    key: [u64; 2],
    /// Where the id is in the file. The prompt follows it.
    start: u64,
    id_length: u32,
    prompt_length: u32,
    digest: u64,
    /// Its number of rows, or 0 if none were found.
    pub m: u32,
    /// The most tokens that its reply may have, or 0.
    pub limit: u32,
    pub is_in_lines: bool,
    pub replies: AtomicU32,
    is_repeated: bool,
    /// The id has different requests, so no reply can tell which it answers.
    is_ambiguous: bool,
}

impl Request {
    pub fn prompt_length(&self) -> usize {
        if self.is_ambiguous {
            0
        } else {
            self.prompt_length as usize
        }
    }
}

/// Hashes that a worker can make, for the index to take as they are.
#[derive(Clone, Default)]
pub struct Hashers([RandomState; 2], hashbrown::DefaultHashBuilder);

impl Hashers {
    fn key(&self, id: &str) -> [u64; 2] {
        self.0.each_ref().map(|hasher| hasher.hash_one(id))
    }

    /// The requests of one block, and their ids and prompts one after another.
    pub fn requests(&self, records: &Records, has_lines: bool) -> (Vec<Request>, Vec<u8>) {
        let [ids, prompts] = [&records.columns.id, &records.columns.prompt];
        let (ids, prompts) = (ids.as_string::<i32>(), prompts.as_string::<i32>());
        let mut bytes = Vec::with_capacity(ids.value_data().len() + prompts.value_data().len());
        let request = |((id, prompt), record): ((Option<&str>, Option<&str>), &Record)| {
            let (id, prompt) = (id.unwrap_or_default(), prompt.unwrap_or_default());
            let start = bytes.len() as u64;
            bytes.extend_from_slice(id.as_bytes());
            bytes.extend_from_slice(prompt.as_bytes());
            let (m, is_in_lines) = RequestRows::find(prompt.as_bytes(), has_lines).tally();
            Request {
                key: self.key(id),
                start,
                id_length: id.len() as u32,
                prompt_length: prompt.len() as u32,
                digest: self.1.hash_one(prompt),
                m,
                limit: record.limit.try_into().unwrap_or(0),
                is_in_lines,
                replies: AtomicU32::new(0),
                is_repeated: false,
                is_ambiguous: false,
            }
        };
        (
            ids.iter()
                .zip(prompts)
                .zip(&records.all)
                .map(request)
                .collect(),
            bytes,
        )
    }
}

/// See the module.
pub struct RequestIndex {
    pub(super) hashers: Hashers,
    file: Mutex<File>,
    length: u64,
    requests: Vec<Request>,
    table: HashTable<u32>,
}

impl RequestIndex {
    /// Keeps its file at `path`, which the caller removes if it is still there.
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        // Where the system allows this, the file vanishes even if the process is killed.
        let _ = std::fs::remove_file(path);
        Ok(RequestIndex {
            hashers: Hashers::default(),
            file: Mutex::new(file),
            length: 0,
            requests: Vec::new(),
            table: HashTable::new(),
        })
    }

    /// The number of ids.
    pub fn count(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn add(&mut self, requests: Vec<Request>, bytes: &[u8]) -> io::Result<()> {
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        file.write_all(bytes)?;
        for mut new in requests {
            if let Some(at) = self.position(new.key) {
                let known = &mut self.requests[at];
                known.is_repeated = true;
                known.is_ambiguous |= known.digest != new.digest;
                known.m = known.m.max(new.m);
                continue;
            }
            let hash = |&at: &u32| self.requests[at as usize].key[0];
            self.table
                .insert_unique(new.key[0], self.requests.len() as u32, hash);
            new.start += self.length;
            self.requests.push(new);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn position(&self, key: [u64; 2]) -> Option<usize> {
        let found = self
            .table
            .find(key[0], |&at| self.requests[at as usize].key == key);
        found.map(|&at| at as usize)
    }

    pub(super) fn find(&self, id: &str) -> Option<&Request> {
        Some(&self.requests[self.position(self.hashers.key(id))?])
    }

    fn read(&self, start: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        out.resize(length, 0);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(out)
    }

    /// Puts a request's prompt in `out`.
    pub(super) fn read_prompt(&self, request: &Request, out: &mut Vec<u8>) -> io::Result<()> {
        let start = request.start + u64::from(request.id_length);
        self.read(start, request.prompt_length(), out)
    }

    pub(super) fn forget_replies(&self) {
        for request in &self.requests {
            request.replies.store(0, Relaxed);
        }
    }

    /// The ids with no reply, with several, with the same request twice, and with different ones.
    pub fn unmatched(&self) -> io::Result<[Ids; 4]> {
        let mut lists: [Ids; 4] = Default::default();
        for request in &self.requests {
            let replies = request.replies.load(Relaxed);
            let is_copied = request.is_repeated && !request.is_ambiguous;
            let tests = [replies == 0, replies > 1, is_copied, request.is_ambiguous];
            for (list, _) in lists.iter_mut().zip(tests).filter(|(_, test)| *test) {
                list.add(|| {
                    let mut id = Vec::new();
                    self.read(request.start, request.id_length as usize, &mut id)?;
                    io::Result::Ok(String::from_utf8_lossy(&id).into_owned())
                })?;
            }
        }
        Ok(lists)
    }
}
