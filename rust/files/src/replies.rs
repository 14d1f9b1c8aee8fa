//! Recognising a provider's reply, alone or inside a line of batch output.
//!
//! | Line | The reply is at | A failure is at |
//! |---|---|---|
//! | OpenAI, Groq, Azure | `response.body` | `error`, `response.body.error` |
//! | Anthropic | `result.message` | `result.error`, `result.type` |
//! | Gemini, Vertex | `response` | `error`, `status` |
//! | A plain body | the top | `error` |

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use rowpack_columns::Strings;
use rowpack_core::json::{Style, Type, Value};

use crate::members::{Member, push_written};
use crate::requests::append_prompt;

/// The forms that the body of a reply comes in.
#[derive(Clone, Copy)]
enum Dialect {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

/// A line taken apart. It has a reply, a failure, or both.
struct Line<'a> {
    body: Member<'a>,
    dialect: Option<Dialect>,
    failure: Option<Failure<'a>>,
}

enum Failure<'a> {
    /// The provider's own error, as an object or a string.
    Stated(Member<'a>),
    /// Our words, and a value of the provider's to follow them.
    Implied(&'static str, Member<'a>),
}

impl<'a> Line<'a> {
    fn recognise(line: Member<'a>) -> Option<Self> {
        let (response, result) = (line.get("response"), line.get("result"));
        let body = response
            .get("body")
            .or(response)
            .or(result.get("message"))
            .or(line);
        let dialect = Dialect::of(body);
        let is_batch = line.request_id().exists() || line.get("request").exists();
        let is_stated =
            |error: &Member| error.is_a(Type::Object) || is_batch && !error.word().is_empty();
        let errors = [
            line.get("error"),
            body.get("error"),
            result.get("error"),
            body.get("choices").first().get("error"),
        ];
        let (status, code) = (line.get("status"), response.get("status_code"));
        let failure = if let Some(error) = errors.into_iter().find(is_stated) {
            Some(Failure::Stated(error))
        } else if dialect.is_some() {
            dialect.and_then(|dialect| dialect.failure(body))
        } else if !is_batch {
            None
        } else if status.is_a(Type::Object)
            || line.get("request").exists() && !status.word().is_empty()
        {
            Some(Failure::Stated(status))
        } else if line.get("code").exists() && line.get("message").exists() {
            Some(Failure::Stated(line))
        } else if code.count() >= 300 {
            Some(Failure::Implied("HTTP ", code))
        } else if matches!(
            result.get("type").word(),
            b"canceled" | b"expired" | b"errored"
        ) {
            Some(Failure::Implied(
                "the request ended as ",
                result.get("type"),
            ))
        } else {
            None
        };
        (dialect.is_some() || failure.is_some()).then_some(Line {
            body,
            dialect,
            failure,
        })
    }
}

impl Failure<'_> {
    fn append(&self, out: &mut Vec<u8>) {
        match *self {
            Failure::Implied(words, detail) => {
                out.extend(words.bytes());
                detail.0.inspect(|detail| detail.append_content(out));
            }
            Failure::Stated(outer) => {
                // Anthropic wraps one error in another, and Azure may put one in `message`.
                let error = outer
                    .get("error")
                    .or(outer.get("message").get("error"))
                    .or(outer);
                let message = error.get("message").or(error);
                let codes = ["code", "status", "type"].map(|name| error.get(name));
                if let Some(code) = codes.iter().find(|code| !code.word().is_empty()) {
                    code.append_string(out);
                    out.extend(b": ");
                }
                if message.word().is_empty() {
                    error.0.inspect(|error| error.write(Style::default(), out));
                } else {
                    message.append_string(out);
                }
            }
        }
    }
}

impl Dialect {
    fn of(body: Member) -> Option<Self> {
        let choices = body.get("choices");
        let gemini = [
            "usageMetadata",
            "usage_metadata",
            "promptFeedback",
            "prompt_feedback",
        ];
        if choices
            .first()
            .any(&["message", "text", "finish_reason"])
            .exists()
            || choices.is_a(Type::Array) && body.get("usage").exists()
        {
            Some(Dialect::Chat)
        } else if body
            .get("candidates")
            .first()
            .any(&["content", "finishReason", "finish_reason"])
            .exists()
            || body.any(&gemini).exists()
        {
            Some(Dialect::Gemini)
        } else if body.get("content").is_a(Type::Array) {
            let is_message = body.get("type").is("message") || body.get("stop_reason").exists();
            (is_message || body.get("content").first().get("type").exists())
                .then_some(Dialect::Anthropic)
        } else {
            let is_response = body.get("object").is("response")
                || body.get("output").first().get("type").exists();
            is_response.then_some(Dialect::Responses)
        }
    }

    /// A failure that a body shows without an `error`.
    fn failure(self, body: Member) -> Option<Failure> {
        let choice = body.get("choices").first();
        let reason = match self {
            Dialect::Chat if !choice.exists() => {
                return Some(Failure::Implied("the reply has no choices", choice));
            }
            Dialect::Chat => choice.get("finish_reason"),
            Dialect::Responses => body.get("status"),
            Dialect::Gemini => body.get("candidates").first().get("finishReason"),
            Dialect::Anthropic => return None,
        };
        matches!(
            reason.word(),
            b"error"
                | b"insufficient_system_resource"
                | b"failed"
                | b"cancelled"
                | b"PUP_LIMITED_DISABLED"
        )
        .then_some(Failure::Implied("the model stopped with ", reason))
    }

    /// Appends the reply's text, without the parts that are marked as thinking.
    fn append_text(self, body: Member, out: &mut Vec<u8>) {
        match self {
            Dialect::Chat => {
                let choice = body.get("choices").first();
                choice
                    .get("message")
                    .get("content")
                    .or(choice.get("text"))
                    .append_text(out);
            }
            Dialect::Responses => {
                let is_answer = |item: &Member| {
                    item.get("type").is("message") && !item.get("phase").is("commentary")
                };
                for item in body.get("output").elements().filter(is_answer) {
                    item.get("content").append_text(out);
                }
            }
            Dialect::Anthropic if body.get("stop_reason").is("schema_enforcement_failed") => {}
            Dialect::Anthropic => body.get("content").append_text(out),
            Dialect::Gemini => body
                .get("candidates")
                .first()
                .get("content")
                .get("parts")
                .append_text(out),
        }
    }

    /// Why the reply ended, in the words that a run uses. Nothing if it does not say.
    fn finish(self, body: Member) -> Option<&'static str> {
        let (is_refused, reason) = match self {
            Dialect::Chat => {
                let choice = body.get("choices").first();
                let refusal = choice.get("message").get("refusal");
                (!refusal.word().is_empty(), choice.get("finish_reason"))
            }
            Dialect::Responses => {
                let mut parts = body
                    .get("output")
                    .elements()
                    .flat_map(|item| item.get("content").elements());
                let reason = body
                    .get("incomplete_details")
                    .get("reason")
                    .or(body.get("status"));
                (parts.any(|part| part.get("type").is("refusal")), reason)
            }
            Dialect::Anthropic => (false, body.get("stop_reason")),
            Dialect::Gemini => {
                let feedback = body.any(&["promptFeedback", "prompt_feedback"]);
                let reason = body
                    .get("candidates")
                    .first()
                    .any(&["finishReason", "finish_reason"]);
                (
                    feedback.any(&["blockReason", "block_reason"]).exists(),
                    reason,
                )
            }
        };
        Some(match reason.word() {
            _ if is_refused => "refusal",
            b"" => return None,
            b"stop" | b"eos" | b"completed" | b"end_turn" | b"stop_sequence" | b"STOP" => "stop",
            b"length" | b"model_length" | b"max_output_tokens" | b"max_tokens" => "length",
            b"model_context_window_exceeded" | b"MAX_TOKENS" | b"CONTINUATION" => "length",
            b"repetition" => "length",
            b"sensitive" | b"LANGUAGE" => "refusal",
            b"abort" | b"network_error" | b"OTHER" | b"MALFORMED_RESPONSE" => "error",
            b"content_filter" | b"refusal" | b"SAFETY" | b"RECITATION" | b"BLOCKLIST" => "refusal",
            b"PROHIBITED_CONTENT" | b"SPII" | b"MODEL_ARMOR" | b"ESCALATION" => "refusal",
            _ => "other",
        })
    }

    /// The tokens in and out, counting cached ones and thinking.
    fn tokens(self, body: Member) -> Option<(i64, i64)> {
        let usage = body.any(&["usage", "usageMetadata", "usage_metadata"]);
        let sum = |names: &[&str]| {
            names
                .iter()
                .map(|name| usage.get(name).count())
                .sum::<i64>()
        };
        usage.exists().then(|| match self {
            Dialect::Chat => {
                // xAI and Gemini leave reasoning out of completion_tokens.
                let input = sum(&["prompt_tokens"]);
                (
                    input,
                    sum(&["completion_tokens"]).max(sum(&["total_tokens"]) - input),
                )
            }
            Dialect::Responses | Dialect::Anthropic => (
                sum(&[
                    "input_tokens",
                    "cache_read_input_tokens",
                    "cache_creation_input_tokens",
                ]),
                sum(&["output_tokens"]),
            ),
            Dialect::Gemini => (
                sum(&["promptTokenCount", "prompt_token_count"]),
                sum(&["candidatesTokenCount", "candidates_token_count"])
                    + sum(&["thoughtsTokenCount", "thoughts_token_count"]),
            ),
        })
    }
}

/// The columns of replies, under construction.
#[derive(Default)]
pub struct ReplyColumns {
    pub text: Strings,
    id: Strings,
    finish: Strings,
    error: Strings,
    tokens: Vec<Option<(i64, i64)>>,
    prompt: Strings,
}

impl ReplyColumns {
    /// Adds a line, unless its shape is unknown.
    pub fn push(&mut self, line: Value) -> bool {
        let line = Member(Some(line));
        let Some(Line {
            body,
            dialect,
            failure,
        }) = Line::recognise(line)
        else {
            return false;
        };
        let answered = dialect.filter(|_| failure.is_none());
        push_written(&mut self.text, |out| {
            answered.inspect(|dialect| dialect.append_text(body, out));
        });
        push_written(&mut self.error, |out| {
            failure.inspect(|failure| failure.append(out));
        });
        push_written(&mut self.prompt, |out| {
            append_prompt(line.get("request"), out)
        });
        line.request_id()
            .or(line.any(&["id", "responseId"]))
            .push_to(&mut self.id);
        self.finish.push(
            answered
                .and_then(|dialect| dialect.finish(body))
                .map(str::as_bytes),
        );
        self.tokens
            .push(dialect.and_then(|dialect| dialect.tokens(body)));
        true
    }

    pub fn finish(self) -> Vec<(&'static str, ArrayRef)> {
        let tokens = |side: fn((i64, i64)) -> i64| -> ArrayRef {
            Arc::new(
                self.tokens
                    .iter()
                    .map(|pair| pair.map(side))
                    .collect::<Int64Array>(),
            )
        };
        vec![
            ("input_tokens", tokens(|pair| pair.0)),
            ("output_tokens", tokens(|pair| pair.1)),
            ("text", self.text.into_array()),
            ("id", self.id.into_array()),
            ("finish", self.finish.into_array()),
            ("error", self.error.into_array()),
            ("prompt", self.prompt.into_array()),
        ]
    }
}
