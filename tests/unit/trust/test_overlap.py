import base64

from proxy.routing.route import Fault
from proxy.routing.store import Trust
from proxy.trust.overlap import MAX_PREVIOUS, MAX_PREVIOUS_BYTES, succeeding


def pem(name, size=1):
    return b"-----BEGIN CERTIFICATE-----\n%b\n-----END CERTIFICATE-----\n" % base64.b64encode(name * size)


A, B, C = pem(b"a"), pem(b"b"), pem(b"c")


def previous_after(*reads):
    trust = Trust()
    for read in reads:
        trust = succeeding(trust, read if isinstance(read, Trust) else Trust(read))
    return [each.certificate for each in trust.previous]


def test_each_renewal_keeps_what_it_replaced():
    assert previous_after(A) == []
    assert previous_after(A, B, C) == [B, A]
    assert previous_after(A + B, B + C) == [A]
    assert previous_after(A, B, A) == [B]


def test_a_ca_that_is_only_taken_out_of_a_bundle_is_not_kept():
    assert previous_after(A + B, B) == []


def test_a_fault_between_two_reads_changes_nothing():
    assert previous_after(A, B, Trust(None, Fault("CANotFound", "")), C) == [B, A]


def test_reading_the_same_again_does_not_prolong_the_overlap():
    renewed = succeeding(Trust(A), Trust(B))
    assert succeeding(renewed, Trust(B)) == renewed


def test_previous_cas_are_bounded_in_number_and_size():
    many = [pem(b"%d" % number) for number in range(20)]
    assert previous_after(*many) == many[-2::-1][:MAX_PREVIOUS]
    large = [pem(name, MAX_PREVIOUS_BYTES // 2) for name in (b"x", b"y")]
    assert previous_after(A, *large, B) == [large[1], A]
