import gzip
import http.client
import zlib
from contextlib import closing

import pytest

from jobtail.metrics.compression import HeadCompressor
from tests.support import JOB_PAGE, until
from tests.support.process import RunningDaemon


def test_a_head_is_compressed_once_and_each_reply_is_one_stream(monkeypatch):
    compressor, streams, real = HeadCompressor(), [], zlib.compressobj
    monkeypatch.setattr(zlib, "compressobj", lambda *level, **more: streams.append(1) or real(*level, **more))
    first, second = b"a 1\n" * 999, b"a 2\n" * 999
    for head, tail in ((first, b"b 1\n"), (first, b"b 2\n"), (second, b"b 3\n")):
        assert zlib.decompress(compressor.compress(head, tail), wbits=31) == head + tail
    assert len(streams) == 2


@pytest.mark.parametrize(
    ("accepted", "encoding"), [("zstd, gzip", "gzip"), ("gzip;q=0", None), ("identity", None)]
)
def test_metrics_are_compressed_for_a_scraper_that_asks(tmp_path, accepted, encoding):
    (tmp_path / "capture").write_text(JOB_PAGE)
    with RunningDaemon(tmp_path, '[[source]]\nkind = "file"\npath = "capture"') as daemon:
        until(lambda: daemon.total("jobtail_job_transitions_total") == 2)
        with closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as connection:
            connection.request("GET", "/metrics", headers={"Accept-Encoding": accepted})
            reply = connection.getresponse()
            body = reply.read()
    assert reply.headers["Content-Encoding"] == encoding
    page = gzip.decompress(body) if encoding else body
    assert b'to="CANCELLED"' in page
    assert b"jobtail_build_info" in page
