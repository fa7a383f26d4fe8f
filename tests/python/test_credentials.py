"""A google.auth credentials object, against a TLS server on loopback."""

import datetime
import ipaddress
from concurrent.futures import ThreadPoolExecutor

import firehaul
import google.auth.credentials
import google.auth.exceptions
import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.cloud.firestore_v1 import types

USERS = "firestore://demo/users"


class Credentials(google.auth.credentials.Credentials):
    def __init__(self, error=None):
        super().__init__()
        self.error, self.refreshes, self._quota_project_id = error, 0, "payer"

    def refresh(self, request):
        if self.error:
            raise self.error
        self.refreshes += 1
        self.token = "a-token"


def certify():
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret, certificate.public_bytes(pem)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """Its endpoint, and the headers of each write that it has had."""
    headers = []

    def batch_write(request, context):
        headers.append(dict(context.invocation_metadata()))
        each = [{}] * len(types.BatchWriteRequest.deserialize(request).writes)
        response = types.BatchWriteResponse(write_results=each, status=each)
        return types.BatchWriteResponse.serialize(response)

    secret, certificate = certify()
    (tmp_path / "root.pem").write_bytes(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.pem"))
    methods = {"BatchWrite": grpc.unary_unary_rpc_method_handler(batch_write)}
    handler = grpc.method_handlers_generic_handler("google.firestore.v1.Firestore", methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    tls = grpc.ssl_server_credentials([(secret, certificate)])
    port = server.add_secure_port("127.0.0.1:0", tls)
    server.start()
    yield f"127.0.0.1:{port}", headers
    server.stop(None).wait()


def test_requests_carry_the_token_which_is_fetched_once(service):
    (endpoint, headers), credentials = service, Credentials()
    options = {"endpoint": endpoint, "credentials": credentials, "batch_max_count": 1}
    firehaul.write(USERS, [{}] * 5, auto_id=True, **options)
    sent = [(one["authorization"], one["x-goog-user-project"]) for one in headers]
    assert (sent, credentials.refreshes) == ([("Bearer a-token", "payer")] * 5, 1)


def test_credentials_that_fail_stop_the_writer_and_say_why(service):
    endpoint, headers = service
    credentials = Credentials(google.auth.exceptions.RefreshError("revoked"))
    with pytest.raises(firehaul.ServiceError, match="revoked") as raised:
        firehaul.write(USERS, [{}], auto_id=True, endpoint=endpoint, credentials=credentials)
    assert (raised.value.code, raised.value.summary.unsent, headers) == ("UNAUTHENTICATED", 1, [])
