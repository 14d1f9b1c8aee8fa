//! Recognising a line of a provider's batch input, and finding the text that holds its rows.

use rowpack_columns::Strings;
use rowpack_core::chars::trim;
use rowpack_core::numbered::{Entry, Numbering, Sequel};
use rowpack_core::{PackedRows, Span, entities, seems_a_sample};

use crate::members::Member;

/// Where the dialects put a conversation.
const TURNS: [&str; 4] = ["messages", "contents", "input", "prompt"];

/// Appends the user's last message; or the system's, if a run put the rows at the end of that.
pub fn append_prompt(body: Member, out: &mut Vec<u8>) {
    if !body.exists() {
        return;
    }
    let (turns, start) = (body.any(&TURNS), out.len());
    let append_last = |roles: &[&str], out: &mut Vec<u8>| {
        let is_role = |turn: &Member| {
            let role = trim(turn.get("role").word());
            roles
                .iter()
                .any(|wanted| role.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        let last = turns.one_or_more().filter(is_role).last();
        last.inspect(|turn| turn.any(&["content", "parts"]).append_text(out));
    };
    turns.append_string(out);
    append_last(&["user", ""], out);
    if RequestRows::find(&out[start..], false).count() > 0 {
        return;
    }
    let end = out.len();
    let system = body.any(&[
        "system",
        "instructions",
        "systemInstruction",
        "system_instruction",
    ]);
    system.get("parts").or(system).append_text(out);
    append_last(&["system", "developer"], out);
    if RequestRows::find(&out[end..], false).is_payload_ending(&out[end..]) {
        out.drain(start..end);
    } else {
        out.truncate(end);
    }
}

/// The most tokens that a request lets its reply have, or 0 if it does not say.
pub fn output_limit(body: Member) -> i64 {
    let groups = [
        "generationConfig",
        "generation_config",
        "config",
        "inferenceConfig",
    ];
    let names = [
        "max_completion_tokens",
        "max_tokens",
        "max_output_tokens",
        "maxOutputTokens",
        "maxTokens",
    ];
    body.any(&groups).or(body).any(&names).count()
}

/// A request's id and its body, unless it has no id or its shape is unknown.
pub fn recognise(line: Member) -> Option<(Member, Member)> {
    let body = line
        .any(&["body", "params", "request", "modelInput"])
        .or(line);
    let id = line.request_id();
    (id.exists() && body.any(&TURNS).exists()).then_some((id, body))
}

/// The rows that a request's text carries, in row tags or one to a line.
pub enum RequestRows {
    Tagged(PackedRows),
    /// With what every row starts and ends with, which is said just once.
    Lines(Vec<Span>, [Option<Span>; 2]),
}

impl RequestRows {
    /// Tags that are not laid out as a run does it may be only a sample of the answer, and numbered
    /// lines may be only a scale. Lines win if they open the text, or against a single tag or a
    /// sample. Lines such as `1. text` are more often steps, so they count only if `has_lines`.
    pub fn find(text: &[u8], has_lines: bool) -> Self {
        let tagged = PackedRows::find(text);
        if !tagged.rows.is_empty() && !tagged.inline {
            return RequestRows::Tagged(tagged);
        }
        let (mut lines, mut is_sample) = Self::in_lines(text);
        if has_lines
            && is_sample
            && let Some(rows) = Self::in_list(text)
        {
            (lines, is_sample) = (RequestRows::Lines(rows, [None; 2]), false);
        }
        let lines_win = lines.count() > 0
            && (tagged.rows.len() < 2
                || text.starts_with(b"1 ")
                || (!is_sample && seems_a_sample(text, tagged.start, &tagged.rows)));
        if lines_win {
            lines
        } else {
            RequestRows::Tagged(tagged)
        }
    }

    /// The last series of `1 text`, `2 text`, since worked examples come before the rows; but not
    /// a sample of the reply that follows them. Also whether there is at best such a sample.
    fn in_lines(text: &[u8]) -> (Self, bool) {
        let (mut best, mut rows, mut shared) = ((Vec::new(), [None; 2]), Vec::new(), [None; 2]);
        let (mut start, mut digits, mut is_best_a_sample) = (0, itoa::Buffer::new(), true);
        for end in memchr::memchr_iter(b'\n', text).chain([text.len(); 2]) {
            let line = text.get(start..end).unwrap_or_default();
            let after = |words: &[u8]| {
                let rest = line.strip_prefix(words)?.strip_prefix(b" ")?;
                Some(Span::new(end - rest.len(), end))
            };
            if let Some(row) = after(digits.format(rows.len() + 1).as_bytes()) {
                rows.push(row);
            } else {
                if let Some(first) = rows.first() {
                    let is_sample = seems_a_sample(text, first.start() - "1 ".len(), &rows);
                    let series = (std::mem::take(&mut rows), std::mem::take(&mut shared));
                    if series.0.len() > 1 && (is_best_a_sample || !is_sample) {
                        (best, is_best_a_sample) = (series, is_sample);
                    }
                }
                rows.extend(after(b"1"));
                shared[0] = after(b"Every item starts with:").or(shared[0]);
                shared[1] = after(b"Every item ends with:").or(shared[1]);
            }
            start = end + 1;
        }
        (RequestRows::Lines(best.0, best.1), is_best_a_sample)
    }

    /// The one series of `1. text` or the like that is no sample. Of two, either may be the rows.
    fn in_list(text: &[u8]) -> Option<Vec<Span>> {
        let rows_of = |series: &[Entry]| {
            let (last, others) = series.split_last()?;
            let are_long = others.iter().any(|each| each.sequel == Sequel::MoreLines);
            let last = if are_long { last.whole } else { last.answer };
            let rows: Vec<_> = others.iter().map(|each| each.whole).chain([last]).collect();
            let is_counted = series.iter().zip(1..).all(|(each, id)| each.id == id);
            (rows.len() > 1 && !seems_a_sample(text, series[0].start, &rows))
                .then_some((rows, is_counted))
        };
        let entries = Numbering::Lines.entries(text);
        let mut all = entries.chunk_by(|_, next| next.id != 1).filter_map(rows_of);
        let (rows, is_counted) = all.next()?;
        (is_counted && all.next().is_none()).then_some(rows)
    }

    pub fn count(&self) -> usize {
        match self {
            RequestRows::Tagged(tagged) => tagged.rows.len(),
            RequestRows::Lines(rows, _) => rows.len(),
        }
    }

    /// Their number, and whether they are in lines.
    pub fn tally(&self) -> (u32, bool) {
        (self.count() as u32, matches!(self, RequestRows::Lines(..)))
    }

    /// Whether `text` ends with several rows, laid out as a run does it.
    fn is_payload_ending(&self, text: &[u8]) -> bool {
        match self {
            _ if self.count() < 2 => false,
            RequestRows::Tagged(tagged) => tagged.is_payload_ending(text),
            RequestRows::Lines(rows, _) => {
                let count = format!("There are {} items", rows.len());
                trim(&text[rows[rows.len() - 1].end()..]).is_empty()
                    && memchr::memmem::find(text, count.as_bytes()).is_some()
            }
        }
    }

    /// Adds a row as it was before it was packed, or a null if there is no such row.
    pub fn push_row(&self, text: &[u8], row: usize, column: &mut Strings) {
        match self {
            _ if row >= self.count() => return column.push_null(),
            RequestRows::Tagged(tagged) => {
                entities::unescape_span(text, tagged.rows[row], &mut column.bytes);
            }
            RequestRows::Lines(rows, [start, end]) => {
                for part in [*start, Some(rows[row]), *end].into_iter().flatten() {
                    let mut rest = part.of(text);
                    while let Some(at) = rest.windows(2).position(|pair| pair == br"\n") {
                        column.bytes.extend_from_slice(&rest[..at]);
                        column.bytes.push(b'\n');
                        rest = &rest[at + 2..];
                    }
                    column.bytes.extend_from_slice(rest);
                }
            }
        }
        column.end_value();
    }
}
