"""The calls that google/ax and kagent are known to make, in their order, on real sandboxes. Neither program is run."""

import http.client
import shutil
import ssl
import subprocess
from pathlib import Path
from typing import Any, ClassVar

from cluster import ClusterTest, Json, eventually, ref

HERE = Path(__file__).parent
FILES_ONLY = {"preferred_fidelity": "SNAPSHOT_FIDELITY_VOLUMES"}


class Clients(ClusterTest):
    image: ClassVar[str]

    @classmethod
    def options(cls) -> list[str]:
        return ["--workers=1", "--worker-label=kagent.dev/worker-pool=default"]

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        subprocess.run([HERE / "../../../demos/python/make-root", cls.dir / "root"], check=True, capture_output=True)
        shutil.copy(HERE / "runner.py", cls.dir / "root")
        cls.image = cls.loam("image", "import", "runner", f"{cls.dir}/root")

    def runner(self, atespace: str, name: str, data: str, port: int, **changes: Any) -> Json:
        container = {
            "name": "runner",
            "image": self.image,
            "command": ["python3", "/runner.py", data],
            "wakeup_probe": {"http_get": {"path": "/readyz", "port": port}},
            "volume_mounts": [{"name": "data", "mount_path": data}],
        }
        fields = {
            "containers": [container],
            "volumes": [{"name": "data", "durable_dir": {}}],
            "snapshot_config": FILES_ONLY,
        }
        return self.template(atespace, name, **fields | changes)

    def golden(self, template: Json) -> Json:
        def status() -> Json:
            name = ref(template["metadata"]["atespace"], template["metadata"]["name"])
            return dict(self.api("GetActorTemplate", actor_template=name)["status"].get("golden_snapshot_status", {}))

        self.api("CreateActorTemplate", actor_template=template)
        eventually(status)
        return status()

    def request(self, actor: Json) -> tuple[int, str]:
        admin = self.dir / "cluster/admin"
        tls = ssl.create_default_context(cafile=admin / "ca.crt")
        tls.load_cert_chain(admin / "tls.crt", admin / "tls.key")
        router = http.client.HTTPSConnection(self.settings["router"], context=tls)
        self.addCleanup(router.close)
        router.request("GET", "/", headers={"ate-target-actor": f"{actor['atespace']}/{actor['name']}"})
        answer = router.getresponse()
        return answer.status, answer.read().decode()

    def test_ax_runs_a_task_from_a_template_of_its_own(self) -> None:
        task, fork, tag = ref("ax", "task"), ref("ax", "fork"), ref("ax", "saved")
        self.api("CreateAtespace", atespace={"metadata": {"name": "ax"}})
        with self.refused("ALREADY_EXISTS"):
            self.api("CreateAtespace", atespace={"metadata": {"name": "ax"}})
        with self.refused("NOT_FOUND"):
            self.api("GetActorTemplate", actor_template=task)
        golden = self.golden(self.runner("ax", "task", "/workspace", 80))["golden_tag"]
        self.assertEqual(self.api("GetTag", tag=golden)["scope"], "TAG_SCOPE_PUBLISHED")
        self.assertEqual(self.request(task)[0], 404)

        status = self.api("CreateActor", actor={"metadata": task, "actor_template": task})["status"]
        self.assertEqual(
            (status["last_assigned_generation"], status["snapshots"][0]["owner"]), (1, "SNAPSHOT_OWNER_TAG")
        )
        with self.refused("NOT_FOUND"):
            self.api("GetActorEgressPolicy", actor=task, name="default")
        rules = [{"tls_passthrough": {"hostnames": ["*"], "ports": {"all": {}}}}]
        self.api(
            "CreateActorEgressPolicy", actor=task, egress_policy={"metadata": ref("ax", "default"), "rules": rules}
        )
        self.assertTrue(self.api("ResumeActor", actor=task)["resumed"])
        self.assertEqual(self.request(task), (200, "1"))
        saving = {"metadata": tag, "source_actor": task, "scope": "TAG_SCOPE_ATESPACE"}
        with self.refused("FAILED_PRECONDITION"):
            self.api("CreateTag", tag=saving)
        self.api("SuspendActor", actor=task)
        self.api("CreateTag", tag=saving)
        self.assertEqual(self.request(task), (200, "2"))
        self.assertEqual(self.api("RevertActor", actor=task)["actor"]["status"]["state"], "ACTOR_STATE_SUSPENDED")
        self.assertEqual(self.request(task), (200, "2"))
        self.api("CreateActor", actor={"metadata": fork, "actor_template": task, "source_tag": tag})
        self.assertEqual(self.request(fork), (200, "2"))

        self.api("DeleteTag", tag=tag)
        for actor in self.api("ListActors", atespace="ax")["actors"]:
            self.api("DeleteActor", actor=ref("ax", actor["metadata"]["name"]))
        for template in self.api("ListActorTemplates", atespace="ax")["actor_templates"]:
            self.api("DeleteActorTemplate", actor_template=ref("ax", template["metadata"]["name"]))
        self.api("DeleteAtespace", atespace={"name": "ax"})

    def test_kagent_wakes_a_conversation_for_each_turn(self) -> None:
        token = {
            "header": "authorization",
            "prefix": "Bearer ",
            "actor_jwt": {"audiences": ["kagent-runtime"], "expiration_seconds": 600},
        }
        key = {"header": "x-api-key", "credential_uri": "ate-secret://k8s.io/default/kagent/model/key"}
        rules = [
            {
                "http": {
                    "hostnames": ["controller.kagent"],
                    "ports": {"numbers": [8083]},
                    "effects": {"replace_headers": [token]},
                }
            },
            {"https": {"hostnames": ["model.example"], "effects": {"replace_headers": [key]}}},
        ]
        self.api("CreateAtespace", atespace={"metadata": {"name": "kagent"}})
        location = {"storage_location": f"file://{self.dir}/cluster/snapshots/kagent"}
        fields: Json = {
            "worker_selector": {"match_labels": {"kagent.dev/worker-pool": "default"}},
            "golden_egress_policy": {"rules": rules},
            "snapshot_config": FILES_ONLY | location,
        }
        self.assertIn("golden_tag", self.golden(self.runner("kagent", "agent", "/data", 8081, **fields)))

        chat, tag = ref("kagent", "chat"), ref("kagent", "checkpoint")
        self.api("CreateActor", actor={"metadata": chat, "actor_template": ref("kagent", "agent")})
        self.api(
            "CreateActorEgressPolicy", actor=chat, egress_policy={"metadata": ref("kagent", "default"), "rules": rules}
        )
        for turn in "123":
            self.assertEqual(self.request(chat), (200, turn))
            saved = self.api("SuspendActor", actor=chat, options={"mode": "DURABILITY_MODE_SYNCHRONOUS"})["actor"]
            (snapshot,) = saved["status"]["snapshots"]
            self.assertEqual(snapshot["durable_snapshot"]["state"], "SNAPSHOT_STORAGE_STATE_COMPLETED")
            self.assertTrue(
                snapshot["durable_snapshot"]["object"]["snapshot_uri"].startswith(location["storage_location"])
            )
        made = self.api("CreateTag", tag={"metadata": tag, "source_actor": chat, "scope": "TAG_SCOPE_ATESPACE"})
        self.assertEqual(made["status"]["snapshot"]["uuid"], made["metadata"]["uid"])
        self.assertEqual((self.api("GetTag", tag=tag), self.api("GetActor", actor=chat)), (made, saved))
        self.api("DeleteActor", actor=chat)
        self.assertEqual(self.api("DeleteTag", tag=tag), made)
        self.api("DeleteActorTemplate", actor_template=ref("kagent", "agent"))

    def test_their_image_and_trust_bundle_volumes_are_stored_and_the_golden_says_that_it_cannot_run(self) -> None:
        bundle = {"trust_bundle": {"names": ["egress-mitm.ate.dev"], "path": "ca.crt"}}
        self.api("CreateAtespace", atespace={"metadata": {"name": "volumes"}})
        sources: list[Json] = [{"image": {"reference": self.image}}, {"system_info": {"data_sources": [bundle]}}]
        for name, source in zip(["ax", "kagent"], sources, strict=True):
            volumes = [{"name": "data", "durable_dir": {}}, {"name": "extra"} | source]
            golden = self.golden(self.runner("volumes", name, "/data", 80, volumes=volumes))
            self.assertRegex(golden["error_message"], "^GoldenActorInvalid: .*a volume other than durable_dir")
            self.assertEqual(self.api("GetActorTemplate", actor_template=ref("volumes", name))["volumes"], volumes)
