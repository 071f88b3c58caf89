"""The rules that all calls share, and those of the resources that need no worker."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cluster import ANY_IMAGE, CONTROL, ClusterTest, Json, field, ref

INVALID, PRECONDITION = "INVALID_ARGUMENT", "FAILED_PRECONDITION"


def guarded(whole: Json, **changes: Any) -> Json:
    return whole | {"metadata": whole["metadata"] | changes}


class Contract(ClusterTest):
    def check_guards(self, call: str, name: str, stored: Json, **more: Any) -> Json:
        """Tries an update with each wrong guard, and then makes it."""
        cases: list[tuple[Json, str]] = [
            ({"uid": ""}, INVALID),
            ({"version": 0}, INVALID),
            ({"uid": str(uuid.uuid4())}, "ABORTED"),
            ({"version": 99}, "ABORTED"),
        ]
        for changes, code in cases:
            with self.subTest(call=call, **changes), self.refused(code):
                self.api(call, **{name: guarded(stored, **changes)}, **more)
        updated = self.api(call, **{name: stored}, **more)
        self.assertEqual(updated["metadata"]["uid"], stored["metadata"]["uid"])
        self.assertEqual(int(updated["metadata"]["version"]), int(stored["metadata"]["version"]) + 1)
        return updated

    def test_every_call_is_served_and_refuses_an_unknown_field(self) -> None:
        calls = [method.name for method in self.api.pool.FindServiceByName(CONTROL).methods]
        self.assertEqual(len(calls), 42)
        for call in calls:
            with self.subTest(call), self.refused(INVALID):
                self.api.send(call, field(99, b"x"))

    def test_an_unknown_field_is_found_at_any_depth_and_nothing_is_stored(self) -> None:
        self.new_actor("deep")
        known = self.api.encode("CreateActorTemplate", {"actor_template": self.template("deep", "new")})
        second_container = field(1, field(3, field(6, field(1, field(77, b"")))))
        with self.refused(INVALID, "actor_template.containers[0].wakeup_probe.http_get: Invalid value: unknown field"):
            self.api.send("CreateActorTemplate", known + second_container)
        with self.refused("NOT_FOUND"):
            self.api("GetActorTemplate", actor_template=ref("deep", "new"))

    def test_requests_past_the_limits_are_refused(self) -> None:
        with self.refused("RESOURCE_EXHAUSTED", "at most 4194304 bytes"):
            self.api.send("CreateActorTemplate", field(1, field(1, field(2, bytes(5 << 20)))))
        with self.refused(INVALID, "nested messages"):
            self.api.send("CreateActorTemplate", field(1, field(3, b"") * 1_000_000))
        with self.refused(INVALID):
            self.api.send("GetActor", b"\xff\xff")

    def test_the_largest_policies_fit_the_limits(self) -> None:
        self.new_actor("large")
        bindings = [{"role": "viewer", "members": [f"user:{b}-{m}" for m in range(1500)]} for b in range(100)]
        policy = {"metadata": {"name": "default"}, "bindings": bindings}
        stored = self.api("CreateAtespaceAccessPolicy", atespace={"name": "large"}, access_policy=policy)
        self.assertEqual(stored["bindings"], bindings)
        headers = [{"header": f"h{h}", "actor_jwt": {"audiences": ["a"], "expiration_seconds": 300}} for h in range(16)]
        effects = {"replace_headers": headers}
        rules = [{"https": {"hostnames": [f"n{r}.n{n}.a" for n in range(256)], "effects": effects}} for r in range(256)]
        egress = {"metadata": ref("large", "default"), "rules": rules}
        self.assertEqual(
            len(self.api("CreateActorEgressPolicy", actor=ref("large", "a"), egress_policy=egress)["rules"]), 256
        )

    def test_a_complaint_about_a_template_names_its_field(self) -> None:
        def info(*sources: Json) -> Json:
            return {"volumes": [{"name": "v", "system_info": {"data_sources": list(sources)}}]}

        def bundle(path: str) -> Json:
            return {"trust_bundle": {"names": ["system-roots.ate.dev"], "path": path}}

        rule = {"http": {"hostnames": ["a.example"]}}
        cases: list[tuple[Json, str]] = [
            ({"containers": []}, "containers: Required value"),
            ({"containers": [{"name": "a", "image": "app:latest"}]}, "containers[0].image"),
            ({"containers": [{"name": "a", "image": ANY_IMAGE}] * 2}, "containers[1]: Duplicate value"),
            ({"resources": {"limits": {"cpu_millicores": 1}}}, "resources.limits.memory_bytes"),
            ({"worker_selector": {}}, "worker_selector.match_labels"),
            ({"golden_egress_policy": {"rules": [rule]}}, "golden_egress_policy: Forbidden"),
            ({"volumes": [{"name": "v"}]}, "volumes[0]"),
            ({"volumes": [{"name": "v", "image": {"reference": "x"}}]}, "volumes[0].image.reference"),
            ({"volumes": [{"name": "v", "external": {"template": {}}}]}, "volumes[0].external.template.capacity_bytes"),
            (info(bundle("../ca")), "volumes[0].system_info.data_sources[0].trust_bundle.path"),
            (info(bundle("ca"), bundle("ca/x")), "volumes[0].system_info.data_sources[1].trust_bundle.path"),
        ]
        for changes, path in cases:
            with self.subTest(path), self.refused(INVALID, f"actor_template.{path}"):
                self.api("CreateActorTemplate", actor_template=self.template("nowhere", **changes))

    def test_an_update_replaces_the_actor_under_its_guards(self) -> None:
        actor = self.new_actor("update") | {"worker_selector": {"match_labels": {"tier": "a"}}}
        actor = self.check_guards("UpdateActor", "actor", actor)
        self.assertEqual(actor.pop("worker_selector"), {"match_labels": {"tier": "a"}})
        with self.refused(INVALID, "actor.source_tag"):
            self.api("UpdateActor", actor=actor | {"source_tag": ref("update", "x")})
        volumes = [{"name": "data", "durable_dir": {}}]
        self.api("CreateActorTemplate", actor_template=self.template("update", "other", volumes=volumes))
        for template in ("absent", "other"):
            with self.refused(PRECONDITION):
                self.api("UpdateActor", actor=actor | {"actor_template": ref("update", template)})
        self.assertNotIn("worker_selector", self.api("UpdateActor", actor=actor))

    def test_of_racing_updates_at_one_version_exactly_one_wins(self) -> None:
        actor, servers = self.new_actor("race"), [self.connect(server=n) for n in range(3)]
        with ThreadPoolExecutor(12) as pool:
            updates = [pool.submit(api, "UpdateActor", actor=actor) for api in servers * 4]
        self.assertEqual([update.exception() for update in updates].count(None), 1)

    def test_an_egress_policy_has_its_defaults_and_goes_with_its_actor(self) -> None:
        self.new_actor("egress")
        actor, rules = ref("egress", "a"), [{"https": {"hostnames": ["*.example.com"]}}]
        policy: Json = {"metadata": ref("egress", "default"), "rules": rules}
        for wrong, path in [
            (guarded(policy, name="other"), "egress_policy.metadata.name"),
            (guarded(policy, atespace="other"), "egress_policy.metadata.atespace"),
            (policy | {"rules": rules * 2}, "egress_policy.rules[1].https.hostnames[0]"),
            (policy | {"rules": [{"tls_passthrough": {"hostnames": ["a"]}}]}, "tls_passthrough.ports: Required value"),
        ]:
            with self.refused(INVALID, path):
                self.api("CreateActorEgressPolicy", actor=actor, egress_policy=wrong)
        with self.refused(PRECONDITION):
            self.api("CreateActorEgressPolicy", actor=ref("egress", "absent"), egress_policy=policy)
        stored = self.api("CreateActorEgressPolicy", actor=actor, egress_policy=policy)
        self.assertEqual(stored["rules"][0]["https"]["ports"], {"numbers": [443]})
        with self.refused("ALREADY_EXISTS"):
            self.api("CreateActorEgressPolicy", actor=actor, egress_policy=policy)
        stored = self.check_guards("UpdateActorEgressPolicy", "egress_policy", stored, actor=actor)
        with self.refused("ABORTED"):
            self.api("DeleteActorEgressPolicy", actor=actor, name="default", options={"version": 1})
        self.assertEqual(self.api("DeleteActorEgressPolicy", actor=actor, name="default"), stored)

        self.api("CreateActorEgressPolicy", actor=actor, egress_policy=policy)
        self.api("DeleteActor", actor=actor)
        self.api("CreateActor", actor={"metadata": actor, "actor_template": ref("egress", "t")})
        with self.refused("NOT_FOUND"):
            self.api("GetActorEgressPolicy", actor=actor, name="default")

    def test_a_grant_counts_from_the_next_call_at_any_server_and_goes_with_its_atespace(self) -> None:
        self.loam("admin", "issue-user", "reader", f"--dir={self.dir}/reader")
        reader, space = self.connect(self.dir / "reader"), {"name": "grants"}
        binding = {"role": "viewer", "members": ["user:spiffe://loam.local/user/reader"]}
        policy = {"metadata": {"name": "default"}, "bindings": [binding]}
        lacks = 'principal "user:spiffe%3A//loam.local/user/reader" lacks "can_list_actors" on "atespace:grants"'
        with self.refused(PRECONDITION):
            self.api("CreateAtespaceAccessPolicy", atespace=space, access_policy=policy)
        self.api("CreateAtespace", atespace={"metadata": space})
        stored = self.api("CreateAtespaceAccessPolicy", atespace=space, access_policy=policy)
        for _ in range(10):
            self.assertEqual(reader("ListActors", atespace="grants"), {})
            stored = self.api("UpdateAtespaceAccessPolicy", atespace=space, access_policy=stored | {"bindings": []})
            with self.refused("PERMISSION_DENIED", lacks):
                reader("ListActors", atespace="grants")
            stored["bindings"] = [binding]
            stored = self.api("UpdateAtespaceAccessPolicy", atespace=space, access_policy=stored)
        self.check_guards("UpdateAtespaceAccessPolicy", "access_policy", stored, atespace=space)
        self.api("DeleteAtespace", atespace=space)
        self.api("CreateAtespace", atespace={"metadata": space})
        with self.refused("PERMISSION_DENIED", lacks):
            reader("ListActors", atespace="grants")
        with self.refused(INVALID, "access_policy.bindings[0].role"):
            self.api("CreateGlobalAccessPolicy", access_policy=policy | {"bindings": [binding | {"role": "editor"}]})

    def test_a_worker_is_created_marked_drained_and_deleted(self) -> None:
        uid = str(uuid.uuid4())
        name, fixed = (
            {"name": uid},
            {"worker_namespace": "ns", "worker_pool": "p", "worker_pod": "p-1", "node_name": "n"},
        )
        worker = self.api("CreateWorker", worker={"metadata": name, "worker_pod_uid": uid} | fixed)
        self.assertEqual(worker["status"], {"state": "WORKER_STATE_UNAVAILABLE"})
        with self.refused("ALREADY_EXISTS"):
            self.api("CreateWorker", worker=worker)
        with self.refused(INVALID, "worker.node_name"):
            self.api("UpdateWorker", worker=worker | {"node_name": "other"})
        worker = self.check_guards("UpdateWorker", "worker", worker | {"labels": {"a": "b"}})
        self.assertEqual(self.api("ListWorkers"), {"workers": [worker]})
        self.assertEqual(self.api("ListWorkerActorAssignments", worker=name), {})
        self.assertEqual(self.api("MarkWorkerUnavailable", worker=name)["worker"], worker)
        drained = self.api("DrainWorker", worker=name)["worker"]
        self.assertEqual(self.api("DrainWorker", worker=name)["worker"], drained)
        with self.refused(PRECONDITION):
            self.api("MarkWorkerAvailable", worker=name)
        self.assertEqual(self.api("DeleteWorker", worker=name), drained)
        with self.refused("NOT_FOUND"):
            self.api("GetWorker", worker=name)

    def test_a_list_misses_and_repeats_nothing_while_its_ranges_split(self) -> None:
        spaces = [f"{letter}-paged" for letter in "bfkptx"]
        for space in spaces:
            self.new_actor(space)
        everything = self.api("ListActors")["actors"]
        listed: list[Json] = []
        token = None
        while token != "":
            page = self.api("ListActors", options={"page_size": 1, "page_token": token or ""})
            listed, token = listed + page.get("actors", []), page.get("next_page_token", "")
            if spaces:
                self.loam("cluster", "split", spaces.pop())
        self.assertEqual(listed, everything)
        for options in ({"page_size": -1}, {"page_token": "nonsense"}):
            with self.refused(INVALID, "options.page_"):
                self.api("ListActors", options=options)

    def test_changes_and_refusals_are_audited_and_no_file_has_a_secret_in_a_log(self) -> None:
        self.new_actor("audit")
        container = {"name": "app", "image": ANY_IMAGE, "env": [{"name": "KEY", "value": "canary-value"}]}
        self.api("CreateActorTemplate", actor_template=self.template("audit", "secret", containers=[container]))
        with self.refused("UNAUTHENTICATED", "invalid bearer token"):
            self.connect(token="canary-token")("DeleteActor", actor=ref("audit", "a"))
        self.api("GetActor", actor=ref("audit", "a"))

        seen = [(line["caller"], line["call"], line["object"], line["code"]) for line in self.audit()]
        self.assertIn(("user:spiffe://loam.local/user/admin", "CreateActorTemplate", "audit/secret", "Ok"), seen)
        self.assertIn((None, "DeleteActor", "", "Unauthenticated"), seen)
        self.assertNotIn(("GetActor", "Ok"), [(call, code) for _, call, _, code in seen])
        logs = [*self.dir.glob("cluster/*/log"), *self.dir.glob("cluster/*/audit.log")]
        self.assertEqual([log for log in logs if "canary" in log.read_text()], [])


class RateLimit(ClusterTest):
    @classmethod
    def options(cls) -> list[str]:
        return ["--workers=0", "--servers=1", "--rate-limit=5"]

    def test_one_user_over_the_rate_is_refused_and_another_is_not(self) -> None:
        self.loam("admin", "issue-user", "eager", f"--dir={self.dir}/eager")
        eager = self.connect(self.dir / "eager", server=0)
        with ThreadPoolExecutor(50) as pool:
            calls = [pool.submit(eager, "ListActors") for _ in range(200)]
        self.assertTrue(any("5 calls a second" in str(call.exception()) for call in calls))
        self.assertEqual(self.api("ListActors"), {})
