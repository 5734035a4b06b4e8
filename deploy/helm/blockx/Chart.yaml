apiVersion: v2
name: blockx
description: A BlockX scheduler and its autoscaled workers. Requires external RabbitMQ, Redis and S3.
version: 0.3.0
appVersion: 0.3.0
