"""Calls models through the official clients, or verifies webhooks, and reports in JSON."""

import json
import sys
from decimal import Decimal

import anthropic
import openai
from genai_prices import Usage, calc_price
from standardwebhooks import Webhook


def from_openai(url, key, model, usage):
    body = {"choices": [], "model": model, "usage": usage}
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
    used = client.chat.completions.create(
        model=model, messages=[], extra_headers={"X-Body": json.dumps(body)}
    ).usage
    cached = used.prompt_tokens_details.cached_tokens
    tokens = Usage(
        input_tokens=used.prompt_tokens,
        cache_read_tokens=cached,
        output_tokens=used.completion_tokens,
    )
    return calc_price(tokens, model_ref=model, provider_id="openai").total_price


def from_anthropic(url, key, model):
    client = anthropic.Anthropic(base_url=url, api_key=key)
    with client.messages.stream(model=model, max_tokens=100, messages=[]) as stream:
        used = stream.get_final_message().usage
    tokens = Usage(
        input_tokens=used.input_tokens + used.cache_read_input_tokens,
        cache_read_tokens=used.cache_read_input_tokens,
        output_tokens=used.output_tokens,
    )
    return calc_price(tokens, model_ref=model, provider_id="anthropic").total_price


def call_models(url, key):
    usage = {
        "prompt_tokens": 12345,
        "prompt_tokens_details": {"cached_tokens": 10240},
        "completion_tokens": 678,
        "completion_tokens_details": {"reasoning_tokens": 512},
    }
    totals = {
        "gpt-5": sum(from_openai(url, key, "gpt-5", usage) for _ in range(3)),
        "claude-sonnet-4-5": from_anthropic(url, key, "claude-sonnet-4-5"),
    }
    try:
        from_anthropic(url, "not-a-key", "claude-sonnet-4-5")
    except anthropic.AuthenticationError:
        return [[model, f"{Decimal(total).normalize():f}"] for model, total in totals.items()]


def verify(secret, calls):
    return [Webhook(secret).verify(call["body"], call["headers"])["data"]["threshold"] for call in json.loads(calls)]


print(json.dumps({"models": call_models, "verify": verify}[sys.argv[1]](*sys.argv[2:])))
