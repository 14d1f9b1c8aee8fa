//! One pass over the sources: its workers, and the taking of what they make, in order.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::blocks::{Block, Blocks};
use super::counts::{Counts, Progress};
use super::facts::{Facts, Kept};
use super::index::{Hashers, Request, RequestIndex};
use super::panics::without_panic;
use super::pieces::{pieces, replies};
use super::records::{Buffers, Reader};
use super::rows::Piece;
use super::sink::{Encoded, Sink};
use super::turns::Turns;
use super::{Error, Plan, Source};
use crate::parquet::{FileWriter, Groups, Pages, Snappy};

/// The caller has its thread back this often, to see to Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(100);

/// What a guess of the [`Facts`] reads.
const SAMPLE_BYTES: usize = 1 << 17;

/// What a pass is for.
pub enum Goal {
    /// The sources are requests, to be put in this index.
    Index(RequestIndex),
    /// To find the [`Facts`].
    Survey {
        /// Read all the input, and not just its start.
        whole: bool,
    },
    /// The rows.
    Write {
        /// Their form.
        sink: Sink,
        /// The type of each kept column.
        kinds: Vec<Kept>,
        /// What a survey found.
        facts: Facts,
    },
}

/// The next part of the output.
pub enum Output {
    /// Bytes, which may be none.
    Bytes(Vec<Vec<u8>>),
    /// Rows, for [`Sink::Batches`].
    Batch(RecordBatch),
}

/// What a worker makes of one piece of its block.
enum Made {
    Nothing,
    Requests(Vec<Request>, Vec<u8>),
    Batch(Counts, RecordBatch),
    Text(Counts, Vec<u8>),
    Pages(Counts, Pages),
}

/// A block's end goes with its last piece, since waking the caller is costly.
type Message = (Made, Option<(Progress, Facts)>);
type Sent = Result<Message, Error>;

/// What the workers share.
struct Work {
    plan: Arc<Plan>,
    sources: Arc<[Source]>,
    index: Option<Arc<RequestIndex>>,
    /// Set if the sources are requests.
    hashers: Option<Hashers>,
    /// Set if rows are to be made.
    sink: Option<Sink>,
    kinds: Vec<Kept>,
    facts: Facts,
    /// Gone when no block is left.
    dealer: Mutex<Option<Dealer>>,
    entries: Turns<usize>,
    groups: Turns<Groups>,
}

/// Gives each block a number, and a channel that waits in `queue` for the caller.
struct Dealer {
    blocks: Blocks,
    numbers: std::ops::Range<usize>,
    queue: SyncSender<Receiver<Sent>>,
}

impl Work {
    fn deal(&self) -> Option<(usize, Block, SyncSender<Sent>)> {
        let mut slot = self.dealer.lock().ok()?;
        let mut dealer = slot.take()?;
        let number = dealer.numbers.next()?;
        let block = caught(|| dealer.blocks.next()).transpose()?;
        let (sender, receiver) = sync_channel(2);
        dealer.queue.send(receiver).ok()?;
        let block = block.map_err(|error| drop(sender.send(Err(error)))).ok()?;
        *slot = Some(dealer);
        Some((number, block, sender))
    }

    fn work(&self) {
        let mut own = (Buffers::default(), Snappy::default());
        while let Some((number, block, sender)) = self.deal() {
            let send = |made| sender.send(Ok(made)).map_err(|_| Error::Closed);
            if let Err(error) = caught(|| self.make(number, block, &mut own, &send)) {
                let _ = sender.send(Err(error));
                return;
            }
        }
    }

    fn make(
        &self,
        number: usize,
        block: Block,
        (buffers, snappy): &mut (Buffers, Snappy),
        send: &dyn Fn(Message) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (plan, sources, index) = (&*self.plan, &*self.sources, self.index.as_deref());
        let reader = Reader::new(plan, sources, &self.kinds, self.hashers.is_some());
        let mut records = reader.read(block, buffers)?;
        if let Some(hashers) = &self.hashers {
            let (requests, bytes) = hashers.requests(&records, plan.reading.has_lines());
            let end = (records.progress, Facts::default());
            return send((Made::Requests(requests, bytes), Some(end)));
        }
        let advance = |next: &mut usize| std::mem::replace(next, *next + records.entries);
        let first = self.entries.take(number, true, advance)?;
        let replies = replies(plan, &mut records, index)?;
        let mut seen = Facts {
            kept: records.types.clone(),
            first_value: records.first_value,
            ..Facts::default()
        };
        if self.sink.is_some() && !self.facts.can_hold(&seen.kept) {
            return Err(Error::GuessedWrong);
        }
        for reply in replies.iter().filter(|reply| reply.is_guessed) {
            *seen.guesses.entry(reply.m).or_default() += 1;
        }
        let (all, mut made) = (pieces(plan, &records, &replies), Made::Nothing);
        for (at, &replies) in all.iter().enumerate() {
            let piece = Piece {
                plan,
                sources,
                index,
                records: &records,
                replies,
            };
            let Some(sink) = self.sink else {
                if plan.coerce && !plan.diagnose {
                    seen.add(Facts {
                        coerced: piece.coerced()?,
                        ..Facts::default()
                    });
                }
                continue;
            };
            let (rows, counts) = piece.rows(first, &self.kinds, &self.facts)?;
            let is_last = at + 1 == all.len();
            made = match sink.encode(rows)? {
                Encoded::Batch(batch) => Made::Batch(counts, batch),
                Encoded::Text(text, guarded) => Made::Text(Counts { guarded, ..counts }, text),
                Encoded::Parquet(mut draft) => {
                    self.groups
                        .take(number, is_last, |groups| groups.admit(&mut draft))?;
                    Made::Pages(counts, draft.compress(snappy)?)
                }
            };
            if !is_last {
                send((std::mem::replace(&mut made, Made::Nothing), None))?;
            }
        }
        if all.is_empty() && self.sink == Some(Sink::Parquet) {
            self.groups.take(number, true, |_| ())?;
        }
        send((made, Some((records.progress, seen))))
    }
}

/// A pass that has started. Dropping it stops the workers, and waits for them.
pub struct Run {
    work: Arc<Work>,
    workers: Vec<JoinHandle<()>>,
    /// Gone when all has been given.
    queue: Option<Receiver<Receiver<Sent>>>,
    current: Option<Receiver<Sent>>,
    blocks: usize,
    /// What is to go before the first rows.
    opening: Option<Vec<u8>>,
    file: Option<FileWriter>,
    /// The totals so far.
    pub counts: Counts,
    /// What the blocks so far have shown.
    pub facts: Facts,
    /// The index that is being filled.
    pub index: Option<RequestIndex>,
}

impl Plan {
    /// The output's columns. One that is [`Kept::AsGiven`] is shown as text.
    pub fn schema(&self, kinds: &[Kept], facts: &Facts) -> Result<Schema, Error> {
        let piece = Piece {
            plan: self,
            sources: &[],
            index: None,
            records: &Reader::new(self, &[], kinds, false).finish(),
            replies: &[],
        };
        Ok(Schema::new(piece.rows(0, kinds, facts)?.0.fields))
    }
}

impl Run {
    /// Starts the workers. Replies are matched with the requests in `index`.
    pub fn start(
        plan: Arc<Plan>,
        sources: Vec<Source>,
        index: Option<Arc<RequestIndex>>,
        goal: Goal,
    ) -> Result<Self, Error> {
        let (mut bytes, mut blocks, mut filled) = (plan.block_bytes, usize::MAX, None);
        let (mut sink, mut kinds, mut facts) =
            (None, vec![Kept::Text; plan.kept.len()], Facts::default());
        match goal {
            Goal::Index(index) => (filled, kinds) = (Some(index), Vec::new()),
            Goal::Survey { whole: true } => {}
            Goal::Survey { whole: false } => (bytes, blocks) = (bytes.min(SAMPLE_BYTES), 1),
            Goal::Write {
                sink: form,
                kinds: types,
                facts: known,
            } => {
                (sink, kinds, facts) = (Some(form), types, known);
            }
        }
        index.as_deref().inspect(|index| index.forget_replies());
        let (sources, threads): (Arc<[_]>, _) = (sources.into(), plan.threads.min(blocks));
        let (queue, waiting) = sync_channel(2 * threads);
        let dealer = Dealer {
            blocks: Blocks::new(sources.clone(), bytes, plan.longest),
            numbers: 0..blocks,
            queue,
        };
        let (mut counts, mut opening, mut file) = (Counts::default(), None, None);
        if let Some(sink) = sink.filter(|&sink| sink != Sink::Batches) {
            let schema = plan.schema(&kinds, &facts)?;
            let (text, guarded) = sink.opening(&schema)?;
            (opening, counts.guarded) = (Some(text), guarded);
            file = (sink == Sink::Parquet)
                .then(|| FileWriter::new(&schema, None))
                .transpose()?;
        }
        let work = Arc::new(Work {
            plan,
            sources,
            index,
            hashers: filled.as_ref().map(|index| index.hashers.clone()),
            sink,
            kinds,
            facts,
            dealer: Mutex::new(Some(dealer)),
            entries: Turns::default(),
            groups: Turns::default(),
        });
        // If the system refuses a thread, the others do its share.
        let spawn = |_| {
            let work = work.clone();
            thread::Builder::new().spawn(move || work.work()).ok()
        };
        let workers: Vec<_> = (0..threads).map_while(spawn).collect();
        if workers.is_empty() {
            return Err(Error::Internal("no thread could be started".into()));
        }
        Ok(Run {
            work,
            workers,
            queue: Some(waiting),
            current: None,
            blocks: 0,
            opening,
            file,
            counts,
            facts: Facts::default(),
            index: filled,
        })
    }

    /// The next part of the output, or nothing at its end. A part may be empty.
    pub fn advance(&mut self) -> Result<Option<Output>, Error> {
        let nothing = Ok(Some(Output::Bytes(Vec::new())));
        let Some(queue) = &self.queue else {
            return Ok(None);
        };
        let current = match self
            .current
            .take()
            .map_or_else(|| queue.recv_timeout(PATIENCE), Ok)
        {
            Ok(current) => self.current.insert(current),
            Err(RecvTimeoutError::Timeout) => return nothing,
            Err(RecvTimeoutError::Disconnected) => return self.finish().map(Some),
        };
        let (made, end) = match current.recv_timeout(PATIENCE) {
            Ok(message) => message?,
            Err(RecvTimeoutError::Timeout) => return nothing,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Closed),
        };
        if let Some((progress, facts)) = end {
            self.counts.advance(progress, &self.work.sources);
            self.facts.add(facts);
            (self.current, self.blocks) = (None, self.blocks + 1);
        }
        Ok(Some(match made {
            Made::Nothing => return nothing,
            Made::Requests(requests, bytes) => {
                let index = self.index.as_mut().ok_or(Error::Closed)?;
                index.add(requests, &bytes).map_err(Error::Spool)?;
                return nothing;
            }
            Made::Batch(counts, batch) => {
                self.counts.add(counts);
                Output::Batch(batch)
            }
            Made::Text(counts, mut text) => {
                self.counts.add(counts);
                let opening = self.opening.take();
                if opening.is_some() && self.work.sink == Some(Sink::Json) {
                    text.remove(0); // the comma
                }
                Output::Bytes(opening.into_iter().chain([text]).collect())
            }
            Made::Pages(counts, pages) => {
                self.counts.add(counts);
                Output::Bytes(self.file.as_mut().ok_or(Error::Closed)?.append(pages)?)
            }
        }))
    }

    fn finish(&mut self) -> Result<Output, Error> {
        self.queue = None;
        let work = &self.work;
        if work.sink.is_some() && work.facts.usual_m() != self.facts.usual_m() {
            return Err(Error::GuessedWrong);
        }
        let mut rest = Vec::from_iter(self.opening.take());
        rest.extend((work.sink == Some(Sink::Json)).then(|| b"\n]\n".to_vec()));
        if let Some(file) = &mut self.file {
            rest = file.finish(work.groups.take(self.blocks, true, Groups::finish)??)?;
        }
        Ok(Output::Bytes(rest))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        (self.queue, self.current) = (None, None);
        self.work.entries.close();
        self.work.groups.close();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

fn caught<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    without_panic(|| Ok::<_, String>(work())).map_err(Error::Internal)?
}
