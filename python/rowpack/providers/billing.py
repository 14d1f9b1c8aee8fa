"""What one model's requests cost: by its tier, by what replies state, and at the very most."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property

from rowpack.errors import ConfigurationError
from rowpack.exchange import Reply, Tokens
from rowpack.providers.dialects.common import STANDARD, tier_named
from rowpack.providers.model import Model
from rowpack.providers.prices import ListedPrice, Price, Tariff, listed_price
from rowpack.providers.registry import Provider, split_model_name

# Some prices change with the hour, and a request is billed when it ends.
_LIVE_SECONDS = 1800.0
_BATCH_SECONDS = 86400.0
# These add charges that no count of the request's own tokens can bound.
_UNBOUNDED_EXTRAS = (
    *("tools", "web_search_options", "search_parameters", "plugins", "mcp_servers"),
    *("models", "cachedContent", "data_sources", "prediction", "best_of", "audio"),
)
_THINKS_PAST_THE_LIMIT = re.compile(r"grok(?!.*non-reasoning)", re.IGNORECASE)


class Billing:
    def __init__(self, model: Model, provider: Provider, name: str, may_think: bool) -> None:
        self._model, self._may_think = model, may_think
        tier_header = provider.tier_header or ""
        if isinstance(model.price, str):
            provider, name = split_model_name(model.price, "price")
        self._terms = provider.terms
        #: The model's name in the list of prices, which says more than a deployment's.
        self.listed_name = name.removeprefix("models/")
        extra = model.extra or {}
        self._asked_tier = (
            tier_named(extra.get("serviceTier") or extra.get("service_tier"))
            or tier_named((model.headers or {}).get(tier_header))
            or model.tier
        )
        self._tier = "fast" if extra.get("speed") == "fast" else self._asked_tier or STANDARD
        self._asked_region = extra.get("inference_geo")
        self._tariff = cache(self._find_tariff)

    @cached_property
    def listed(self) -> ListedPrice | None:
        return listed_price(self._terms, self.listed_name)

    def _find_tariff(self, tier: str) -> Tariff | None:
        if isinstance(self._model.price, Price):
            return self._model.price
        return self.listed and self.listed.at_tier(tier)

    def cost(self, tokens: Tokens, batch: bool = False, region: str | None = None) -> float | None:
        return self._cost_at(STANDARD if batch else self._tier, tokens, batch, region)

    def _cost_at(self, tier: str, tokens: Tokens, batch: bool, region: str | None) -> float | None:
        tariff = self._tariff(tier)
        cost = tariff.cost(tokens, batch=batch) if tariff else None
        return cost and cost * self._regions.get(str(region or self._asked_region), 1.0)

    @property
    def _regions(self) -> Mapping[str, float]:
        """A price that the user gave is the whole price."""
        return {} if isinstance(self._model.price, Price) else self._terms.dearer_regions

    def charge(self, reply: Reply) -> float | None:
        """Dollars for a live reply, where it says what it cost, or how it was served."""
        if reply.cost is not None and self._terms.states_charge:
            return None if isinstance(self._model.price, Price) else reply.cost
        if not (reply.tier or reply.region) or not reply.can_be_priced:
            return None
        if self._tariff(tier := reply.tier or self._tier) is None:
            # No later request can be priced either, so a run with max_cost stops.
            self._tier = tier
        return self._cost_at(tier, reply.tokens, False, reply.region)

    def most_cost(self, tokens: Tokens, batch: bool = False) -> float | None:
        tiers = {STANDARD} if batch else {STANDARD, self._tier}
        if not (batch or self._asked_tier) and self._terms.unseen_tier:
            tiers.add(self._terms.unseen_tier)
        if self._thinks_without_limit:
            thought = self._context_tokens or 0
            tokens = replace(
                tokens, output=tokens.output + thought, reasoning=tokens.reasoning + thought
            )
        costs = [
            tariff.cost(tokens, batch=batch, ahead=ahead) or 0.0
            for tariff in filter(None, map(self._tariff, tiers))
            for ahead in (0.0, _BATCH_SECONDS if batch else _LIVE_SECONDS)
        ]
        # A workspace can make a dearer region its default, with no sign in the request.
        markup = max([self._terms.most_markup, *self._regions.values()])
        return max(costs) * markup if costs else None

    def check_cap(self, max_cost: float) -> None:
        name = self._model.label
        if self._tariff(STANDARD) and not self._tariff(self._tier):
            raise ConfigurationError(
                f"max_cost needs a price, and none is listed for {name} at the tier "
                f"{self._tier!r}; give that tier's with Model(..., price=Price(input, output)) or "
                "--price",
                "price",
            )
        for field in _UNBOUNDED_EXTRAS:
            if field in (self._model.extra or {}):
                raise ConfigurationError(
                    f"max_cost cannot bound what {field!r} in extra may cost; drop one of them",
                    "extra",
                )
        if name.endswith(":online"):
            raise ConfigurationError(
                "max_cost cannot bound what web searches may cost; drop it, or :online", "name"
            )
        if self._thinks_without_limit and (most := self.most_cost(Tokens(1, 1))):
            self._check_thinking(most, max_cost)

    def _check_thinking(self, most: float, max_cost: float) -> None:
        why = f"max_cost cannot hold: no output limit bounds the thinking of {self._model.label}"
        if self._context_tokens is None:
            raise ConfigurationError(
                f"{why}, and its context window, which does, is not known; give it with "
                "Model(..., context_tokens=N)",
                "context_tokens",
            )
        if most > max_cost:
            raise ConfigurationError(
                f"{why}, so one request could cost ${most:.2f}. Raise max_cost above that, or "
                "choose a model that does not reason",
                "max_cost",
            )

    @cached_property
    def _thinks_without_limit(self) -> bool:
        names = (self.listed_name, self._model.label)
        return self._may_think and any(map(_THINKS_PAST_THE_LIMIT.search, names))

    @property
    def _context_tokens(self) -> int | None:
        return (self.listed and self.listed.context_tokens) or self._model.context_tokens
