"""Verification by itself. tests/file_mode has the refused shapes of chain, each with its message."""

import socket
import ssl
from datetime import UTC, datetime

import pytest
from cryptography import x509

from proxy.certs import tls
from proxy.trust import verification
from proxy.trust.verification import ChainError
from tests.support import chains
from tests.support.backend import Backend

HOST = "backend.team.svc"


def der_of(serving):
    return [ssl.PEM_cert_to_DER_cert(each.decode()) for each in tls.split(serving.pair.certificate)]


def verify(serving, presented=None):
    verification.verify(
        der_of(serving) if presented is None else presented, serving.ca, HOST, datetime.now(UTC)
    )


def test_it_trusts_all_that_go_does():
    for shape in chains.TRUSTED.values():
        verify(shape(HOST))


def test_no_changed_byte_leaves_a_chain_trusted():
    serving = chains.under_an_intermediate(HOST, middle=[chains.constrained("svc")])
    whole = der_of(serving)
    verify(serving, whole)
    for index, der in enumerate(whole):
        for position in range(len(der)):
            damaged = der[:position] + bytes([der[position] ^ 0x04]) + der[position + 1 :]
            with pytest.raises(ChainError):
                verify(serving, [*whole[:index], damaged, *whole[index + 1 :]])


def test_a_signature_that_claims_unused_bits_is_not_trusted():
    """Only one that ends in a zero bit can claim that and still be DER."""
    candidates = (chains.under_an_intermediate(HOST) for _ in range(100))
    serving = next(each for each in candidates if der_of(each)[0][-1] % 2 == 0)
    leaf, *others = der_of(serving)
    signature = x509.load_der_x509_certificate(leaf).signature
    with pytest.raises(ChainError):
        verify(serving, [leaf.replace(b"\0" + signature, b"\1" + signature), *others])


def test_a_server_with_no_certificate_is_not_trusted():
    with pytest.raises(ChainError):
        verify(chains.namesakes(HOST), [])


def test_a_wildcard_does_not_stand_for_an_excluded_name():
    with pytest.raises(ChainError, match="name constraints"):
        verify(chains.namesakes("*.team.svc", ca=[chains.constrained(excluded=HOST)]))


def test_a_required_policy_is_refused_rather_than_overlooked():
    with pytest.raises(ChainError, match="policy constraint"):
        verify(chains.under_an_intermediate(HOST, middle=[x509.PolicyConstraints(0, None)]))


def test_the_work_on_name_constraints_is_bounded():
    hosts = [HOST, *(f"{number}.svc" for number in range(100))]
    constraints = x509.NameConstraints([x509.DNSName(each) for each in hosts], None)
    with pytest.raises(ChainError, match="comparisons"):
        verify(chains.namesakes(HOST, [chains.named(*hosts)], [constraints]))


def test_the_chain_can_be_read_from_the_ssl_modules_own_object():
    """That is what aiofastnet falls back to. Before Python 3.13 it takes a private attribute."""
    serving = chains.under_an_intermediate(HOST)
    with Backend(serving) as backend:
        plain = socket.create_connection((backend.host, backend.port), 60)
        with tls.unverifying_context().wrap_socket(plain) as secure:
            assert tls.presented_chain(secure) == der_of(serving)
