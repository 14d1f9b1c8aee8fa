//! Recognising a provider's reply, alone or inside a line of batch output.
//!
//! | Line | The reply is at | A failure is at |
//! |---|---|---|
//! | OpenAI, Groq, Azure | `response.body` | `error`, `response.body.error` |
//! | Anthropic | `result.message` | `result.error`, `result.type` |
//! | Gemini, Vertex | `response` | `error`, `status` |
//! | A plain body | the top | `error` |
//!
//! Other tools' lines are in [`crate::logs`].

use rowpack_core::json::{Style, Type};

use crate::logs::Log;
use crate::members::Member;
use crate::values::write_spaced;

/// Why a model stopped, in any provider's words: gateways pass them on in another's dialect.
#[rustfmt::skip]
const ENDINGS: [(&str, &[&str]); 4] = [
    ("stop", &["stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed",
               "tool_calls", "tool_use", "function_call"]),
    ("length", &["length", "model_length", "max_tokens", "max_output_tokens", "repetition",
                 "model_context_window_exceeded", "continuation"]),
    ("refusal", &["refusal", "content_filter", "content_filtered", "guardrail_intervened",
                  "sensitive", "safety", "recitation", "blocklist", "prohibited_content", "spii",
                  "model_armor", "escalation", "language"]),
    ("error", &["abort", "network_error", "other", "malformed_response", "malformed_function_call",
                "unexpected_tool_call"]),
];

const NO_REASON: [&str; 3] = ["", "null", "finish_reason_unspecified"];

/// The forms that the body of a reply comes in.
#[derive(Clone, Copy)]
enum Dialect {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Other(&'static Log),
}

/// A line taken apart. It has a reply, a failure, or both.
pub struct Stored<'a> {
    pub id: Member<'a>,
    /// The body of its request, if the line has that too.
    pub request: Member<'a>,
    body: Member<'a>,
    dialect: Option<Dialect>,
    failure: Option<Failure<'a>>,
}

/// One of the answers that a request was given.
pub struct Choice<'a> {
    body: Member<'a>,
    own: Member<'a>,
    /// Nothing if it failed.
    dialect: Option<Dialect>,
    failure: Option<Failure<'a>>,
}

#[derive(Clone, Copy)]
enum Failure<'a> {
    /// The provider's own error, as an object or a string.
    Stated(Member<'a>),
    /// Our words, and a value of the provider's to follow them.
    Implied(&'static str, Member<'a>),
}

impl<'a> Stored<'a> {
    pub fn recognise(line: Member<'a>) -> Option<Self> {
        Self::logged(line).or_else(|| Self::as_provided(line))
    }

    fn logged(line: Member<'a>) -> Option<Self> {
        let log = Log::of(line)?;
        let (inner, error) = (line.at(log.reply), line.at(log.error));
        let error = error.first().or(error);
        let has_failed = error.is_a(Type::Object) || !error.word().is_empty();
        let mut stored = Self::recognise(inner).unwrap_or(Stored {
            id: Member(None),
            request: Member(None),
            body: line,
            dialect: line
                .at(log.text)
                .or(line.at(log.finish))
                .0
                .map(|_| Dialect::Other(log)),
            failure: None,
        });
        stored.id = line.at(log.id).or(stored.id);
        stored.request = line.at(log.request);
        stored.failure = has_failed
            .then_some(Failure::Stated(error))
            .or(stored.failure);
        (stored.dialect.is_some() || stored.failure.is_some()).then_some(stored)
    }

    fn as_provided(line: Member<'a>) -> Option<Self> {
        let (response, result) = (line.get("response"), line.get("result"));
        let body = response
            .get("body")
            .or(response)
            .or(result.get("message"))
            .or(line);
        let other = || Log::of(body).filter(|log| body.at(log.text).exists());
        let dialect = Dialect::of(body).or_else(|| other().map(Dialect::Other));
        let is_batch = line.request_id().exists() || line.get("request").exists();
        let is_stated =
            |error: &Member| error.is_a(Type::Object) || is_batch && !error.word().is_empty();
        let errors = [line.get("error"), body.get("error"), result.get("error")];
        let (status, code) = (line.get("status"), response.get("status_code"));
        let failure = if let Some(error) = errors.into_iter().find(is_stated) {
            Some(Failure::Stated(error))
        } else if dialect.is_some() || !is_batch {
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
        (dialect.is_some() || failure.is_some()).then(|| Stored {
            id: line.request_id().or(line.any(&["id", "responseId"])),
            request: line.get("request"),
            body,
            dialect,
            failure,
        })
    }

    /// Whether it is more than an error, which any JSON might have.
    pub fn has_body(&self) -> bool {
        self.dialect.is_some()
    }

    /// There is at least one.
    pub fn choices(&self) -> impl Iterator<Item = Choice<'a>> {
        let all = match self.dialect.filter(|_| self.failure.is_none()) {
            Some(Dialect::Chat) => self.body.get("choices"),
            Some(Dialect::Gemini) => self.body.get("candidates"),
            _ => Member(None),
        };
        let each = std::iter::once(all.first()).chain(all.elements().skip(1));
        each.map(|own| {
            let failure = self
                .failure
                .or_else(|| self.dialect?.failure(self.body, own));
            Choice {
                body: self.body,
                own,
                dialect: self.dialect.filter(|_| failure.is_none()),
                failure,
            }
        })
    }

    /// The tokens in and out, for all its choices.
    pub fn tokens(&self) -> [Option<i64>; 2] {
        self.dialect
            .map_or([None; 2], |dialect| dialect.tokens(self.body))
    }

    /// The tokens out with thinking and without, if it has just one choice to own them.
    pub fn written(&self) -> Option<[i64; 2]> {
        let all = self.tokens()[1].filter(|_| self.choices().count() == 1)?;
        let thinking = self.body.at(&[
            "usage/completion_tokens_details/reasoning_tokens",
            "usage/output_tokens_details/reasoning_tokens",
            "usageMetadata/thoughtsTokenCount",
            "usage_metadata/thoughts_token_count",
        ]);
        Some([all, all - thinking.count()])
    }
}

impl Choice<'_> {
    /// Appends its answer: the arguments of the tools that it calls, or else its text.
    pub fn append_answer(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let Some(dialect) = self.dialect else { return };
        dialect.each_call(self.body, self.own, |arguments| {
            let Some(arguments) = arguments.0 else { return };
            out.extend((out.len() > start).then_some(b'\n'));
            match arguments.is_string() {
                true => arguments.append_content(out),
                false => write_spaced(arguments, out),
            }
        });
        if out.len() == start {
            dialect.append_text(self.body, self.own, out);
        }
    }

    pub fn append_error(&self, out: &mut Vec<u8>) {
        self.failure.inspect(|failure| failure.append(out));
    }

    pub fn finish(&self) -> Option<&'static str> {
        self.dialect?.finish(self.body, self.own)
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
                let message = error.any(&["message", "errorMessage"]).or(error);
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
    fn failure<'a>(self, body: Member<'a>, choice: Member<'a>) -> Option<Failure<'a>> {
        let reason = match self {
            Dialect::Chat
                if choice.get("error").is_a(Type::Object)
                    || !choice.get("error").word().is_empty() =>
            {
                return Some(Failure::Stated(choice.get("error")));
            }
            Dialect::Chat if !choice.exists() => {
                return Some(Failure::Implied("the reply has no choices", choice));
            }
            Dialect::Chat => choice.get("finish_reason"),
            Dialect::Responses => body.get("status"),
            Dialect::Gemini => choice.get("finishReason"),
            Dialect::Anthropic | Dialect::Other(_) => return None,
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

    /// Gives `take` the arguments of each call of a tool of the user's.
    fn each_call(self, body: Member, choice: Member, take: impl FnMut(Member)) {
        let message = choice.get("message");
        let (items, kind, paths): (_, _, &[_]) = match self {
            Dialect::Chat if message.get("function_call").exists() => {
                (message.get("function_call"), "", &["arguments"])
            }
            Dialect::Chat => (
                message.get("tool_calls"),
                "",
                &["function/arguments", "custom/input"],
            ),
            Dialect::Responses => (body.get("output"), "function_call", &["arguments"]),
            Dialect::Anthropic => (body.get("content"), "tool_use", &["input"]),
            Dialect::Gemini => (
                choice.get("content").get("parts"),
                "",
                &["functionCall/args", "function_call/args"],
            ),
            Dialect::Other(log) => (body.at(log.calls), "", log.arguments),
        };
        let is_call = |item: &Member| kind.is_empty() || item.get("type").is(kind);
        items
            .one_or_more()
            .filter(is_call)
            .map(|call| call.at(paths))
            .for_each(take);
    }

    /// Appends the reply's text, without the parts that are marked as thinking.
    fn append_text(self, body: Member, choice: Member, out: &mut Vec<u8>) {
        match self {
            Dialect::Chat => {
                let content = choice.get("message").get("content");
                content.or(choice.get("text")).append_text(out);
            }
            Dialect::Other(log) => body.at(log.text).append_text(out),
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
            Dialect::Gemini => choice.get("content").get("parts").append_text(out),
        }
    }

    /// Why the reply ended, in the words that a run uses. Nothing if it does not say.
    fn finish(self, body: Member, choice: Member) -> Option<&'static str> {
        let (is_refused, reason) = match self {
            Dialect::Other(log) => (false, body.at(log.finish)),
            Dialect::Chat => {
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
                let reason = choice.any(&["finishReason", "finish_reason"]);
                (
                    feedback.any(&["blockReason", "block_reason"]).exists(),
                    reason,
                )
            }
        };
        let is_it = |word: &&str| reason.word().eq_ignore_ascii_case(word.as_bytes());
        let known = ENDINGS.iter().find(|(_, words)| words.iter().any(is_it));
        match known {
            _ if is_refused => Some("refusal"),
            Some((ending, _)) => Some(ending),
            None => (!NO_REASON.iter().any(is_it)).then_some("other"),
        }
    }

    /// The tokens in and out, counting cached ones and thinking.
    fn tokens(self, body: Member) -> [Option<i64>; 2] {
        let usage = body.any(&["usage", "usageMetadata", "usage_metadata"]);
        let sum = |names: &[&str]| {
            names
                .iter()
                .map(|name| usage.get(name).count())
                .sum::<i64>()
        };
        let (input, output) = match self {
            Dialect::Other(log) => {
                let count = |paths| {
                    Some(body.at(paths))
                        .filter(|it| it.exists())
                        .map(Member::count)
                };
                return [count(log.input_tokens), count(log.output_tokens)];
            }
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
        };
        [input, output].map(|count| usage.exists().then_some(count))
    }
}
