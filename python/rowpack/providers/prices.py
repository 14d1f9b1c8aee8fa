"""What tokens cost: a price that the user gives, or the one listed in genai-prices."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from rowpack.checks import amount
from rowpack.exchange import Tokens
from rowpack.providers.dialects.common import STANDARD
from rowpack.providers.registry import Terms

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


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
class _Band:
    """The rates for a request with more than `above` input tokens."""

    above: int
    price: Price
    reasoning_surcharge: float
    audio_surcharge: float
    per_request: float


class ListedPrice:
    """A model's entry in genai-prices.

    That library takes about as long over a request as the whole HTTP exchange does, so its rates
    are turned into floats once for each minute: they change by date and by time of day.
    """

    def __init__(self, terms: Terms, info: "ModelInfo", tier: str = STANDARD) -> None:
        self._terms = terms
        self.context_tokens = info.context_window
        self._info = info
        self._tier = tier
        self._bands: dict[tuple[int, bool], list[_Band]] = {}

    def at_tier(self, tier: str) -> "ListedPrice | None":
        """None for a tier that may be dearer and has no listed rates."""
        minute = int(time.time()) // 60
        is_listed = self._listed_bands(minute, _context(tier)) != self._listed_bands(minute, {})
        is_known = is_listed or tier in (STANDARD, "flex")
        return ListedPrice(self._terms, self._info, tier) if is_known else None

    def cost(self, tokens: Tokens, *, batch: bool = False, ahead: float = 0.0) -> float | None:
        key = (int(time.time() + ahead) // 60, batch)
        if (bands := self._bands.get(key)) is None:
            if len(self._bands) > 16:
                self._bands.clear()
            bands = self._bands[key] = self._read_bands(*key)
        for band in bands:
            if tokens.input > band.above:
                fee = band.per_request if tokens.input else 0.0
                thought = tokens.reasoning * band.reasoning_surcharge
                return band.price.cost(tokens) + thought + tokens.audio * band.audio_surcharge + fee
        return None

    def base_price(self) -> Price | None:
        """Today's rates for a short request."""
        bands = self._read_bands(int(time.time()) // 60, False)
        return bands[-1].price if bands else None

    def _read_bands(self, minute: int, batch: bool) -> list[_Band]:
        """Dearest first. Empty if the entry does not price both input and output."""
        bands = self._listed_bands(
            minute, {"processing": "batch"} if batch else _context(self._tier)
        )
        is_half = ("batch" if batch else self._tier) in self._terms.half_price
        # Where the list has no such rates it gives the full ones, though the provider takes half.
        if is_half and bands == self._listed_bands(minute, {}):
            return [_halved(band, self._terms) for band in bands]
        return bands

    def _listed_bands(self, minute: int, context: dict[str, str]) -> list[_Band]:
        rates = vars(self._info.get_prices(datetime.fromtimestamp(minute * 60, UTC), context))
        if self._terms.has_free_output:
            rates = rates | {"output_mtok": 0}
        if rates.get("input_mtok") is None or rates.get("output_mtok") is None:
            return []
        starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
        return [_band(rates, above) for above in sorted(starts | {-1}, reverse=True)]


def _context(tier: str) -> dict[str, str]:
    """The list files Anthropic's fast mode under `speed`."""
    return {"service_tier": tier, "speed": tier}


def _band(rates: dict[str, Any], above: int) -> _Band:
    at: dict[str, float] = {}
    for name, rate in rates.items():
        if hasattr(rate, "tiers"):
            rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= above)][-1]
        if rate is not None and not name.startswith("_"):
            at[name] = float(rate)
    output = at["output_mtok"]
    price = Price(at["input_mtok"], output, at.get("cache_read_mtok"), at.get("cache_write_mtok"))
    surcharge = (at.get("output_reasoning_mtok", output) - output) / 1e6
    audio = (at.get("input_audio_mtok", price.input) - price.input) / 1e6
    return _Band(above, price, surcharge, audio, at.get("requests_kcount", 0.0) / 1000)


def _halved(band: _Band, terms: Terms) -> _Band:
    full = band.price
    share = terms.cached_when_halved
    cached = None if share is None else full.cached and full.cached * share
    written = full.cache_write and full.cache_write / 2
    price = Price(full.input / 2, full.output / 2, cached, written)
    surcharges = band.reasoning_surcharge / 2, band.audio_surcharge / 2
    return _Band(band.above, price, *surcharges, band.per_request)


def listed_price(terms: Terms, model: str) -> ListedPrice | None:
    if terms.prices_id is None:
        return None
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(
            Usage(input_tokens=1, output_tokens=1), model, provider_id=terms.prices_id
        )
    except LookupError:
        return None
    return ListedPrice(terms, found.model)
