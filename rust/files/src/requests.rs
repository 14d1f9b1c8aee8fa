//! Recognising a line of a provider's batch input, and finding the text that holds its rows.

use rowpack_columns::Strings;
use rowpack_core::chars::trim;
use rowpack_core::{PackedRows, Span, entities};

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
    if RequestRows::find(&out[start..]).count() > 0 {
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
    if RequestRows::find(&out[end..]).is_payload_ending(&out[end..]) {
        out.drain(start..end);
    } else {
        out.truncate(end);
    }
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
    /// lines may be only a scale. Lines win if they open the text, or against a single tag.
    pub fn find(text: &[u8]) -> Self {
        let tagged = PackedRows::find(text);
        if !tagged.rows.is_empty() && !tagged.inline {
            return RequestRows::Tagged(tagged);
        }
        match Self::in_lines(text) {
            lines if lines.count() > 0 && (tagged.rows.len() < 2 || text.starts_with(b"1 ")) => {
                lines
            }
            _ => RequestRows::Tagged(tagged),
        }
    }

    /// The last series of `1 text`, `2 text`: worked examples come before the rows.
    fn in_lines(text: &[u8]) -> Self {
        let (mut best, mut rows, mut shared) = ((Vec::new(), [None; 2]), Vec::new(), [None; 2]);
        let (mut start, mut digits) = (0, itoa::Buffer::new());
        for end in memchr::memchr_iter(b'\n', text).chain([text.len(); 2]) {
            let line = text.get(start..end).unwrap_or_default();
            let after = |words: &[u8]| {
                let rest = line.strip_prefix(words)?.strip_prefix(b" ")?;
                Some(Span::new(end - rest.len(), end))
            };
            if let Some(row) = after(digits.format(rows.len() + 1).as_bytes()) {
                rows.push(row);
            } else {
                if !rows.is_empty() {
                    let series = (std::mem::take(&mut rows), std::mem::take(&mut shared));
                    best = if series.0.len() > 1 { series } else { best };
                }
                rows.extend(after(b"1"));
                shared[0] = after(b"Every item starts with:").or(shared[0]);
                shared[1] = after(b"Every item ends with:").or(shared[1]);
            }
            start = end + 1;
        }
        RequestRows::Lines(best.0, best.1)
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
