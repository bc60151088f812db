import socket

import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.serving.schema import Limits
from rcnn_deploy.serving.server import listen, running
from tests.serving.clients import Client


class SeemsPublic(socket.socket):
    """A loopback socket that the service takes for one on every address."""

    def getsockname(self):
        return "0.0.0.0", super().getsockname()[1]


@pytest.fixture(scope="module", params=[[], ["proxy.example"]], ids=str)
def public(request, toy):
    limits = Limits(max_megabytes=1, max_megapixels=1, max_queue=4)
    with (
        SeemsPublic(fileno=listen("127.0.0.1", 0).detach()) as listener,
        running(Predictor(toy, "cpu", threads=1), listener, limits, request.param) as service,
    ):
        assert service.is_public
        yield Client(service.port)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "app.localhost"}, 200),
        ({"Origin": "https://proxy.example", "Sec_Fetch_Site": "same-origin"}, 200),
        ({"Origin": "https://foreign.example", "Sec_Fetch_Site": "cross-site"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "foreign.example", "Origin": "http://foreign.example"}, 403),
        ({"Host": "foreign.example", "Sec_Fetch_Site": "same-origin"}, 403),
        ({"Host": "foreign.example", "X_Forwarded_Host": "localhost"}, 403),
        ({"Host": "localhost.foreign.example"}, 403),
        ({"Host": "127.0.0.1.foreign.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Host": "lab-pc.local"}, 403),
    ],
    ids=str,
)
def test_on_the_loopback_address_a_foreign_page_is_refused(client, headers, status):
    got, answer = client.post(**headers)
    assert got == client.ask("GET", "/model", **headers)[0] == status
    assert status == 200 or "--allow-host" in answer["detail"]


def test_a_proxy_is_let_in_by_name(start, predictor):
    client = start(predictor, ["Masks.example", "https://other.example:8443/", ""])
    assert client.post(Host="masks.example", Origin="https://masks.example")[0] == 200
    assert client.post(Origin="http://other.example:81")[0] == 200
    assert client.post(Host="foreign.example")[0] == client.post(Origin="file://")[0] == 403


@pytest.mark.parametrize(
    "host",
    [
        "masks:8000",
        "Shop_masks_1",
        "shop-masks-1.shop_default:8000",
        "masks.shop.svc",
        "masks.shop.svc.cluster.local.:80",
        "host.docker.internal:8000",
        "lab-pc.local",
        "192.168.1.20:8000",
        "[fd00::20]:8000",
        "localhost:8000",
    ],
)
def test_a_public_address_answers_to_a_private_networks_names(public, host):
    assert public.post(Host=host)[0] == public.post(Host=host, Origin=f"http://{host}")[0] == 200
    assert public.post(Host=host, Origin="http://foreign.example")[0] == 403


@pytest.mark.parametrize(
    ("host", "shown"),
    [
        ("Foreign.example:8000", "foreign.example"),
        ("foreign.example.", "foreign.example"),
        ("masks.local.foreign.example", "masks.local.foreign.example"),
        ("shop_default.example", "shop_default.example"),
        ("foreign.notlocal", "foreign.notlocal"),
        ("10.0.0.1.foreign.example", "10.0.0.1.foreign.example"),
        ("a;b.example", "NAME"),
        ("[oops", "NAME"),
        ("", "NAME"),
    ],
)
def test_a_public_address_refuses_other_names_and_says_how_to_allow_one(public, host, shown):
    status, answer = public.post(Host=host, Origin=f"http://{host}")
    assert status == public.ask("GET", "/model", Host=host)[0] == 403
    assert answer["detail"].endswith(f"--allow-host {shown}")
