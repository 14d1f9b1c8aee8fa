//! The lines that other tools write, as a table. To read one more tool's, add an entry.

use crate::members::Member;

/// Where a tool puts each part of a call. Each field lists the paths to try: see [`Member::at`].
pub struct Log {
    /// The members that every line has, and that no provider's line has all of.
    marks: &'static [&'static str],
    pub id: &'static [&'static str],
    pub request: &'static [&'static str],
    pub error: &'static [&'static str],
    /// A whole reply in some other known form. Where there is none, the fields below serve.
    pub reply: &'static [&'static str],
    pub text: &'static [&'static str],
    /// A list that holds calls of tools, and where the arguments are in each.
    pub calls: &'static [&'static str],
    pub arguments: &'static [&'static str],
    pub finish: &'static [&'static str],
    pub input_tokens: &'static [&'static str],
    pub output_tokens: &'static [&'static str],
}

const BLANK: Log = Log {
    marks: &[],
    id: &[],
    request: &[],
    error: &[],
    reply: &[],
    text: &[],
    calls: &[],
    arguments: &[],
    finish: &[],
    input_tokens: &[],
    output_tokens: &[],
};

static LOGS: [Log; 7] = [
    // Bedrock's batches
    Log {
        marks: &["modelInput"],
        id: &["recordId"],
        request: &["modelInput"],
        error: &["error"],
        reply: &["modelOutput"],
        ..BLANK
    },
    // Bedrock's Converse, and Nova
    Log {
        marks: &["stopReason", "output"],
        text: &["output/message/content"],
        calls: &["output/message/content"],
        arguments: &["toolUse/input"],
        finish: &["stopReason"],
        input_tokens: &["usage/inputTokens"],
        output_tokens: &["usage/outputTokens"],
        ..BLANK
    },
    // Ollama's chat and generate
    Log {
        marks: &["done_reason", "model"],
        text: &["message/content", "response"],
        calls: &["message/tool_calls"],
        arguments: &["function/arguments"],
        finish: &["done_reason"],
        input_tokens: &["prompt_eval_count"],
        output_tokens: &["eval_count"],
        ..BLANK
    },
    // LiteLLM
    Log {
        marks: &["error_str", "response"],
        id: &["id"],
        request: &[""],
        error: &["error_str"],
        reply: &["response"],
        text: &["response"],
        ..BLANK
    },
    // Curator
    Log {
        marks: &["generic_request"],
        request: &["generic_request"],
        error: &["response_errors"],
        reply: &["raw_response"],
        text: &["response_message"],
        finish: &["finish_reason"],
        ..BLANK
    },
    // LLMR's audit log
    Log {
        marks: &["ts", "kind", "request"],
        id: &["response_id"],
        request: &["request"],
        error: &["error"],
        text: &["text"],
        finish: &["finish_reason"],
        input_tokens: &["usage/sent"],
        output_tokens: &["usage/rec"],
        ..BLANK
    },
    // OpenTelemetry's spans, with the attributes of OpenLLMetry
    Log {
        marks: &["attributes", "name"],
        id: &["attributes/gen_ai.response.id"],
        text: &["attributes/gen_ai.completion.0.content"],
        finish: &["attributes/gen_ai.completion.0.finish_reason"],
        input_tokens: &[
            "attributes/gen_ai.usage.input_tokens",
            "attributes/gen_ai.usage.prompt_tokens",
        ],
        output_tokens: &[
            "attributes/gen_ai.usage.output_tokens",
            "attributes/gen_ai.usage.completion_tokens",
        ],
        ..BLANK
    },
];

impl Log {
    pub fn of(line: Member) -> Option<&'static Log> {
        LOGS.iter()
            .find(|log| log.marks.iter().all(|mark| line.has(mark)))
    }
}
