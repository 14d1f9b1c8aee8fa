//! Recognising a line of a provider's batch input, and finding the text that holds its rows.

use arrow_array::ArrayRef;
use rowpack_columns::Strings;
use rowpack_core::PackedRows;
use rowpack_core::chars::trim;
use rowpack_core::json::Value;

use crate::members::{Member, push_written};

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
    if !PackedRows::find(&out[start..]).rows.is_empty() {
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
    let found = PackedRows::find(&out[end..]);
    if found.rows.len() > 1 && found.is_payload_ending(&out[end..]) {
        out.drain(start..end);
    } else {
        out.truncate(end);
    }
}

/// The columns of requests, under construction.
#[derive(Default)]
pub struct RequestColumns {
    id: Strings,
    prompt: Strings,
}

impl RequestColumns {
    /// Adds a line, unless it has no id or its shape is unknown.
    pub fn push(&mut self, line: Value) -> bool {
        let line = Member(Some(line));
        let (id, body) = (
            line.request_id(),
            line.any(&["body", "params", "request"]).or(line),
        );
        let is_request = id.exists() && body.any(&TURNS).exists();
        if is_request {
            id.push_to(&mut self.id);
            push_written(&mut self.prompt, |out| append_prompt(body, out));
        }
        is_request
    }

    pub fn finish(self) -> Vec<(&'static str, ArrayRef)> {
        vec![
            ("id", self.id.into_array()),
            ("prompt", self.prompt.into_array()),
        ]
    }
}
