import asyncio

import pytest
from starlette.responses import Response

from rcnn_deploy.serving.origins import guard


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


def test_a_container_has_any_name_but_still_no_foreign_page():
    def status(**headers):
        sent, pairs = [], [(name.encode(), value.encode()) for name, value in headers.items()]

        async def send(message):
            sent.append(message)

        app = guard(Response(), set(), any_host=True)
        asyncio.run(app({"type": "http", "headers": pairs}, None, send))
        return sent[0]["status"]

    assert status(host="masks:8000") == status(host="masks:80", origin="http://masks:80") == 200
    assert status(host="masks:8000", origin="http://foreign.example") == 403
