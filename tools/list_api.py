#!/usr/bin/env python3
"""Prints a Rust module that compiles only while a release's public API still works.

Usage: tools/list_api.py REVISION >tests/released/api_X_Y.rs

Each line uses one item as a program could: it calls a function with the released types, takes a
field, matches an enum, or implements a trait. The items come from rustdoc's JSON, whose format is
unstable. That is why this runs once for each release, and CI only compiles what it printed.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# Apart from other builds, since RUSTC_BOOTSTRAP makes cargo compile most dependencies again.
TARGET = ROOT / "target/releases/target"
FORMAT = 57  # Rust 1.95's
UNNAMEABLE = {"Drop", "Freeze", "StructuralPartialEq", "UnsafeUnpin"}
# rustdoc gives the place where a type is defined, which may be private. By default the public path
# is taken to be the crate, the first module and the name.
FOREIGN = {
    "Bytes": "bytes::Bytes",
    "BytesMut": "bytes::BytesMut",
    "Stream": "futures_util::Stream",
}
PRELUDE = """
    AsRef Box Clone Copy Default Eq ExactSizeIterator Fn FnMut FnOnce From Future Into IntoIterator
    Iterator Option Ord PartialEq PartialOrd Send Sized String Sync Unpin Vec
"""
# A line that mentions the path needs the feature.
FEATURES = {"redial::testkit": "testkit", "rustls": "tls"}
HEADER = """\
//! The public API at {revision}. Written by `tools/list_api.py`; never edit it.
//! An error here means that a change would break a user's program: see `docs/stability.md`.

#![allow(deprecated, unexpected_cfgs, unused, clippy::all)]

"""

Json = Any
# The ways to write one check, strictest first. The first that the release passes is kept.
Check = list[str]


def variant_of(value: Json) -> tuple[str, Json]:
    """Splits one of serde's enums into its variant and content."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


def block(code: str) -> str:
    return f"const _: () = {{ {code} }};"


class Crate:
    """Finds the public items in rustdoc's JSON, and writes their types as a user would."""

    def __init__(self, doc: Json) -> None:
        self.doc = doc
        self.exports = sorted(self.walk(doc["root"], "redial"))
        by_length = sorted(self.exports, key=lambda it: -it[0].count("::"))
        self.paths = {id: path for path, id in by_length}

    def item(self, id: int) -> Json:
        return self.doc["index"].get(str(id))

    def walk(self, module: int, prefix: str) -> Iterator[tuple[str, int]]:
        for id in self.item(module)["inner"]["module"]["items"]:
            name = self.item(id)["name"]
            if use := self.item(id)["inner"].get("use"):
                if use["is_glob"]:
                    sys.exit(
                        f"{prefix} has a glob export, which this tool can't follow"
                    )
                name, id = use["name"], use["id"]
            yield f"{prefix}::{name}", id
            if self.item(id) and "module" in self.item(id)["inner"]:
                yield from self.walk(id, f"{prefix}::{name}")

    def name(self, id: int) -> str:
        if id in self.paths:
            return self.paths[id]
        crate, *modules, name = self.doc["paths"][str(id)]["path"]
        if crate in ("alloc", "core", "std"):
            if name in PRELUDE.split() or modules == ["result"]:
                return str(name)
            crate = "std"
        if crate == "kafka_protocol":
            crate = "redial::protocol"
        if crate == "rustls":
            crate = "redial::security::rustls"
        return FOREIGN.get(name, "::".join([crate, *modules[:1], name]))

    def path(self, path: Json, more: Iterable[str] = ()) -> str:
        name = self.name(path["id"])
        kind, args = variant_of(path["args"] or "none")
        if kind == "parenthesized":
            inputs = ", ".join(map(self.type, args["inputs"]))
            return f"{name}({inputs}){self.returns(args['output'])}"
        if kind == "none":
            return name + angled(more)
        parts = [*map(self.term, args["args"]), *map(self.binding, args["constraints"])]
        return name + angled([*parts, *more])

    def term(self, term: Json) -> str:
        kind, value = variant_of(term)
        if kind == "type":
            return self.type(value)
        return str(value if kind == "lifetime" else value["expr"])

    def binding(self, binding: Json) -> str:
        kind, value = variant_of(binding["binding"])
        if kind == "equality":
            return f"{binding['name']} = {self.term(value)}"
        return f"{binding['name']}: {self.bounds(value)}"

    def bounds(self, bounds: Json) -> str:
        return " + ".join(map(self.bound, bounds))

    def bound(self, bound: Json) -> str:
        kind, value = variant_of(bound)
        if kind == "outlives":
            return str(value)
        if kind == "use":
            return f"use<{', '.join(variant_of(it)[1] for it in value)}>"
        lifetimes = angled(it["name"] for it in value["generic_params"])
        maybe = "?" if value.get("modifier") == "maybe" else ""
        return (lifetimes and f"for{lifetimes} ") + maybe + self.path(value["trait"])

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def type(self, type: Json) -> str:
        match variant_of(type):
            case "generic" | "primitive", name:
                return "!" if name == "never" else str(name)
            case "resolved_path", path:
                return self.path(path)
            case "tuple", parts:
                comma = "," if len(parts) == 1 else ""
                return f"({', '.join(map(self.type, parts))}{comma})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dyn:
                bounds = [self.bound({"trait_bound": it}) for it in dyn["traits"]]
                return "dyn " + " + ".join(filter(None, [*bounds, dyn["lifetime"]]))
            case "borrowed_ref", ref:
                target = self.type(ref["type"])
                if re.match(r"(impl|dyn) .* \+ ", target):
                    target = f"({target})"
                lifetime = f"{ref['lifetime']} " if ref["lifetime"] else ""
                return f"&{lifetime}{'mut ' * ref['is_mutable']}{target}"
            case "qualified_path", path:
                owner = self.type(path["self_type"])
                return f"<{owner} as {self.path(path['trait'])}>::{path['name']}"
        sys.exit(f"this tool can't write the type {type}")

    def generics(self, *scopes: Json) -> tuple[list[str], list[str]]:
        """Gives the parameters of nested scopes, and their `where` clauses."""
        params, clauses = [], []
        for scope in scopes:
            for param in written(scope):
                name, (kind, value) = param["name"], variant_of(param["kind"])
                if kind == "const":
                    params.append(f"const {name}: {self.type(value['type'])}")
                    continue
                bounds = self.bounds(value.get("bounds", []))
                bounds += " + ".join(value.get("outlives", []))
                params.append(f"{name}: {bounds}" if bounds else name)
            for clause in scope["where_predicates"]:
                clause = clause["bound_predicate"]
                bounds = self.bounds(clause["bounds"])
                clauses.append(f"{self.type(clause['type'])}: {bounds}")
        return params, clauses

    def signature(self, name: str, args: str, output: str, *scopes: Json) -> str:
        params, clauses = self.generics(*scopes)
        params.sort(key=lambda it: not it.startswith("'"))
        output = output and f" -> {output}"
        where = f" where {', '.join(clauses)}" if clauses else ""
        return f"fn {name}{angled(params)}({args}){output}{where}"


def written(scope: Json) -> list[Json]:
    """The generic parameters, without those that stand for an `impl Trait` argument."""
    params = scope["params"]
    return [it for it in params if not variant_of(it["kind"])[1].get("is_synthetic")]


def parameter(name: str, kind: Json) -> Json:
    """A scope that declares one generic parameter."""
    return {"params": [{"name": name, "kind": kind}], "where_predicates": []}


def call(crate: Crate, item: Json, path: str, owner: str, *scopes: Json) -> Check:
    """A function with the released signature, which passes its arguments to today's."""
    function = item["inner"]["function"]
    inputs, output = function["sig"]["inputs"], function["sig"]["output"]
    scopes += (function["generics"],)
    types = [crate.type(type) for _, type in inputs]
    result = crate.type(output) if output else ""
    # Outside an `impl`, elided lifetimes don't follow `self`.
    borrows = re.search(r"&(?!')|'_", result)
    if borrows and inputs and inputs[0][0] == "self" and re.match("&(?!')", types[0]):
        types[0] = types[0].replace("&", "&'this ", 1)
        result = re.sub("&(?!')", "&'this ", result).replace("'_", "'this")
        scopes += (parameter("'this", {"lifetime": {}}),)
    if function["header"]["is_async"]:
        result = f"impl Future<Output = {result or '()'}>"

    names = [f"a{index}" for index in range(len(inputs))]
    params = [it["name"] for it in written(function["generics"])]
    turbofish = angled(it for it in params if not it.startswith("'"))
    body = f"{path}{turbofish and '::'}{turbofish}({', '.join(names)})"
    const = "const " * function["header"]["is_const"]

    def line(types: Iterable[str], result: str) -> str:
        args = ", ".join(f"{name}: {type}" for name, type in zip(names, types))
        head = crate.signature(item["name"], args, result, *scopes)
        return block(const + re.sub(r"\bSelf\b", owner, head) + f" {{ {body} }}")

    plain = line(types, result)
    if not result.startswith("impl ") or result.endswith("+ Send"):
        return [plain]
    # Callers rely on a hidden type being Send, though no signature says so. It may be that only
    # when its arguments are.
    result += " + Send"
    both = block(f"{plain} {line(map(sendable, types), result)}")
    return [line(types, result), both, plain]


def sendable(type: str) -> str:
    type = type.replace("Item: ", "Item: Send + ")
    type = type.replace("IntoIterator<", "IntoIterator<IntoIter: Send, ")
    return type.replace("impl ", "impl Send + ")


def members(crate: Crate, impl: Json) -> Iterator[Check]:
    """The methods and constants of an inherent `impl`."""
    owner = crate.type(impl["for"])
    for item in map(crate.item, impl["items"]):
        path = f"<{owner}>::{item['name']}"
        if constant := item["inner"].get("assoc_const"):
            type = crate.type(constant["type"]).replace("Self", owner)
            yield [f"const _: {type} = {path};"]
        else:
            yield call(crate, item, path, owner, impl["generics"])


def implemented(crate: Crate, impls: list[Json]) -> Iterator[Check]:
    """The traits of a type, with those that hold under the same conditions on one line."""
    traits: dict[str, set[str]] = {}
    for impl in impls:
        if impl["is_negative"] or impl["trait"]["path"] in UNNAMEABLE:
            continue
        types = [
            f"{item['name']} = {crate.type(item['inner']['assoc_type']['type'])}"
            for item in map(crate.item, impl["items"])
            if "assoc_type" in item["inner"]
        ]
        owner = crate.type(impl["for"])
        head = crate.signature("traits", f"it: {owner}", "impl @", impl["generics"])
        bound = crate.path(impl["trait"], types)
        if re.search("&(?!')", bound):
            bound = "for<'any> " + re.sub("&(?!')", "&'any ", bound)
        traits.setdefault(head, set()).add(re.sub(r"\bSelf\b", owner, bound))
    for head, bounds in sorted(traits.items()):
        yield [block(head.replace("@", " + ".join(sorted(bounds))) + " { it }")]


def fields(crate: Crate, kind: Json) -> tuple[dict[str, str], bool]:
    """The public fields of a struct or variant with their types, and whether that is all."""
    shape, content = variant_of(kind)
    if shape == "tuple":
        ids, is_all = content, None not in content
    elif content:
        ids, is_all = content["fields"], not content["has_stripped_fields"]
    else:
        ids, is_all = [], True
    items = [crate.item(id) for id in ids if id is not None]
    return {it["name"]: crate.type(it["inner"]["struct_field"]) for it in items}, is_all


def shape(
    crate: Crate, item: Json, path: str, owner: str, scope: Json
) -> Iterator[Check]:
    """Builds a struct or variant if a user could, and otherwise takes its fields."""
    what, inner = variant_of(item["inner"])
    types, is_all = fields(crate, inner["kind"])
    if is_all and "non_exhaustive" not in item["attrs"]:
        names = [f"a{name}" if name.isdigit() else name for name in types]
        args = ", ".join(f"{name}: {it}" for name, it in zip(names, types.values()))
        values = ", ".join(names)
        match variant_of(inner["kind"]):
            case _, None:
                value = path
            case "tuple", _:
                value = f"{path}({values})"
            case _:
                value = f"{path} {{ {values} }}"
        yield [block(f"{crate.signature('build', args, owner, scope)} {{ {value} }}")]
        return
    if what == "variant":
        head = crate.signature("variant", f"it: {owner}", "bool", scope)
        yield [block(f"{head} {{ matches!(it, {path} {{ .. }}) }}")]
    for name, type in types.items():
        body = f"let {path} {{ {name}: field, .. }} = it else {{ panic!() }}; field"
        body = f"it.{name}" if what == "struct" else body
        head = crate.signature("field", f"it: {owner}", type, scope)
        yield [block(f"{head} {{ {body} }}")]


def enum(crate: Crate, item: Json, path: str, owner: str) -> Iterator[Check]:
    inner = item["inner"]["enum"]
    variants = {
        f"{path}::{it['name']}": it for it in map(crate.item, inner["variants"])
    }
    for name, variant in variants.items():
        yield from shape(crate, variant, name, owner, inner["generics"])
    if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
        head = crate.signature("exhaustive", f"it: {owner}", "", inner["generics"])
        pattern = " | ".join(f"{name} {{ .. }}" for name in variants)
        yield [block(f"{head} {{ match it {{ {pattern} => {{}} }} }}")]
    impls = [crate.item(id)["inner"]["impl"] for id in inner["impls"]]
    is_ordered = any(it["trait"] and it["trait"]["path"] == "Ord" for it in impls)
    kinds = [it["inner"]["variant"]["kind"] for it in variants.values()]
    if is_ordered and all(kind == "plain" for kind in kinds):
        for low, high in pairwise(variants):
            yield [f"const _: () = assert!(({low} as isize) < ({high} as isize));"]


def data_type(crate: Crate, item: Json, path: str) -> Iterator[Check]:
    kind, inner = variant_of(item["inner"])
    owner = path + angled(it["name"] for it in inner["generics"]["params"])
    if kind == "type_alias":
        target = crate.type(inner["type"])
        head = crate.signature("alias", f"it: {owner}", target, inner["generics"])
        yield [block(f"{head} {{ it }}")]
        return
    if kind == "enum":
        yield from enum(crate, item, path, owner)
    else:
        yield from shape(crate, item, path, owner, inner["generics"])
    impls = [crate.item(id)["inner"]["impl"] for id in inner["impls"]]
    for impl in impls:
        if not impl["trait"]:
            yield from members(crate, impl)
        elif impl["is_synthetic"]:
            # rustdoc leaves the type's own bounds out of its auto traits.
            impl["generics"]["params"] = inner["generics"]["params"]
            impl["generics"]["where_predicates"] += inner["generics"][
                "where_predicates"
            ]
    yield from implemented(
        crate, [it for it in impls if it["trait"] and not it["blanket_impl"]]
    )


def trait(crate: Crate, item: Json, path: str) -> Iterator[Check]:
    inner = item["inner"]["trait"]
    bound = {"trait": {"id": item["id"], "args": None}, "generic_params": []}
    scope = parameter("T", {"type": {"bounds": [{"trait_bound": bound}]}})
    supertraits = crate.bounds(inner["bounds"]) or "Sized"
    yield [block(f"fn supertraits(it: impl {path}) -> impl {supertraits} {{ it }}")]
    if inner["is_dyn_compatible"]:
        yield [block(f"fn object(it: &dyn {path}) {{}}")]
    impls = [crate.item(id)["inner"]["impl"] for id in inner["implementations"]]
    yield from implemented(crate, impls)

    required: list[str] = []
    provided: list[str] = []
    for method in map(crate.item, inner["items"]):
        name, function = method["name"], method["inner"]["function"]
        yield call(crate, method, f"<T as {path}>::{name}", "T", scope)
        inputs, output = function["sig"]["inputs"], function["sig"]["output"]
        args = ", ".join(f"{arg}: {crate.type(type)}" for arg, type in inputs)
        result = crate.type(output) if output else ""
        head = crate.signature(name, args, result, function["generics"])
        (provided if function["has_body"] else required).append(
            f"{head} {{ panic!() }}"
        )
    # A trait without methods is a shorthand for its bounds, which nobody implements.
    head = f"struct Own<T>(T); impl<T> {path} for Own<T> where Self: {supertraits}"
    for methods in sorted({" ".join(required), " ".join(required + provided)}):
        if inner["items"]:
            yield [block(f"{head} {{ {methods} }}")]


def checks(crate: Crate) -> Iterator[Check]:
    for path, id in crate.exports:
        yield [f"use {path} as _;"]
        item = crate.item(id)
        if not item or crate.paths[id] != path:
            continue
        match variant_of(item["inner"]):
            case "struct" | "enum" | "type_alias", _:
                yield from data_type(crate, item, path)
            case "trait", _:
                yield from trait(crate, item, path)
            case "function", _:
                yield call(crate, item, path, "")
            case "constant", constant:
                yield [f"const _: {crate.type(constant['type'])} = {path};"]
            case kind, _ if kind != "module":
                sys.exit(f"this tool can't check {path}, which is a {kind}")


def gated(line: str) -> str:
    needed = [feature for path, feature in FEATURES.items() if path in line]
    return "".join(f'#[cfg(feature = "{it}")] ' for it in needed) + line


def cargo(source: Path, command: str) -> subprocess.CompletedProcess[str]:
    variables = {"RUSTC_BOOTSTRAP": "redial", "CARGO_TARGET_DIR": str(TARGET)}
    return subprocess.run(
        ["cargo", *command.split()],
        cwd=source,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )


def passed_by(source: Path, candidates: list[Check]) -> list[str]:
    """Compiles the checks against the release, and weakens each that fails until it passes."""
    while True:
        lines = [gated(check[0]) for check in candidates]
        (source / "src/bin/listing.rs").write_text("\n".join([*lines, "fn main() {}"]))
        result = cargo(source, "check --locked --bin listing --message-format json")
        if result.returncode == 0:
            return lines
        messages = [json.loads(it).get("message") for it in result.stdout.splitlines()]
        errors = {
            span["line_start"] - 1: message["rendered"]
            for message in messages
            if message and message["level"] == "error"
            for span in message["spans"]
            if span["is_primary"]
        }
        fatal = [text for line, text in errors.items() if len(candidates[line]) == 1]
        if fatal or not errors:
            sys.exit("".join(fatal) + "the release fails its own listing")
        for line in errors:
            print(f"weakened: {candidates[line].pop(0)}", file=sys.stderr)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    git = ["git", "-C", str(ROOT)]
    revision = subprocess.check_output(
        [*git, "rev-parse", "--short", sys.argv[1]], text=True
    ).strip()
    source = ROOT / "target/releases" / revision
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output([*git, "archive", revision])
    subprocess.run(["tar", "-xC", source], input=archive, check=True)

    output = TARGET / "doc/redial.json"
    output.unlink(missing_ok=True)  # It may be another revision's.
    command = "rustdoc --locked --lib -- -Zunstable-options --output-format json"
    if cargo(source, command).returncode != 0:
        sys.exit(f"rustdoc failed on {revision}")
    doc = json.loads(output.read_text())
    if doc["format_version"] != FORMAT:
        sys.exit(
            f"rustdoc wrote format {doc['format_version']}, and this tool reads {FORMAT}: "
            "set RUSTUP_TOOLCHAIN=1.95, or update the tool"
        )
    lines = passed_by(source, list(checks(Crate(doc))))
    print(HEADER.format(revision=revision) + "\n".join(dict.fromkeys(lines)))


if __name__ == "__main__":
    main()
