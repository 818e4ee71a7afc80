#!/usr/bin/env python3
"""Rewrite the bundled price table from the genai-prices package.

pip install --upgrade genai-prices && scripts/refresh_prices.py
"""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, Provider, StartDateConstraint, TieredPrices

TABLE = Path(__file__).resolve().parent.parent / "src/model/price/prices.tsv"
FIELDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# For each provider, the models that coding agents use. Qwen's own prices are listed only under OpenRouter.
WANTED = {
    "anthropic": r"claude-(3|[a-z]+-\d)",
    "aws": r"regional\.anthropic\.",
    "openai": r"codex|gpt-(4\.1|4o|[5-9]|oss)|o\d",
    "google": r"gemini-[2-9]",
    "openrouter": r"qwen/qwen[3-9][^:]*(coder|max|plus|flash)[^:]*$",
    "x-ai": r"grok-([4-9]|code|build)",
    "moonshotai": r"kimi",
    "zai": r"glm-\d",
    "minimax": r"minimax-m",
}
UNWANTED = r"audio|image|live|realtime|search|transcribe|tts|voice|\.ft|:extended"
# Names in use that the package matches by a pattern only.
MORE_NAMES = ("claude-opus-4", "claude-sonnet-4", "gemini-3.1-pro-preview-customtools")


def plain(name: str) -> str:
    """A model's name as src/model/price/mod.rs looks it up."""
    name = name.lower().rpartition("/")[2]
    if name.startswith("regional.anthropic."):
        name = re.sub(r"(-\d{8})?(-v\d:\d)?$", "", name.replace("anthropic.", ""))
    return name.removesuffix("-latest").replace(".", "-")


def spellings(clause: object) -> Iterator[str]:
    for inner in getattr(clause, "or_", ()):
        yield from spellings(inner)
    for field in ("equals", "starts_with"):
        if name := getattr(clause, field, None):
            yield name


def names(provider: Provider, model: ModelInfo) -> list[str]:
    others = () if provider.id == "aws" else (*spellings(model.match), *MORE_NAMES)
    own = [name for name in others if provider.find_model(name) is model and re.search(r"^[^@:]*\w$", name)]
    undated = (name for name in own if not re.search(r"-\d{4}-?\d\d-?\d\d$", name))
    return list(dict.fromkeys(map(plain, [model.id, *undated])))


def periods(model: ModelInfo) -> Iterator[tuple[date | None, ModelPrice]]:
    if not isinstance(model.prices, list):
        yield None, model.prices
        return
    for period in model.prices:
        if period.constraint is None:
            yield None, period.prices
        elif isinstance(period.constraint, StartDateConstraint):
            yield period.constraint.start_date, period.prices


def rate(price: Decimal | TieredPrices | None, above: int) -> str:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return "-" if price is None else f"{float(price):g}"


def rows(model: ModelInfo) -> Iterator[list[str]]:
    last = None
    for start, prices in periods(model):
        values = [getattr(prices, field, None) for field in FIELDS]
        steps = {tier.start for value in values if isinstance(value, TieredPrices) for tier in value.tiers}
        tiers = [[str(above), *(rate(value, above) for value in values)] for above in sorted({0, *steps})]
        if tiers != last and None not in values[:2]:
            yield from ([str(start or "-"), *tier] for tier in tiers)
        last = tiers


def main() -> None:
    lines = [
        "# List prices in dollars per million tokens. Written by scripts/refresh_prices.py; do not edit.",
        f"# Date: {datetime.now(UTC).date()}",
        f"# Source: genai-prices {version('genai-prices')} (MIT licence, copyright Pydantic Services Inc.)",
        "# A row applies from its day on, to a call with more input tokens than `above`. The last such row stands.",
        "# names\tfrom\tabove\tinput\toutput\tcache_read\tcache_write\tcache_write_1h",
    ]
    taken: set[str] = set()
    for provider in (provider for provider in providers if provider.id in WANTED):
        lines.append(f"# {provider.name}: {(provider.pricing_urls or ['no page given'])[0]}")
        for model in provider.models:
            if re.match(WANTED[provider.id], model.id.lower()) and not re.search(UNWANTED, model.id):
                new = [name for name in names(provider, model) if name not in taken]
                taken.update(new)
                lines.extend("\t".join([",".join(new), *row]) for row in rows(model) if new)
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
