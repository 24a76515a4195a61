"""The inputs that the checks use."""

Chat = list[dict[str, str]]

QUESTION = "What is the capital of France? Answer in one short sentence."
OPENING = "The capital of France is"

CHATS: list[Chat] = [
    [{"role": "user", "content": QUESTION}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": 'Translate "déjà vu" <b>& {{ this }}</b>\ninto 日本語.'},
        {"role": "assistant", "content": "既視感"},
        {"role": "user", "content": "Thanks!"},
    ],
]

TEXTS = [
    OPENING,
    "It's 5 o'clock, isn't it? Don't ask me , I 'm not sure .",
    "one  two   three    four ",
    "  leading spaces",
    "In 2024, 3.14159 × 1,000,000 = 3141590; x =   42",  # noqa: RUF001
    "café naïve Straße Łódź e\u0301 привет",
    "你好，世界。こんにちは 안녕하세요",  # noqa: RUF001
    "👍🏽 🎉 👨\u200d👩\u200d👧",
    "def area(r):\n\tif r < 0:\n        return None\n\n    return 3.14 * r ** 2\n",
    "line one\r\nline two\n\n\nline three",
    "",
]
PAIR = ["Where do penguins live?", "Most penguins live in the southern hemisphere."]
SHORT_TEXT = 200
_LONGEST_PROBE_TOKENS = 140_000


def overlong_text(model_max_length: object) -> str:
    """Longer than the tokenizer's stated limit, where a converter may cut a prompt and say nothing."""
    limit = model_max_length if isinstance(model_max_length, int) else 0
    lines = (limit if 0 < limit <= _LONGEST_PROBE_TOKENS else 8192) // 8 + 2
    return "one two three four five six seven eight.\n" * lines
