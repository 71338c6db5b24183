"""Streams from the gateway at the first argument until a budget is gone, and reports in JSON."""

import json
import sys

import anthropic
import openai

URL = sys.argv[1]
MESSAGES = [{"role": "user", "content": "Hello"}]


def from_openai(model):
    client = openai.OpenAI(base_url=f"{URL}/v1", api_key="openai")
    stream = client.chat.completions.create(
        model=model, messages=MESSAGES, stream=True, stream_options={"include_usage": True}
    )
    return "".join(choice.delta.content for chunk in stream for choice in chunk.choices)


def from_anthropic(model):
    client = anthropic.Anthropic(base_url=URL, api_key="anthropic")
    with client.messages.stream(model=model, messages=MESSAGES, max_tokens=100) as stream:
        return stream.get_final_text()


report = {}
for sdk, complete in [(openai, from_openai), (anthropic, from_anthropic)]:
    result = report[sdk.__name__] = {"texts": [complete(model) for model in ["brief", "brief", "long"]]}
    try:
        complete("long")
    except sdk.RateLimitError as error:
        result["error"] = str(error)
print(json.dumps(report))
