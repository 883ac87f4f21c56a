"""Times plans on other machines: workers take shards from Celery queues on a Redis server."""
