"""Tokens both ways, with PyJWT and a stand-in OIDC issuer on loopback; and certificates of another CA."""

import datetime
import json
import ssl
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

import jwt
from cluster import ClusterTest, Json, ref
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import RSAAlgorithm

AUDIENCE = "api.ate-system.svc"
ACCOUNT = "system:serviceaccount:ax:controller"
POD = "spiffe://cluster.local/ns/kagent/sa/controller"
CA_KEY = ec.generate_private_key(ec.SECP256R1())


def certify(directory: Path, name: x509.GeneralName | None) -> Path:
    """Writes a certificate of the tests' own CA, or with no name that CA's."""
    key, now = ec.generate_private_key(ec.SECP256R1()) if name else CA_KEY, datetime.datetime.now(datetime.UTC)
    issuer, leaf = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)]) for text in ("other", "leaf"))
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, leaf if name else issuer, key.public_key(), 1, None, None)
    builder = builder.not_valid_before(now - datetime.timedelta(minutes=1)).not_valid_after(now + day)
    extension = x509.SubjectAlternativeName([name]) if name else x509.BasicConstraints(True, None)
    pem, directory = serialization.Encoding.PEM, Path(directory)
    directory.mkdir(exist_ok=True)
    signed = builder.add_extension(extension, critical=False).sign(CA_KEY, hashes.SHA256())
    (directory / "tls.crt").write_bytes(signed.public_bytes(pem))
    (directory / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return directory


class FakeIssuer(BaseHTTPRequestHandler):
    url: ClassVar[str]
    keys: ClassVar[dict[str, rsa.RSAPrivateKey]] = {}

    def do_GET(self) -> None:
        keys = [json.loads(RSAAlgorithm.to_jwk(key.public_key())) | {"kid": kid} for kid, key in self.keys.items()]
        shared_secret = {"kty": "oct", "kid": "shared", "k": "c2VjcmV0"}
        document = (
            {"keys": [*keys, shared_secret]}
            if self.path == "/keys"
            else {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        )
        body = json.dumps(document).encode()
        self.send_response(200 if self.headers["authorization"] == "Bearer discovery" else 401)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    @classmethod
    def token(cls, kid: str = "first", **changes: Any) -> str:
        if kid not in cls.keys:
            cls.keys[kid] = rsa.generate_private_key(65537, 2048)
        claims = {"iss": cls.url, "sub": ACCOUNT, "aud": [AUDIENCE], "exp": int(time.time()) + 600} | changes
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, cls.keys[kid], "RS256", {"kid": kid})


class Tokens(ClusterTest):
    @classmethod
    def options(cls) -> list[str]:
        certify(cls.dir / "ca", None)
        own, tls = certify(cls.dir / "issuer", x509.DNSName("localhost")), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(own / "tls.crt", own / "tls.key")
        issuer = cls.enterClassContext(ThreadingHTTPServer(("127.0.0.1", 0), FakeIssuer))
        issuer.socket, FakeIssuer.url = tls.wrap_socket(issuer.socket, True), f"https://localhost:{issuer.server_port}"
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        cls.addClassCleanup(issuer.shutdown)

        (cls.dir / "discovery").write_text("discovery\n")
        provider = {"name": "cluster", "issuer": FakeIssuer.url, "audiences": [AUDIENCE]}
        files = {"certificateAuthorityFile": "ca/tls.crt", "discoveryTokenFile": "discovery"}
        (cls.dir / "authentication.yaml").write_text(json.dumps({"jwtProviders": [provider | files]}))
        trusted = [f"--authentication={cls.dir}/authentication.yaml", f"--client-ca={cls.dir}/ca/tls.crt"]
        return ["--workers=0", f"--owner={ACCOUNT}", f"--owner={POD}", *trusted]

    def test_a_token_counts_only_as_its_issuer_signed_it(self) -> None:
        good = FakeIssuer.token()
        self.connect(token=good)("ListAtespaces")
        head, _, signature = good.split(".")
        claims = jwt.decode(good, options={"verify_signature": False})
        for why, token in {
            "none at all": "",
            "expired": FakeIssuer.token(exp=int(time.time()) - 60),
            "endless": FakeIssuer.token(exp=None),
            "early": FakeIssuer.token(nbf=int(time.time()) + 600),
            "for another": FakeIssuer.token(aud="other"),
            "for anyone": FakeIssuer.token(aud=None),
            "from another": FakeIssuer.token(iss="https://localhost:1"),
            "as the admin": FakeIssuer.token(sub="spiffe://loam.local/user/admin"),
            "changed": ".".join([head, FakeIssuer.token(sub="other").split(".")[1], signature]),
            "unsigned": jwt.encode(claims, "", "none"),
            "by a published secret": jwt.encode(claims, "secret", "HS256", {"kid": "shared"}),
            "by the wrong kind of key": jwt.encode(claims, "secret", "HS256", {"kid": "first"}),
        }.items():
            with self.subTest(why), self.refused("UNAUTHENTICATED"):
                self.connect(token=token)("ListAtespaces")
        with self.refused("PERMISSION_DENIED", '"user:system%3Aserviceaccount%3Aax%3Aother"'):
            self.connect(token=FakeIssuer.token(sub="system:serviceaccount:ax:other"))("ListAtespaces")

    def test_an_issuers_new_key_works_at_once_and_so_does_the_command_line(self) -> None:
        self.connect(token=FakeIssuer.token())("ListAtespaces")
        (self.dir / "token").write_text(FakeIssuer.token("second") + "\r\n")
        self.loam(
            f"--token-file={self.dir}/token", f"--endpoint={self.settings['api'][1]}", "create", "atespace", "by-token"
        )
        self.assertIn((f"user:{ACCOUNT}", "by-token"), [(line["caller"], line["object"]) for line in self.audit()])

    def test_another_ca_can_name_its_own_users_and_none_of_loams(self) -> None:
        def holder(spiffe_id: str) -> Path:
            made = certify(self.dir / "holder", x509.UniformResourceIdentifier(spiffe_id))
            (made / "ca.crt").write_bytes((self.dir / "cluster/admin/ca.crt").read_bytes())
            return made

        self.connect(holder(POD))("ListAtespaces")
        with self.refused("PERMISSION_DENIED"):
            self.connect(holder(POD + "-other"))("ListAtespaces")
        self.loam("admin", "revoke", POD)
        with self.refused("UNAUTHENTICATED", "revoked"):
            self.connect(holder(POD))("ListAtespaces")
        with self.refused("UNAVAILABLE"):
            self.connect(holder("spiffe://loam.local/user/admin"))("ListAtespaces")

    def verify(self, token: str) -> Json:
        """As a stranger would, who knows the issuer's URL and its CA."""
        tls = ssl.create_default_context(cafile=self.dir / "cluster/admin/ca.crt")
        web = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
        issuer = "https://" + self.settings["api"][0].replace("127.0.0.1", "localhost")
        with (
            web.open(f"{issuer}/.well-known/openid-configuration") as found,
            web.open(json.load(found)["jwks_uri"]) as keys,
        ):
            key = jwt.PyJWKSet.from_dict(json.load(keys))[jwt.get_unverified_header(token)["kid"]]
        return dict(jwt.decode(token, key.key, ["ES256", "RS256"], audience="kagent-runtime", issuer=issuer))

    def test_an_actors_token_verifies_by_discovery_across_a_change_of_keys(self) -> None:
        uid = self.new_actor("tokens")["metadata"]["uid"]
        self.loam("join", self.loam("admin", "join-token", "gateway", "--roles=egress"), f"--dir={self.dir}")
        gateway, terms = self.connect(self.dir / "egress"), {"audiences": ["kagent-runtime"], "expiration_seconds": 600}

        def mint() -> str:
            return str(gateway("MintActorJwt", actor=ref("tokens", "a"), **terms)["actor_jwt"])

        first = mint()
        claims = self.verify(first)
        self.assertEqual((claims["sub"], claims["aud"]), ("actor/tokens/a", ["kagent-runtime"]))
        self.assertEqual(claims["actor.ate.dev"], {"atespace": "tokens", "actorName": "a", "actorUID": uid})
        self.assertEqual((claims["exp"] - claims["iat"], claims["iat"] - claims["nbf"]), (600, 300))
        with self.refused("NOT_FOUND"):
            gateway("MintActorJwt", actor=ref("tokens", "absent"), **terms)
        with self.refused("INVALID_ARGUMENT", "expiration_seconds"):
            gateway("MintActorJwt", actor=ref("tokens", "a"), audiences=["a"])

        old = jwt.get_unverified_header(first)
        self.loam("admin", "add-jwt-key", "--alg=RS256", "--key-id=next")
        self.assertEqual(jwt.get_unverified_header(mint()), old | {"alg": "ES256", "typ": "JWT"})
        with self.assertRaises(subprocess.CalledProcessError):
            self.loam("admin", "remove-jwt-key", f"--key-id={old['kid']}")
        self.loam("admin", "activate-jwt-key", "--key-id=next")
        second = mint()
        self.assertEqual(jwt.get_unverified_header(second)["alg"], "RS256")
        self.assertNotEqual(self.verify(first)["jti"], self.verify(second)["jti"])
        self.loam("admin", "remove-jwt-key", f"--key-id={old['kid']}")
        with self.assertRaises(KeyError):
            self.verify(first)
