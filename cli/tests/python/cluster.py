"""A real `loam up`, and a client for it that knows the API only by asking the server."""

import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, wrappers_pb2
from google.protobuf.message import Message

Json = dict[str, Any]
CONTROL = "substrate.ateapi.v1.Control"
ANY_IMAGE = "registry.example/app@sha256:" + "0" * 64
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    """One length-delimited protobuf field."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def ref(atespace: str, name: str) -> Json:
    return {"atespace": atespace, "name": name}


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


class Api:
    def __init__(self, address: str, credentials: Path, token: str | None = None) -> None:
        key, chain = (None if token is not None else (credentials / n).read_bytes() for n in ("tls.key", "tls.crt"))
        tls = grpc.ssl_channel_credentials((credentials / "ca.crt").read_bytes(), key, chain)
        self.channel = grpc.secure_channel(address, tls, NO_PROXY)
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.pool = descriptor_pool.DescriptorPool()

    def learn(self) -> "Api":
        """Reads the schema by server reflection. Every field that matters here is bytes at number 1 or 4."""
        ask: Any = self.channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        for symbol in (b"google.protobuf.Timestamp", CONTROL.encode()):
            answer = next(ask(iter([field(4, symbol)]), metadata=self.metadata))
            unknown: Any = wrappers_pb2.BytesValue.FromString(answer)
            files = next(one.data for one in unknown.UnknownFields() if one.field_number == 4)
            self.pool.Add(
                descriptor_pb2.FileDescriptorProto.FromString(wrappers_pb2.BytesValue.FromString(files).value)
            )
        return self

    def message(self, name: str) -> Message:
        factory: Any = message_factory.MessageFactory(self.pool)
        made: Message = factory.GetPrototype(self.pool.FindMessageTypeByName(name))()
        return made

    def send(self, call: str, request: bytes) -> bytes:
        send: Any = self.channel.unary_unary(f"/{CONTROL}/{call}")
        return bytes(send(request, metadata=self.metadata, timeout=60))

    def encode(self, call: str, request: Json) -> bytes:
        return json_format.ParseDict(request, self.message(f"substrate.ateapi.v1.{call}Request")).SerializeToString()

    def response(self, call: str) -> Message:
        return self.message(self.pool.FindMethodByName(f"{CONTROL}.{call}").output_type.full_name)

    def plain(self, message: Message) -> Json:
        return json_format.MessageToDict(message, preserving_proto_field_name=True)

    def __call__(self, call: str, /, **request: Any) -> Json:
        return self.plain(self.response(call).FromString(self.send(call, self.encode(call, request))))


class ClusterTest(unittest.TestCase):
    """The tests of one class share a cluster."""

    dir: ClassVar[Path]
    settings: ClassVar[Json]
    api: ClassVar[Api]

    @classmethod
    def options(cls) -> list[str]:
        return ["--workers=0"]

    @classmethod
    def setUpClass(cls) -> None:
        cls.dir = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="loam-")))
        command = [os.environ["LOAM"], "up", f"--dir={cls.dir}/cluster", *cls.options()]
        up = cls.enterClassContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        cls.addClassCleanup(up.send_signal, signal.SIGINT)
        if "loam is ready\n" not in (up.stdout or []):
            raise RuntimeError("the cluster did not start")
        lines = (cls.dir / "cluster/config.yaml").read_text().splitlines()
        cls.settings = {
            "api": [line.split()[1] for line in lines if line.lstrip().startswith("- ")],
            "router": next(line.split()[1] for line in lines if line.startswith("router:")),
        }
        cls.api = Api(cls.settings["api"][0], cls.dir / "cluster/admin").learn()

    @classmethod
    def loam(cls, *arguments: str) -> str:
        command = [os.environ["LOAM"], f"--config={cls.dir}/cluster/config.yaml", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def connect(self, credentials: Path | None = None, token: str | None = None, server: int = 1) -> Api:
        api = Api(self.settings["api"][server], credentials or self.dir / "cluster/admin", token)
        api.pool = self.api.pool
        self.addCleanup(api.channel.close)
        return api

    def audit(self) -> list[Json]:
        files = self.dir.glob("cluster/server-*/audit.log")
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def template(self, atespace: str, name: str = "t", **changes: Any) -> Json:
        """One whose actors are never run."""
        return {
            "metadata": ref(atespace, name),
            "containers": [{"name": "app", "image": ANY_IMAGE}],
            "resources": {"limits": {"cpu_millicores": 100, "memory_bytes": 1 << 28}},
            "snapshot_config": {"golden_snapshot_config": {"mode": "GOLDEN_SNAPSHOT_MODE_DISABLED"}},
        } | changes

    def new_actor(self, atespace: str) -> Json:
        """Makes `atespace`, with the template `t` and the actor `a`."""
        self.api("CreateAtespace", atespace={"metadata": {"name": atespace}})
        self.api("CreateActorTemplate", actor_template=self.template(atespace))
        return self.api("CreateActor", actor={"metadata": ref(atespace, "a"), "actor_template": ref(atespace, "t")})

    @contextmanager
    def refused(self, code: str, words: str = "") -> Iterator[None]:
        with self.assertRaises(grpc.RpcError) as caught:
            yield
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        self.assertIn(words, caught.exception.details() or "")
