"""The replays of the known clients again, with each call made by grpcurl. `make interop` runs them."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import grpc
import test_clients
from cluster import CONTROL, Api, Json
from google.protobuf import json_format


class Refusal(grpc.RpcError):
    def __init__(self, status: Json) -> None:
        self.status = status

    def code(self) -> grpc.StatusCode:
        return next(code for code in grpc.StatusCode if code.value[0] == self.status["code"])

    def details(self) -> str:
        return str(self.status["message"])


class Grpcurl(Api):
    def __init__(self, address: str, credentials: Path) -> None:
        super().__init__(address, credentials)
        files = [f"-cacert={credentials}/ca.crt", f"-cert={credentials}/tls.crt", f"-key={credentials}/tls.key"]
        self.command = [os.environ["GRPCURL"], *files, "-format-error", "-d=@", address]

    def __call__(self, call: str, /, **request: Any) -> Json:
        command = [*self.command, f"{CONTROL}/{call}"]
        done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Refusal(json.loads(done.stdout or done.stderr))
        return self.plain(json_format.Parse(done.stdout, self.response(call)))


class ByGrpcurl(test_clients.Clients):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.api = Grpcurl(cls.settings["api"][0], cls.dir / "cluster/admin").learn()
