"""What tokens cost: a price that the user gives, or the one listed in genai-prices."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from rowpack.checks import amount
from rowpack.exchange import Tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_HALF_PRICE_BATCHES = ("openai", "groq", "anthropic", "google")


class Tariff(Protocol):
    def cost(self, tokens: Tokens, *, batch: bool = False, ahead: float = 0.0) -> float | None:
        """Dollars for one request that is billed `ahead` seconds from now."""


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens.

    `cached` and `cache_write` are for input read from and written to the provider's prompt cache;
    both default to `input`. A batch costs `batch_factor` times as much.

    >>> Price(input=0.40, output=1.60, cached=0.10, batch_factor=0.5).output
    1.6
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    batch_factor: float = 1.0

    def __post_init__(self) -> None:
        for name in ("input", "output", "cached", "cache_write", "batch_factor"):
            value = getattr(self, name)
            if value is not None or name not in ("cached", "cache_write"):
                object.__setattr__(self, name, amount(value, f"Price's {name}", zero=True))

    def cost(self, tokens: Tokens, *, batch: bool = False, ahead: float = 0.0) -> float:
        """Dollars for one request's tokens."""
        total = (
            max(tokens.input - tokens.cached - tokens.cache_write, 0) * self.input
            + tokens.cached * (self.input if self.cached is None else self.cached)
            + tokens.cache_write * (self.input if self.cache_write is None else self.cache_write)
            + tokens.output * self.output
        )
        return total * (self.batch_factor if batch else 1.0) / 1e6


@dataclass(frozen=True, slots=True)
class _Tier:
    """The rates for a request with more than `above` input tokens."""

    above: int
    price: Price
    reasoning_surcharge: float
    per_request: float


class ListedPrice:
    """A model's entry in genai-prices.

    That library takes about as long over a request as the whole HTTP exchange does, so its rates
    are turned into floats once for each minute: they change by date and by time of day.
    """

    def __init__(self, prices_id: str, info: "ModelInfo", service_tier: str | None) -> None:
        self._prices_id = prices_id
        self.context_tokens = info.context_window
        self._info = info
        self._context = {"service_tier": service_tier} if service_tier else {}
        self._tiers: dict[tuple[int, bool], list[_Tier]] = {}

    def cost(self, tokens: Tokens, *, batch: bool = False, ahead: float = 0.0) -> float | None:
        key = (int(time.time() + ahead) // 60, batch)
        if (tiers := self._tiers.get(key)) is None:
            if len(self._tiers) > 16:
                self._tiers.clear()
            tiers = self._tiers[key] = self._read_tiers(*key)
        for tier in tiers:
            if tokens.input > tier.above:
                fee = tier.per_request if tokens.input else 0.0
                return tier.price.cost(tokens) + tokens.reasoning * tier.reasoning_surcharge + fee
        return None

    def base_price(self) -> Price | None:
        """Today's rates for a short request."""
        tiers = self._read_tiers(int(time.time()) // 60, False)
        return tiers[-1].price if tiers else None

    def _read_tiers(self, minute: int, batch: bool) -> list[_Tier]:
        """Dearest first. Empty if the entry does not price both input and output."""
        if not batch:
            return self._listed_tiers(minute, self._context)
        tiers = self._listed_tiers(minute, {"processing": "batch"})
        # Where the list has no batch rates it gives the full ones, though the provider takes half.
        if self._prices_id in _HALF_PRICE_BATCHES and tiers == self._listed_tiers(minute, {}):
            return [_halved(tier, self._prices_id) for tier in tiers]
        return tiers

    def _listed_tiers(self, minute: int, context: dict[str, str]) -> list[_Tier]:
        rates = vars(self._info.get_prices(datetime.fromtimestamp(minute * 60, UTC), context))
        if rates.get("input_mtok") is None or rates.get("output_mtok") is None:
            return []
        starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
        return [_tier(rates, above) for above in sorted(starts | {-1}, reverse=True)]


def _tier(rates: dict[str, Any], above: int) -> _Tier:
    at: dict[str, float] = {}
    for name, rate in rates.items():
        if hasattr(rate, "tiers"):
            rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= above)][-1]
        if rate is not None and not name.startswith("_"):
            at[name] = float(rate)
    output = at["output_mtok"]
    price = Price(at["input_mtok"], output, at.get("cache_read_mtok"), at.get("cache_write_mtok"))
    surcharge = (at.get("output_reasoning_mtok", output) - output) / 1e6
    return _Tier(above, price, surcharge, at.get("requests_kcount", 0.0) / 1000)


def _halved(tier: _Tier, prices_id: str) -> _Tier:
    full = tier.price
    # Groq gives no cache discount on top, and Gemini keeps its usual cache rate.
    cached = {"groq": None, "google": full.cached}.get(prices_id, full.cached and full.cached / 2)
    written = full.cache_write and full.cache_write / 2
    price = Price(full.input / 2, full.output / 2, cached, written)
    return _Tier(tier.above, price, tier.reasoning_surcharge / 2, tier.per_request)


def listed_price(prices_id: str, model: str, service_tier: str | None = None) -> ListedPrice | None:
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(input_tokens=1, output_tokens=1), model, provider_id=prices_id)
    except LookupError:
        return None
    return ListedPrice(prices_id, found.model, service_tier)
