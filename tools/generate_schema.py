#!/usr/bin/env python3
"""Writes src/wire/schema/table.rs, the message layouts that the decode guard walks.

Usage: tools/generate_schema.py path/to/kafka-clients-X.Y.Z.jar

Layouts come from the message specs in the jar. The guard has to read a message exactly as
kafka-protocol does, so they are cut down to the APIs, versions and tags of the release of that
crate in Cargo.lock. Run this after updating it; `cargo test --lib wire::` checks the result.
"""

import json
import re
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TABLE = ROOT / "src/wire/schema/table.rs"
GROUP_PAYLOADS = ["ConsumerProtocolAssignment", "ConsumerProtocolSubscription"]
HEADERS = ["RequestHeader", "ResponseHeader"]
WIDTHS = {
    "bool": 1,
    "int8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "int64": 8,
    "float64": 8,
    "uuid": 16,
}

Spec = dict[str, Any]


def parse_versions(text: str) -> range:
    """Reads `none`, `3`, `3-5` or `3+`."""
    if text == "none":
        return range(0)
    first, _, last = text.replace("+", "-32767").partition("-")
    return range(int(first), int(last or first) + 1)


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def rust_range(versions: range) -> str:
    return f"{versions[0]}..={versions[-1]}"


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@dataclass
class Message:
    """One message, as Kafka specifies it and as kafka-protocol implements it."""

    spec: Spec
    source: str

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def versions(self) -> range:
        found = re.search(r"VersionRange \{ min: (\d+), max: (\d+) \}", self.source)
        assert found, f"{self.name} has no version range in kafka-protocol"
        implemented = range(int(found[1]), int(found[2]) + 1)
        return overlap(implemented, parse_versions(self.spec["validVersions"]))

    def layout(self, versions: range) -> str:
        flexible = overlap(parse_versions(self.spec["flexibleVersions"]), versions)
        since = f"Some({flexible[0]})" if flexible else "None"
        body = self.struct(self.name, self.spec["fields"], versions, depth=1)
        return f'layout("{self.name}", {rust_range(versions)}, {since}, {body})'

    def struct(self, name: str, fields: list[Spec], versions: range, depth: int) -> str:
        plain: list[tuple[range, int | str]] = []
        tagged: list[str] = []
        for field in fields:
            present = overlap(parse_versions(field["versions"]), versions)
            if not present or (
                "tag" in field and not self.knows_tag(name, field["tag"])
            ):
                continue
            kind = self.kind(field, present, depth)
            if "tag" in field:
                assert (
                    overlap(parse_versions(field["taggedVersions"]), versions)
                    == present
                )
                tagged.append(f"({field['tag']}, {rust_field(present, kind)})")
                continue
            # Neighbours of fixed width are skipped in one step.
            last_present, last_kind = plain[-1] if plain else (range(0), "")
            if (
                last_present == present
                and isinstance(last_kind, int)
                and isinstance(kind, int)
            ):
                plain[-1] = (present, last_kind + kind)
            else:
                plain.append((present, kind))
        listed = ", ".join(rust_field(present, kind) for present, kind in plain)
        path = f"{snake_case(self.name)}::{name}"
        return (
            f"\n{'    ' * depth}&shape::<{path}>(&[{listed}], &[{', '.join(tagged)}])"
        )

    def kind(self, field: Spec, versions: range, depth: int) -> int | str:
        """A width in bytes, or any other `Kind` as Rust."""
        name: str = field["type"].removeprefix("[]")
        is_array = name != field["type"]
        if "flexibleVersions" in field:
            assert (name, field["flexibleVersions"]) == ("string", "none")
            return "ClassicText"
        if name in WIDTHS:
            return f"Numbers({WIDTHS[name]})" if is_array else WIDTHS[name]
        if name == "string":
            return "Texts" if is_array else "Text"
        if name in ("bytes", "records"):
            assert not is_array
            return "Blob"
        common = {
            struct["name"]: struct for struct in self.spec.get("commonStructs", [])
        }
        shape = self.struct(
            name, common.get(name, field)["fields"], versions, depth + 1
        )
        if is_array:
            return f"Structs({shape})"
        return (
            f"Optional({shape})" if "nullableVersions" in field else f"Struct({shape})"
        )

    def knows_tag(self, struct: str, tag: int) -> bool:
        pattern = rf"^impl Decodable for {struct} \{{.*?^\}}"
        found = re.search(pattern, self.source, re.DOTALL | re.MULTILINE)
        assert found, f"kafka-protocol has no {struct} in {self.name}"
        return f" {tag} => " in found[0]


def rust_field(versions: range, kind: int | str) -> str:
    text = f"Fixed({kind})" if isinstance(kind, int) else kind
    return f"at({rust_range(versions)}, {text})"


def kafka_protocol_messages() -> Path:
    command = [
        "cargo",
        "metadata",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(
        p["manifest_path"] for p in packages if p["name"] == "kafka-protocol"
    )
    return Path(manifest).parent / "src/messages"


def load_messages(jar: Path) -> dict[str, Message]:
    sources = kafka_protocol_messages()
    messages = {}
    with zipfile.ZipFile(jar) as archive:
        for entry in archive.namelist():
            if re.fullmatch(r"common/message/\w+\.json", entry):
                spec = json.loads(
                    re.sub(r"(?m)^\s*//.*$", "", archive.read(entry).decode())
                )
                source = sources / f"{snake_case(spec['name'])}.rs"
                if source.exists():
                    messages[spec["name"]] = Message(spec, source.read_text())
    return messages


def render(jar: Path) -> str:
    messages = load_messages(jar)
    requests = [m for m in messages.values() if m.spec["type"] == "request"]
    requests.sort(key=lambda request: int(request.spec["apiKey"]))
    apis = []
    for request in requests:
        response = messages[request.name.removesuffix("Request") + "Response"]
        versions = overlap(request.versions, response.versions)
        layouts = f"{request.layout(versions)},\n{response.layout(versions)}"
        apis.append(f"api({request.spec['apiKey']},\n{layouts}),\n")
    others = [
        f"pub static {snake_case(name).upper()}: Layout = "
        f"{messages[name].layout(messages[name].versions)};\n"
        for name in HEADERS + GROUP_PAYLOADS
    ]
    names = [request.name for request in requests]
    rows = [
        "    " + ", ".join(names[i : i + 4]) + ",\n" for i in range(0, len(names), 4)
    ]
    return (
        f"// @generated by tools/generate_schema.py from {jar.stem}. Do not edit.\n\n"
        "use kafka_protocol::messages::*;\n\n"
        "use super::Kind::*;\n"
        "use super::{Api, Layout, api, at, layout, shape};\n\n"
        f"{''.join(others)}\n"
        f"pub static APIS: &[Api] = &[\n{''.join(apis)}];\n\n"
        "/// Calls a macro with the name of every request type.\n"
        f"macro_rules! with_requests {{ ($then:ident) => {{ $then! {{\n{''.join(rows)}}} }} }}\n"
        "pub(crate) use with_requests;\n"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    TABLE.write_text(render(Path(sys.argv[1])))
