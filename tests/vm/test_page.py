"""The page of the installed instance."""

import base64
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
import urllib.parse

import product
from product import Agent

ORIGIN = "http://localhost:8877"
TAKE_PORT = "python3 -c 'import socket; socket.create_server((\"{}\", 8877), family=socket.{})'"


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Phone:
    """A passkey of openssl's, and a browser that is curl in the machine."""

    def __init__(self, vm):
        self.vm, self.id = vm, os.urandom(16)
        self.key = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lasts as long as the phone
        self.openssl("ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.key.name)

    def openssl(self, *arguments, data=b""):
        return subprocess.run(["openssl", *arguments], input=data, capture_output=True, check=True).stdout

    def get(self, path, options=""):
        return self.vm.sh(f"curl -sS --fail-with-body -b /root/jar -c /root/jar {options} {ORIGIN}{path}")

    def post(self, path, **fields):
        body = shlex.quote(urllib.parse.urlencode(fields))
        return json.loads(self.get(path, f"-H 'Origin: {ORIGIN}' -H 'Accept: application/json' -d {body}"))

    def credential(self, kind, options, flags, finish):
        """The flags are those of WebAuthn's authenticator data."""
        client = json.dumps({"type": kind, "challenge": options["challenge"], "origin": ORIGIN}).encode()
        data = hashlib.sha256(b"localhost").digest() + bytes([flags, 0, 0, 0, 0])
        response = {"clientDataJSON": encode(client), **finish(data, client)}
        return {"id": encode(self.id), "rawId": encode(self.id), "type": "public-key", "response": response}

    def attest(self, data, _client):
        point = self.openssl("ec", "-in", self.key.name, "-pubout", "-outform", "DER")[-64:]
        # In CBOR: an ES256 key, and an attestation of the format "none".
        key = bytes.fromhex("a5010203262001215820") + point[:32] + bytes.fromhex("225820") + point[32:]
        data += bytes(16) + bytes([0, len(self.id)]) + self.id + key
        start = b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData\x58"
        return {"attestationObject": encode(start + bytes([len(data)]) + data)}

    def sign(self, data, client):
        signed = data + hashlib.sha256(client).digest()
        signature = self.openssl("dgst", "-sha256", "-sign", self.key.name, data=signed)
        return {"authenticatorData": encode(data), "signature": encode(signature), "userHandle": None}

    def enrol(self, link):
        token = link.split("#")[1]
        options = self.post("/enrol/challenge", token=token)["options"]
        credential = self.credential("webauthn.create", options, 0x45, self.attest)
        self.post("/enrol", token=token, name="phone", credential=json.dumps(credential))

    def answer(self, path, **fields):
        challenge = self.post(f"{path}/challenge", **fields)
        assertion = self.credential("webauthn.get", challenge["options"], 0x05, self.sign)
        response = {"statement": challenge["statement"], "assertion": assertion}
        return self.post(path, response=json.dumps(response))

    def approve(self, item):
        form = self.get(f"/inbox/{item}").split('id="decision"')[1]
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
        return self.answer("/decide", action="grant", **fields)


def ports_that_the_agent_can_take(vm):
    addresses = (("127.0.0.1", "AF_INET"), ("::1", "AF_INET6"))
    return sum(vm.attempt(TAKE_PORT.format(*address), user="agent")[0] == 0 for address in addresses)


def a_passkey_approves_and_the_address_is_never_free(vm):
    product.install(vm)
    assert ports_that_the_agent_can_take(vm) == 2
    vm.sh(f"writ web enable --origin {ORIGIN}")
    assert vm.sh("ps -o user= -p $(systemctl show --value -p MainPID writ-web)").strip() == "writ-web"
    phone = Phone(vm)
    phone.enrol(product.data(vm, "passkey add", "ann")["link"])

    product.workspace(vm, "page", 'write = ["src/**"]\nchecks.ok.run = ["true"]\n')
    vm.sh("chmod 700 ~/page", user="ann")
    agent = Agent(vm, "page")
    agent.ok("work_start")
    request = agent.ok("work_request", reason="It is needed", write=["docs/**"])["request"]
    assert phone.approve(request)["state"] == "approved"
    agent.do("file.write", path="docs/a", content="new")
    assert "(phone)" in vm.sh("writ audit verify")

    report = vm.sh("systemd-analyze security writ-web.service")
    score = float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1])
    assert score <= 1.5, report
    vm.sh("systemctl stop writ-web.service")
    assert ports_that_the_agent_can_take(vm) == 0
    vm.sh("dpkg -i /lane/writ.deb && writ install")
    vm.reboot()
    assert ports_that_the_agent_can_take(vm) == 0
    vm.wait_for("writ status")
    phone.answer("/sign-in")
    assert "page" in phone.get("/jobs")
    vm.sh("writ web disable; writ passkey rm phone; writ grants revoke page")
    assert ports_that_the_agent_can_take(vm) == 2
    return f"systemd-analyze security: {score}"


TESTS = [a_passkey_approves_and_the_address_is_never_free]
