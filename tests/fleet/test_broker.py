import pytest

from tilewright.core.errors import TilewrightError
from tilewright.gpu_runner.fleet.broker import BROKER_URL_VARIABLE, Broker
from tilewright.gpu_runner.fleet.protocol import TaskSender, list_workers


def error_message(action):
    with pytest.raises(TilewrightError) as caught:
        action()
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None  # Dagster would record it
    return str(caught.value)


def test_there_is_no_default_broker(monkeypatch):
    monkeypatch.delenv(BROKER_URL_VARIABLE, raising=False)
    assert f"Set {BROKER_URL_VARIABLE}" in error_message(Broker.from_environment)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://", "not of the form"),
        ("redis://:hunter2@", "not of the form"),
        ("hunter2@host:6379", "not of the form"),
        ("amqp://me:hunter2@host", "not of the form"),
        ("redis://:hunter2@host:port", "not of the form"),
        ("redis://hunter2:12/34@host", "%2F"),
        ("redis://hunter2:12#34@host", "%23"),
        ("rediss://hunter2:12?a=b@host", "%3F"),
        ("redis://host?password=hunter2", "only for TLS"),
        ("rediss://host?password=hunter2", "only the options"),
        ("rediss://host?ssl_cert_reqs=hunter2", "required or none"),
        ("rediss://host?ssl_ca_certs=hunter2", "Cannot read"),
    ],
)
def test_a_malformed_url_is_refused_and_not_quoted(url, advice):
    assert advice in error_message(lambda: Broker.parse(url))


def test_a_url_is_shown_without_its_secrets():
    broker = Broker.parse("rediss://me:hunter2%40@[::1]:7000/3")
    assert (str(broker), broker.password) == ("rediss://[::1]:7000/3", "hunter2@")
    assert "hunter2" not in repr(broker)


def test_both_clients_check_the_password_and_the_certificate(redis):
    for url, advice in [
        (redis.url.replace("hunter2@", "hunter2x@"), "Check the user and the password"),
        (redis.untrusted_url, "ssl_ca_certs"),
        (redis.tls_url.replace("127.0.0.1", "127.1"), "as its certificate does"),
        (redis.url.replace(f":{redis.port}", f":{redis.tls_port}"), "the scheme and port"),
    ]:
        broker = Broker.parse(url)
        assert advice in error_message(lambda: list_workers(broker))  # noqa: B023
        assert advice in error_message(lambda: TaskSender(broker).send("queue", "task"))  # noqa: B023
    assert list_workers(Broker.parse(f"{redis.untrusted_url}&ssl_cert_reqs=none")) == []


def test_celery_variables_do_not_name_the_broker(redis, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    sender = TaskSender(Broker.parse(redis.tls_url))
    sender.send("queue", "task")
    assert sender.queue_length("queue") == 1
