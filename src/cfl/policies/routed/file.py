"""Reading an engines file."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from cfl.errors import CflError
from cfl.policies.gibbs import GibbsRouter
from cfl.policies.policy import Policy
from cfl.policies.routed.engines import Engine, Engines, Price
from cfl.policies.routed.policy import RoutedPolicy
from cfl.records import MAX_SYSTEMS, Location, ServerAddress
from cfl.storage.formats import digest, is_engines_file
from cfl.storage.toml_tables import TomlTable
from cfl.texts import loose_name

Amount = Annotated[float, Ge(0), Le(1e12)]
# The decoding options that an engine may have.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("server", "model", "key_variable", "system_prompt", "template"), str),
    **dict.fromkeys(("prefix", "source_language", "target_language"), str),
    "temperature": Annotated[float, Ge(0), Le(100)],
    "max_length": Annotated[int, Ge(1), Le(1_000_000)],
    "candidates": Annotated[int, Ge(1), Le(1000)],
    "request_fields": dict,
    "chat_arguments": dict,
}
Opener = Callable[[Location], Policy]


def read_engines_file(path: Location, open_policy: Opener) -> RoutedPolicy:
    """Open each engine that the file names, by `open_policy`."""
    file = TomlTable.read(path).allow(["engines", "budget"])
    listed = file.table("engines")
    if not 0 < len(listed.values) <= MAX_SYSTEMS:
        file.refuse(f"give it 1 to {MAX_SYSTEMS} engines, each under [engines.NAME].")
    if len(set(map(loose_name, listed.values))) < len(listed.values):
        listed.refuse("two names differ only in case or punctuation.")
    engines = {}
    for name in listed.values:
        table = TomlTable(listed.get(name, dict), f"{path}, [engines.{name}]")
        if not (name.strip() and name.isprintable() and len(name) <= 200):
            listed.refuse("a name has 1 to 200 printable characters.")
        engines[name] = _engine(table, os.path.dirname(path), open_policy)  # noqa: PTH120
    budget = file.get("budget", Annotated[float, Gt(0), Le(1e12)])
    if budget and (free := [name for name, engine in engines.items() if engine.price is None]):
        file.refuse(f"a budget needs each engine's price, and {free[0]} has none.")
    return RoutedPolicy(Engines(engines, budget), GibbsRouter(list(engines)))


def _engine(table: TomlTable, folder: str, open_policy: Opener) -> Engine:
    table.allow(["policy", "price", *OPTIONS])
    options = {name: table.get(name, OPTIONS[name]) for name in table.only(OPTIONS)}
    if not options.get("key_variable", "KEY").isidentifier():
        table.refuse("key_variable is the name of the variable that holds the key, not the key.")
    try:
        digest(options)
    except TypeError:
        table.refuse("a request cannot hold a date or a time. Put it in quotes.")
    origin: Location
    if "policy" in table.values:
        origin = _located(table.require("policy", str), folder)
        if is_engines_file(origin):
            table.refuse("an engine cannot be another engines file. List its engines here.")
    else:
        if "server" not in options:
            table.refuse("give it a server and a model, or a policy.")
        table.require("model", str)
        origin, options = ServerAddress(options["server"]), _for_server(options)
    with table.naming_errors():
        policy = open_policy(origin)
        if "key_variable" in options and not policy.decoder.samples_lists:
            raise CflError("key_variable is for a chat server.")
        policy.decoder.configure(options)
    if policy.router or policy.needs_lists:
        table.refuse("this policy only chooses among outputs or engines, and writes none itself.")
    return Engine(policy, _price(table))


def _located(name: str, folder: str) -> str:
    """A path starts from the file's folder. Anything else is a hub's name or a URL."""
    beside = os.path.join(folder, name)  # noqa: PTH118
    return beside if os.path.exists(beside) else name  # noqa: PTH110


def _for_server(options: Mapping[str, Any]) -> dict[str, Any]:
    """It gets one call with only what the file says, and no key that the file does not name."""
    fields = {"temperature": options.get("temperature"), "max_tokens": options.get("max_length")}
    if options.get("candidates", 1) == 1:
        fields["logprobs"] = None
    fields |= options.get("request_fields", {})
    return {"candidates": 1, "key_variable": None, **options, "request_fields": fields}


def _price(engine: TomlTable) -> Price | None:
    if "price" not in engine.values:
        return None
    if not isinstance(engine.values["price"], dict):
        engine.refuse("write a price as { input = 0.1, output = 0.4 }, for a million tokens.")
    price = engine.table("price").allow(["input", "output"])
    return Price(float(price.require("input", Amount)), float(price.require("output", Amount)))
