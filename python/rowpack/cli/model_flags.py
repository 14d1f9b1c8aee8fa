"""The flags that make a `Model`."""

import os
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from rowpack.cli.flags import Panel, flag, read_json
from rowpack.errors import ArgumentError

if TYPE_CHECKING:
    from rowpack.providers.model import Model
    from rowpack.providers.prices import Price

Headers = Annotated[
    list[str] | None,
    flag(
        Panel.MODEL,
        "An HTTP header; repeat for more. '$VAR' is read from the environment.",
        "NAME:VALUE",
        "--header",
    ),
]


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[
        str | None,
        flag(
            Panel.MODEL,
            "provider/model. The default, local, needs no key.",
            "NAME",
            "--model",
            "-m",
        ),
    ] = None
    base_url: Annotated[str | None, flag(Panel.MODEL, "Your own endpoint, up to /v1.", "URL")] = (
        None
    )
    dialect: Annotated[
        str,
        flag(
            Panel.MODEL, "What it speaks: openai (default), anthropic, gemini or mistral.", "NAME"
        ),
    ] = "openai"
    key_env: Annotated[str | None, flag(Panel.MODEL, "The variable that holds the key.", "VAR")] = (
        None
    )
    allow_http: Annotated[
        bool, flag(Panel.MODEL, "Let a key cross the network unencrypted.", None, "--allow-http")
    ] = False
    temperature: Annotated[float | None, flag(Panel.MODEL, "Sent only if given.", "T")] = None
    max_tokens: Annotated[
        int | None, flag(Panel.MODEL, "The most that one reply may hold.", "N")
    ] = None
    context_tokens: Annotated[int | None, flag(Panel.MODEL, "The model's context window.", "N")] = (
        None
    )
    extra: Annotated[
        str | None, flag(Panel.MODEL, "More fields for each request's body.", "JSON")
    ] = None
    headers: Headers = None
    tier: Annotated[str | None, flag(Panel.MODEL, "flex: slower, and half price.", "NAME")] = None
    structured_output: Annotated[
        str | None,
        flag(Panel.MODEL, "The most to ask of the provider: schema, json or off.", "MODE"),
    ] = None
    price: Annotated[
        str | None,
        flag(Panel.MODEL, "Dollars per million tokens, or a model that costs the same.", "IN,OUT"),
    ] = None
    batch_factor: Annotated[
        float | None, flag(Panel.MODEL, "What a batch costs against --price, as in 0.5.", "SHARE")
    ] = None
    timeout: Annotated[float, flag(Panel.MODEL, "Seconds for one attempt. Default: 600.", "S")] = (
        600.0
    )

    def build(self) -> "Model":
        from rowpack.providers.model import Model
        from rowpack.providers.prices import Price

        if self.base_url and not self.model:
            raise ArgumentError("--base-url needs --model: the name that your server knows it by.")
        settings: dict[str, Any] = vars(self) | {
            "extra": self.extra and read_json(self.extra, "--extra"),
            "headers": read_headers(self.headers),
            "price": self.price and _price(self.price),
        }
        if settings.pop("batch_factor") is not None:
            if not isinstance(settings["price"], Price):
                raise ArgumentError("--batch-factor goes with --price IN,OUT.")
            settings["price"] = replace(settings["price"], batch_factor=self.batch_factor or 0.0)
        return Model(settings.pop("model") or "local", **settings)


def read_headers(given: list[str] | None) -> dict[str, str] | None:
    """No error quotes a value, which may be a key."""
    from rowpack.providers.masking import WithVariable
    from rowpack.providers.model import checked_headers

    headers: dict[str, str] = {}
    for each in given or ():
        if not (match := re.fullmatch(r"([^:=]+)[:=](.*?)(?:\$([A-Z_][A-Z0-9_]*))?", each)):
            raise ArgumentError("--header takes NAME:VALUE, as in --header x-team:research.")
        name, value, variable = match.groups()
        if variable:
            if not (secret := os.environ.get(variable, "").strip()):
                raise ArgumentError("--header names a variable that is not set.")
            value = WithVariable(value.lstrip() + secret)
            value.secret = secret
        headers[name.strip()] = value
    return checked_headers(headers) or None


def _price(text: str) -> "Price | str":
    from rowpack.providers.prices import Price

    if "/" in text and text[0].isalpha():
        return text
    try:
        read, written, *cached = (float(part.strip(" $")) for part in text.split(",", 2))
    except ValueError:
        raise ArgumentError(
            "--price takes dollars per million input and output tokens, as in --price 0.4,1.6."
        ) from None
    return Price(read, written, *cached)
