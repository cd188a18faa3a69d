"""What servers really answer, and what cfl makes of it."""

import pytest

from cfl.policies.backends.server.answers import answer_of, cached_answers
from cfl.policies.backends.server.failures import (
    CHECK_KEY,
    CHECK_MODEL,
    LOWER_LIMIT,
    MODERATED,
    ONLY_THOUGHTS,
    SILENT,
    SPENT,
    TOO_LONG,
    UNUSABLE,
    Kind,
    failure_of,
)

SENT = {"temperature": 1.0, "logprobs": True, "max_tokens": 4096, "seed": 1, "n": 8}
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def error(message, **more):
    return {"error": {"message": message, **more}}


def gemini_quota(name):
    return [
        error(QUOTA, status="RESOURCE_EXHAUSTED", details=[{"violations": [{"quotaId": name}]}])
    ]


def over(context):
    return error(
        f"'max_tokens' or 'max_completion_tokens' is too large: 4096. This model's maximum context "
        f"length is {context} tokens and your request has 9000 input tokens."
    )


LASTING = [
    (429, error(QUOTA, type="insufficient_quota"), SPENT),
    (429, gemini_quota("GenerateRequestsPerDayPerProject"), SPENT),
    (400, error("Your credit balance is too low to access the Anthropic API."), SPENT),
    (402, error("This request requires more credits, or fewer max_tokens."), SPENT),
    (200, error("Insufficient credits", code=402), SPENT),
    (400, [error("API key not valid. Please pass a valid API key.")], CHECK_KEY),
    (401, {"error": "Unauthorized"}, CHECK_KEY),
    (404, "<html>Not found</html>", CHECK_MODEL),
    (400, over(2048), LOWER_LIMIT),
    (
        400,
        error("max_tokens is too large: 4096. This model supports at most 2048 completion tokens"),
        LOWER_LIMIT,
    ),
    (
        400,
        error("Invalid max_tokens value, the valid range of max_tokens is [1, 2048]"),
        LOWER_LIMIT,
    ),
    (
        500,
        error("model requires more system memory (5 GiB) than is available"),
        "Serve a smaller model.",
    ),
]
REFUSED_SOURCES = [
    (400, error("The response was filtered.", code="content_filter", param="prompt"), MODERATED),
    (400, error("Invalid prompt: your prompt was flagged.", code="invalid_prompt"), MODERATED),
    (
        403,
        error("m requires moderation", metadata={"flagged_input": "logprobs per day"}),
        MODERATED,
    ),
    (400, over(8192), TOO_LONG),
    (400, error("prompt is too long: 210000 tokens > 200000 maximum"), TOO_LONG),
    (
        400,
        error("request (9000 tokens) exceeds the available context size (2048 tokens)"),
        TOO_LONG,
    ),
    (
        400,
        [error("The input token count (9) exceeds the maximum number of tokens allowed (8).")],
        TOO_LONG,
    ),
    (
        429,
        error("Request too large for m on tokens per min (TPM): Limit 30000, Requested 30601."),
        TOO_LONG,
    ),
    (413, "Payload Too Large", TOO_LONG),
    (500, error("Failed to parse input at pos 3: a seed"), UNUSABLE),
]
REFUSED_PARAMETERS = [
    (403, error("You are not allowed to request logprobs from this model"), {"logprobs": None}),
    (
        400,
        [error('Unknown name "logprobs": no field.\nUnknown name "seed"')],
        {"logprobs": None, "seed": None},
    ),
    (400, [error("Logprobs is not enabled for models/m")], {"logprobs": None}),
    (400, error("Unsupported value: 'temperature' does not support 0.5."), {"temperature": None}),
    (
        400,
        error("'max_tokens' is not supported. Use 'max_completion_tokens'."),
        {"max_tokens": "max_completion_tokens"},
    ),
    (422, {"message": {"detail": [{"loc": ["body", "seed"], "input": SENT}]}}, {"seed": None}),
    (400, [error("Multiple candidates is not enabled for this model")], {"n": None}),
    (500, error("Only one completion choice is allowed"), {"n": None}),
]
PASSING = [
    (429, gemini_quota("GenerateRequestsPerMinutePerProject")),
    (429, error("Requests have exceeded token rate limit. See aka.ms/oai/quotaincrease")),
    (200, error("The provider is rate limited.", code=429)),
    (200, {"error": "upstream timed out"}),
    (402, error("Busy", metadata={"limit_source": "openrouter_in_flight_budget"})),
    (503, error("Loading model")),
    (529, error("Overloaded")),
    (500, error("Context size has been exceeded.")),
]


@pytest.mark.parametrize(
    ("status", "body", "kind", "advice"),
    [(*row[:2], Kind.LASTING, row[2]) for row in LASTING]
    + [(*row[:2], Kind.REFUSED_SOURCE, row[2]) for row in REFUSED_SOURCES],
)
def test_a_failure_that_waiting_cannot_mend_is_named(status, body, kind, advice):
    failure = failure_of(status, body, SENT)
    assert (failure.kind, failure.advice) == (kind, advice)


@pytest.mark.parametrize(("status", "body", "renamed"), REFUSED_PARAMETERS)
def test_a_refused_parameter_is_found(status, body, renamed):
    assert failure_of(status, body, SENT).renamed == renamed


@pytest.mark.parametrize(("status", "body"), PASSING)
def test_a_passing_fault_is_tried_again(status, body):
    assert failure_of(status, body, SENT).kind is Kind.PASSING


def choice(content, ending="stop", **more):
    return {"finish_reason": ending, "message": {"role": "assistant", "content": content, **more}}


@pytest.mark.parametrize(
    ("written", "text", "cause"),
    [
        (
            choice(
                [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "T"}]},
                    {"type": "text", "text": "A"},
                ]
            ),
            "A",
            None,
        ),
        (choice("T</think>\nA", "eos"), "A", None),
        (choice('[{"role": "user"}]'), '[{"role": "user"}]', None),
        (choice("<think>T", "length"), "", ONLY_THOUGHTS),
        (choice(None, "length", reasoning_content="T"), "", ONLY_THOUGHTS),
        ({"finish_reason": "content_filter: RECITATION"}, "", MODERATED),
        (choice([{"type": "refusal", "refusal": "No."}]), "", MODERATED),
        (choice(None, "tool_calls", tool_calls=[{"id": "1"}]), "", UNUSABLE),
        (choice(" "), "", SILENT),
    ],
)
def test_a_choice_gives_its_answer_or_the_cause(written, text, cause):
    answer = answer_of(written, "source")
    assert (answer.text, answer.cause) == (text, cause)


def test_only_the_answers_own_tokens_count_and_none_by_9999():
    steps = {"<think>": 0, "T": -5, "</think>": 0, "A": -1, " b": -9999.0, " c": None}
    logprobs = {"content": [{"token": token, "logprob": value} for token, value in steps.items()]}
    answer = answer_of(choice("A b c", reasoning="T") | {"logprobs": logprobs}, "source")
    assert (answer.log_prob, answer.tokens) == (-41, 3)


def test_failures_that_an_earlier_version_cached_are_dropped():
    stored = [
        ["", False, None, 0],
        ["par", True, -1, 1],
        ["<think>T</think>A", False, -10_000.5, 4],
    ]
    assert [(one.text, one.log_prob) for one in cached_answers(stored, "x")] == [("A", -21.5)]
